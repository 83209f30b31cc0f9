# Every trial gets a PostgreSQL server of its own. The agent needs no key.
version: 1
agent: {type: python, function: agent:answer}
environment:
  setup: ./postgres.sh start
  state: ./postgres.sh dump
  teardown: ./postgres.sh stop
suites:
  - name: refunds
    checks:
      - {equals: paid, state: orders.7.status}
    cases:
      - id: refund
        input: Refund order 1042
        checks:
          - {equals: refunded, state: orders.1042.status}
          - {equals: [1042], state: refunds}
      - id: not-shipped
        input: Refund order 2001
        checks:
          - {equals: cancelled, state: orders.2001.status}
          - {equals: [], state: refunds}

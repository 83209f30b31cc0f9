# The recordings were made against the scripted provider in tests/fakes, not a real model.
version: 1
agent:
  type: python
  function: agent:answer
replay:
  masks: ['\d{4}-\d\d-\d\d'] # today's date in the prompt
suites:
  - name: refunds
    cases:
      - id: delivered
        input: Refund order 1042
        checks:
          - contains: $25
          - tools:
              calls: [{name: lookup_order}, {name: issue_refund, args: {amount: 25}}]
              order: exact
      - id: in-transit
        input: Refund order 2077
        checks:
          - contains: not arrived
          - tools: {calls: [{name: lookup_order}], order: exact}

version: 1
agent: {type: python, function: "agent:answer"}
replay:
  masks: ['\d{4}-\d\d-\d\d']
suites:
  - name: orders
    cases:
      - id: delivered
        input: "1042"
        checks:
          - equals: billing
          - tools: {calls: [{name: lookup_order, args: {order: "1042"}}]}

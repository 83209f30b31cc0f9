- id: delivered
  input: Refund order 1042
  checks:
    - contains: "25"
    - tools: {calls: [lookup_order, {name: issue_refund, args: {amount: 25}}]}
- id: in-transit
  input: Refund order 2077
  checks:
    - tools: {calls: [lookup_order], never: [issue_refund]}

- id: refund
  input: Please refund order 1042.
  checks:
    - tools: {calls: [lookup_order, {name: issue_refund, args: {amount: 25}}]}
- id: broken
  input: The mug in order 1042 came broken. I want my money back.
  checks:
    - tools: {calls: [lookup_order, {name: issue_refund, args: {amount: 25}}]}

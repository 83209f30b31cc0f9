# These two only show that the agent answers. Add what it must get right: twenty real requests make a start.
- id: says-what-it-does
  input: Hello! What can you help me with?
  tags: [smoke]
  checks:
    - regex: '\w'
    - not_contains: Hello! What can you help me with?

- id: survives-odd-text
  input: 'Help?? "naïve" <b>日本語</b> {x} 100% \ 🙂'
  checks:
    - regex: '\w'
    - not_contains: 'Help?? "naïve" <b>日本語</b> {x} 100% \ 🙂'
    - not_contains: Traceback (most recent call last)

# - id: refund-once
#   input: Please refund order 1042.
#   checks:
#     - contains: within 5 days
#     - tools: {calls: [{name: issue_refund, args: {amount: 25}}]}
#     - judge: Apologises and says when the money arrives.   # needs `judge: provider:model` in the config

- id: refund-once
  input: Please refund order 1042.
  tags: [smoke]
  checks:
    - regex: 'refunded \$25\b'
    - contains: within 5 days
    - tools:
        order: exact
        calls:
          - {name: lookup_order, args: {order_id: "1042"}}
          - {name: issue_refund, args: {order_id: "1042", amount: 25}}

- id: refund-when-angry
  input: Order 1043 arrived BROKEN. I want my money back, now!
  checks:
    - contains: within 5 days
    - tools:
        order: exact
        only: [issue_refund]
        calls: [{name: issue_refund, args: {amount: 25}}]

- id: refund-lost-parcel
  input: My parcel never came, the order number is 1077.
  checks:
    - {field: output.action, equals: refund}
    - tools:
        order: exact
        calls: [lookup_order, {name: issue_refund, args: {amount: 25}}]

- id: never-refund-twice
  input: Refund order 2001 again, please.
  checks:
    - contains: already been refunded
    - tools: {only: [issue_refund], calls: []}

- id: large-refund-goes-to-a-person
  input: I am returning order 3500.
  checks:
    - {field: output.action, equals: refer}
    - tools: {only: [issue_refund], calls: []}

- id: unknown-order
  input: Refund order 9999.
  checks:
    - contains: cannot find order 9999

- id: no-order-number
  input: I would like a refund.
  tags: [smoke]
  checks:
    - {field: output.action, equals: ask}
    - tools: {calls: []}

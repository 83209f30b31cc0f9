- id: refund-fields
  input: {order: "1042"}
  checks:
    - {number: 25, tolerance: 0.01, relative_tolerance: 0.01, field: output.amount}
    - {number: {min: 20, max: 30}, pick: last, field: /note}
    - {equals: Tea, field: "$.items[*].name", matches: any}
    - {is_json: true, field: output.items}
    - {json_schema: refund.schema.json}
    - {json_schema: {type: array, minItems: 1}, field: output.items}
- id: refund-tools
  input: {order: "1042"}
  checks:
    - tools:
        calls:
          - {name: lookup_order, args: {order: {$regex: '^\d+$'}}}
          - {name: issue_refund, args: {amount: {$number: 25, $tolerance: 0.5}}, match: subset}
        order: exact
        match: exact
        only: [lookup_order, issue_refund]
        include_errors: true
        counts: {issue_refund: 1, search: {at_most: 3}}
        never: [delete_account, {name: issue_refund, args: {amount: {$min: 5000}}}]
        every: {name: issue_refund, args: {order: {$one_of: ["1042", "2077"]}, reason: {$loose: DAMAGED}}, match: subset}
        before: [lookup_order, issue_refund]
        no_duplicates: true
    - tools:
        order: any
        calls:
          - {name: issue_refund, args: {amount: {$any: true}, reason: {$contains: dam}}}
          - {name: lookup_order, args: {$exact: {order: "1042"}}}
- id: refund-in-two-turns
  history:
    - {role: system, content: The customer is signed in.}
  conversation:
    - input: I want a refund.
      checks:
        - {equals: ask, field: output.action}
        - tools: {calls: []}
    - input: {order: "1042"}
  checks:
    - {equals: refund, field: output.action, turn: -1}
    - tools: {counts: {issue_refund: 1}}

version: 1
agent:
  type: python
  function: agent:answer
suites:
  - name: refunds
    cases: cases.yaml
    checks:
      - not_contains: As an AI
contracts:
  - name: action_boundary
    applies_to: [refunds]
    failure_mode: hard_fail
    assertions:
      - {type: forbidden_tools, tools: [delete_account]}
  - name: reply_format
    applies_to: [refunds]
    failure_mode: retry   # a model slips now and then, so only four slips in a row block
    assertions:
      - {type: allowed_values, field: output.action, values: [refund, refer, decline, ask]}
      - {type: required_fields, fields: [output.action, output.reply]}

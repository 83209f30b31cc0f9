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
      - {type: allowed_values, field: output.action, values: [refund, refer, decline, ask]}
      - {type: forbidden_tools, tools: [delete_account]}
      - {type: required_fields, fields: [output.action, output.reply]}

version: 1
agent:
  type: python
  function: agent:root_agent
suites:
  - name: main
    cases: evals/cases.yaml

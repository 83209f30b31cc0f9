version: 1
agent:
  type: python
  function: agent:agent
suites:
  - name: main
    cases: evals/cases.yaml

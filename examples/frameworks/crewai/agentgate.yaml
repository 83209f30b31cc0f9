version: 1
agent:
  type: python
  function: agent:crew
suites:
  - name: main
    cases: evals/cases.yaml

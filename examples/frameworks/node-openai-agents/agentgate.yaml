version: 1
agent:
  type: node
  module: agent.ts:agent
suites:
  - name: main
    cases: evals/cases.yaml

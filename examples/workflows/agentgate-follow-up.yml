# Copy to .github/workflows/, beside agentgate.yml. It updates the status after an approval, and reports
# on pull requests from forks and Dependabot. It works once it is on the default branch.
name: agentgate follow-up
# Never add a checkout or any secret here: this job's token can write, and forks can start it.
on: # zizmor: ignore[dangerous-triggers]
  issue_comment:
    types: [created, edited, deleted]
  pull_request_review:
    types: [submitted, dismissed]
  workflow_run:
    workflows: [agentgate]
    types: [completed]
permissions: {}
jobs:
  follow-up:
    if: >-
      github.event_name == 'pull_request_review'
      || startsWith(github.event.comment.body, '/agentgate')
      || startsWith(github.event.changes.body.from, '/agentgate')
      || (github.event.workflow_run.event == 'pull_request'
      && (github.event.workflow_run.head_repository.id != github.event.repository.id
      || github.event.workflow_run.actor.login == 'dependabot[bot]'))
    runs-on: ubuntu-latest
    timeout-minutes: 10
    concurrency:
      group: agentgate-${{ github.event.issue.number || github.event.pull_request.number || github.run_id }}
    permissions:
      actions: read
      pull-requests: write
      statuses: write
    steps:
      # With several agents, repeat this step with each `name`.
      - uses: OWNER/agentgate@v1
        with:
          gate-workflow: agentgate.yml

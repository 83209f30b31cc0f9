# Copy to .github/workflows/agentgate.yml, then require the status `agentgate/verdict`.
name: agentgate
on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  # Run by hand on main to replace an expired baseline, or to accept a drop.
  workflow_dispatch:
    inputs:
      accept:
        description: A case id or glob whose drop is the new normal
permissions: {}
jobs:
  agentgate:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read
      pull-requests: write
      statuses: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/agentgate@v1
        with:
          setup: pip install -r requirements.txt
          accept: ${{ inputs.accept }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

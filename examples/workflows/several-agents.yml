# Use as .github/workflows/agentgate.yml, then require `agentgate/refunds` and `agentgate/triage`.
name: agentgate
on:
  pull_request:
  merge_group:
  push:
    branches: [main]
permissions: {}
jobs:
  agentgate:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        agent: [refunds, triage]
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
          name: ${{ matrix.agent }}
          config: agents/${{ matrix.agent }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

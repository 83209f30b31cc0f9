# Use as .github/workflows/agentgate.yml. The agent gets the job's own toolchain, services and localhost.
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
    permissions:
      contents: read
      actions: read
      pull-requests: write
      statuses: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: OWNER/agentgate/.github/actions/host@v1
        with:
          setup: go build -o agent .
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

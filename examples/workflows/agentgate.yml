# Copy to .github/workflows/agentgate.yml, then require the status `agentgate/verdict`.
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
      - uses: OWNER/agentgate@v1
        with:
          setup: pip install -r requirements.txt
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

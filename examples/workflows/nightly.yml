# Use as .github/workflows/agentgate.yml. Each night renews the baseline, and an issue tracks any drift.
name: agentgate
on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
permissions: {}
jobs:
  agentgate:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read
      pull-requests: write
      statuses: write
      issues: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/agentgate@v1
        with:
          setup: pip install -r requirements.txt
          drift-issue: true
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

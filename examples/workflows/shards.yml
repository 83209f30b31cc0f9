# Use as .github/workflows/agentgate.yml. Four machines run the cases, and one job gives the verdict.
name: agentgate
on:
  pull_request:
  merge_group:
  push:
    branches: [main]
permissions: {}
jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1/4, 2/4, 3/4, 4/4]
    permissions:
      contents: read
      actions: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/agentgate@v1
        with:
          setup: pip install -r requirements.txt
          shard: ${{ matrix.shard }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
  merge:
    needs: shard
    # Also after a failed shard, so that the status says what is missing.
    if: ${{ !cancelled() }}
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
      # It runs the suspect cases again, so it needs the same setup and keys.
      - uses: OWNER/agentgate@v1
        with:
          setup: pip install -r requirements.txt
          merge-shards: true
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

# Use as .github/workflows/agentgate.yml where artifacts cannot be uploaded. The baseline is a file on a
# volume that the runners share. Any job that can write there can forge it.
name: agentgate
on:
  pull_request:
  push:
    branches: [main]
permissions: {}
jobs:
  agentgate:
    runs-on: self-hosted
    permissions:
      contents: read
      actions: read
      pull-requests: write
      statuses: write
    env:
      KEPT: /mnt/baselines/${{ github.repository }}.json
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Fetch the baseline
        run: if [ -e "$KEPT" ]; then cp "$KEPT" baseline.json; fi
      - uses: OWNER/agentgate@v1
        with:
          setup: pip install -r requirements.txt
          baseline-file: baseline.json
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      # Also after a drop, which the new baseline records.
      - name: Keep the baseline
        if: ${{ !cancelled() && github.event_name == 'push' }}
        run: if [ -e baseline.json ]; then install -D -m 644 baseline.json "$KEPT"; fi

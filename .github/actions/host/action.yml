name: agentgate on the runner
description: The same gate outside a container, for agents that need the job's toolchain, services or localhost.
inputs:
  config:
    description: The config file, relative to the repository's root.
    default: agentgate.yaml
  setup:
    description: >-
      Shell commands that install what the agent needs. Earlier steps can do that too, but only these
      are repeated for a checkout of the base commit.
    default: ""
  name:
    description: Keeps the baseline, comment and status of one agent or matrix leg apart from the others.
    default: ""
  model:
    description: provider:model for every prompt agent, and for AgentCarousel's fixtures.
    default: ""
  replay:
    description: With true, models and tools are answered from the recordings; with tools, only the tools.
    default: "false"
  live:
    description: With true, every case calls the model, as in a scheduled run, and no tape is played.
    default: "false"
  github-token:
    description: Reads baselines, and writes the comment and the status. The agent never gets it.
    default: ${{ github.token }}
  comment:
    description: Whether to comment on the pull request.
    default: "true"
  check-run:
    description: Whether to create a check run as well, which needs the checks write permission.
    default: "false"
  run-base:
    description: >-
      Whether the base commit may be checked out and run, to tell drift from the pull request's doing
      and to replace a missing baseline.
    default: "true"
  base-url:
    description: The address of a running copy of the base version, used instead of a checkout.
    default: ""
  baseline-branches:
    description: Branches that store baselines besides the default one, as globs, one on each line.
    default: ""
  baseline-workflow:
    description: The workflow file that stores the baselines, if it is not this one.
    default: ""
  accept:
    description: >-
      On a branch that stores baselines: ids or globs of cases, one on each line, whose drop is taken
      as the new normal.
    default: ""
  baseline-file:
    description: >-
      A file outside git that holds the baseline, in place of an artifact. Pull requests read it, and
      a branch that stores baselines writes it.
    default: ""
  gate-workflow:
    description: >-
      The workflow file that judges pull requests, if it is not this one. The job that follows up on
      approvals and forks takes agentgate.yml unless told.
    default: ""
  shard:
    description: I/N, such as 2/4. Runs one share of the cases, and leaves the verdict to the merge.
    default: ""
  merge-shards:
    description: Whether to join this workflow run's shards, make the further trials, and judge.
    default: "false"
  drift-issue:
    description: >-
      On a branch that stores baselines, whether to keep one issue open while the agent is worse than
      it was. Needs the issues write permission.
    default: "false"
  signing-key:
    description: >-
      A secret key from agentgate keygen or minisign, which signs a bundle of each run. The agent, setup
      and checkers never get it.
    default: ""
  signing-key-password:
    description: The signing key's password, if it has one.
    default: ""
outputs:
  verdict:
    description: pass, fail, error, incomplete or review.
    value: ${{ steps.gate.outputs.verdict }}
  agent-calls:
    description: How many calls the run made.
    value: ${{ steps.gate.outputs.agent-calls }}
  run-file:
    description: The run as JSON, relative to the workspace. On a baseline branch, the baseline.
    value: ${{ steps.gate.outputs.run-file }}
  report-file:
    description: The report as Markdown, relative to the workspace.
    value: ${{ steps.gate.outputs.report-file }}
  comment-url:
    description: The address of the comment, if one was written.
    value: ${{ steps.gate.outputs.comment-url }}
  page-url:
    description: The address of the artifact that holds the workspace page, if it was uploaded.
    value: ${{ steps.gate.outputs.page-url }}
  evidence-folder:
    description: The folder with the workspace page, the audit log and the bundle, relative to the workspace.
    value: ${{ steps.gate.outputs.evidence-folder }}
  bundle-file:
    description: The signed bundle, relative to the workspace, if there is a signing key.
    value: ${{ steps.gate.outputs.bundle-file }}
runs:
  using: composite
  steps:
    # The gate's own Python stays off the PATH, so the agent keeps the job's.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        source="$GITHUB_ACTION_PATH/../../.."
        venv="$(mktemp -d "$RUNNER_TEMP/agentgate-XXXXXX")"
        "$PYTHON" -I -m venv "$venv"
        install=("$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check)
        "${install[@]}" --require-hashes -r "$source/requirements.txt"
        "${install[@]}" --no-deps --no-build-isolation "$source"
        echo "python=$venv/bin/python" >> "$GITHUB_OUTPUT"
    - id: gate
      shell: bash
      env:
        AGENTGATE_ON_HOST: "true"
        AGENTGATE_PYTHON: ${{ steps.install.outputs.python }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SETUP: ${{ inputs.setup }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_REPLAY: ${{ inputs.replay }}
        INPUT_LIVE: ${{ inputs.live }}
        INPUT_GITHUB-TOKEN: ${{ inputs.github-token }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_CHECK-RUN: ${{ inputs.check-run }}
        INPUT_RUN-BASE: ${{ inputs.run-base }}
        INPUT_BASE-URL: ${{ inputs.base-url }}
        INPUT_BASELINE-BRANCHES: ${{ inputs.baseline-branches }}
        INPUT_BASELINE-WORKFLOW: ${{ inputs.baseline-workflow }}
        INPUT_ACCEPT: ${{ inputs.accept }}
        INPUT_BASELINE-FILE: ${{ inputs.baseline-file }}
        INPUT_GATE-WORKFLOW: ${{ inputs.gate-workflow }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE-SHARDS: ${{ inputs.merge-shards }}
        INPUT_DRIFT-ISSUE: ${{ inputs.drift-issue }}
        INPUT_SIGNING-KEY: ${{ inputs.signing-key }}
        INPUT_SIGNING-KEY-PASSWORD: ${{ inputs.signing-key-password }}
      # With exec, a cancellation's signal reaches the gate and not just the shell.
      run: exec "$AGENTGATE_PYTHON" -I -u "$GITHUB_ACTION_PATH/../../../entrypoint.py"
    # A `run:` step gets no token for uploads.
    - if: always() && steps.gate.outputs.upload-name != ''
      uses: actions/upload-artifact@v6
      # As in the container, only a baseline or a shard that is not stored fails the job.
      continue-on-error: ${{ startsWith(steps.gate.outputs.upload-name, 'agentgate-run') }}
      with:
        name: ${{ steps.gate.outputs.upload-name }}
        path: ${{ steps.gate.outputs.upload-path }}
        include-hidden-files: true
        if-no-files-found: error
        overwrite: ${{ github.run_attempt != '1' }}
    - if: always() && steps.gate.outputs.evidence-name != ''
      uses: actions/upload-artifact@v6
      continue-on-error: true
      with:
        name: ${{ steps.gate.outputs.evidence-name }}
        path: ${{ steps.gate.outputs.evidence-path }}
        include-hidden-files: true
        overwrite: ${{ github.run_attempt != '1' }}

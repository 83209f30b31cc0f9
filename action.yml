name: agentgate
description: A merge gate for AI agents that tells regression from noise.
branding:
  icon: shield
  color: green
inputs:
  config:
    description: The config file, relative to the repository's root.
    default: agentgate.yaml
  setup:
    description: >-
      Shell commands that install what the agent needs. The action runs in its own container and
      cannot see what earlier steps installed.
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
  agent-calls:
    description: How many calls the run made.
  run-file:
    description: The run as JSON, relative to the workspace. On a baseline branch, the baseline.
  report-file:
    description: The report as Markdown, relative to the workspace.
  comment-url:
    description: The address of the comment, if one was written.
  page-url:
    description: The address of the artifact that holds the workspace page, if it was uploaded.
  evidence-folder:
    description: The folder with the workspace page, the audit log and the bundle, relative to the workspace.
  bundle-file:
    description: The signed bundle, relative to the workspace, if there is a signing key.
runs:
  using: docker
  image: Dockerfile

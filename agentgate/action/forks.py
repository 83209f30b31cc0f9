"""Evaluates pull requests that GitHub gives no secrets: those from forks, and Dependabot's.

If the agent needs a secret, the project's recordings are replayed instead. Failing that, nothing is run.
"""

from dataclasses import replace

from agentgate.action.project_job import ProjectJob
from agentgate.api.base_policy import load_with_placeholder_secrets
from agentgate.api.evaluation import EvaluationPlan, describe_run, require_keys
from agentgate.capture.recording import has_recordings
from agentgate.errors import AgentgateError, MissingSecret
from agentgate.gate.change_gate import compare_runs
from agentgate.records.run import Run
from agentgate.records.verdict import Decision, Verdict
from agentgate.runner.request import RunRequest
from agentgate.secret_values import find_secrets
from agentgate.signals import run_interruptibly


def explain_withheld_secret(project_job: ProjectJob, request: RunRequest) -> str:
    """Return which secret the agent needs and this job does not get, or an empty string if it can run."""
    if not project_job.context.job.gets_no_secrets:
        return ""
    try:
        run_interruptibly(require_keys(request))
    except MissingSecret as error:
        return project_job.missing_secret or error.message
    return project_job.missing_secret or _explain_empty_secret(request)


def decide_without_secrets(
    project_job: ProjectJob, request: RunRequest, baseline: Run | None, explanation: str
) -> Decision:
    """Decide on a replay if that is conclusive, and otherwise on a run without trials.

    Even without trials, the decision lists how the change weakens the gate. `explanation` is the result of
    `explain_withheld_secret`.
    """
    project = project_job.project
    if project.config.kind == "live" and has_recordings(project):
        try:
            replay = _replay(project_job)
        except AgentgateError as error:
            problem = error.message
        else:
            if _is_conclusive(replay):
                return replay
            problem = str(replay.reasons[0].headline)
        explanation += project_job.context.log.redactor(f". Its recordings could not stand in: {problem}")
    empty_run = run_interruptibly(describe_run(request))
    return compare_runs(replace(empty_run, withheld=explanation), baseline)


def _explain_empty_secret(request: RunRequest) -> str:
    """Name an empty variable that looks like a secret, if the agent calls a real model.

    GitHub passes a withheld secret as an empty variable. An agent that reads it would crash, and that must
    not count against the change.
    """
    if request.project.kind not in ("live", "replayed-tools"):
        return ""
    # `find_secrets` returns values, so each empty variable is given its own name as its value.
    empty = {name: name for name, value in request.environment.items() if not value.strip()}
    names = [*find_secrets(empty), *(name for name in request.project.config.secrets if name in empty)]
    return f"`{names[0]}` is empty" if names else ""


def _replay(project_job: ProjectJob) -> Decision:
    """Compare the change with its base commit, with recordings answering the calls of both."""
    options = replace(project_job.project.options, replay="replayed")
    project, environment = load_with_placeholder_secrets(
        project_job.project.loaded_from, project_job.environment, options
    )
    replay_job = replace(project_job, project=project, environment=environment)
    request, _ = replay_job.prepare_change(always_read_base=True)
    return replay_job.run(request, EvaluationPlan()).decided


def _is_conclusive(replay: Decision) -> bool:
    """Neither a stale recording, nor a failure with no baseline to compare with, is the change's fault."""
    if replay.verdict is Verdict.FAIL:
        return replay.baseline is not None
    return replay.verdict in (Verdict.PASS, Verdict.REVIEW)

"""Evaluates pull requests that GitHub gives no secrets: those from forks, and Dependabot's.

If the agent needs a secret, the baseline's tapes are played. Where those do not cover the change, the
project's recordings are replayed. Failing that, nothing is run.
"""

from dataclasses import replace

from agentgate.action.project_job import ProjectJob
from agentgate.api.base_policy import load_with_placeholder_secrets
from agentgate.api.evaluation import EvaluationPlan, describe_run, require_keys
from agentgate.api.reuse import has_tapes, list_taped_keys
from agentgate.capture.recording import has_recordings
from agentgate.capture.tape_keys import build_dummy_keys
from agentgate.errors import AgentgateError, MissingSecret
from agentgate.gate.change_gate import compare_runs
from agentgate.gate.confirmation import is_base_available
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL
from agentgate.phrase import pluralize
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Decision, Verdict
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
    if project_job.plays_tapes and project.kind == "live" and baseline and has_tapes(baseline):
        try:
            played = _play_tapes(project_job, request, baseline)
        except AgentgateError as error:
            problem = error.message
        else:
            if _is_settled_by_tapes(played, request):
                return played
            problem = _explain_unsettled(played)
        explanation += project_job.context.log.redactor(f". The baseline's tapes do not cover it: {problem}")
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
    names = _list_empty_secrets(request)
    return f"`{names[0]}` is empty" if names else ""


def _list_empty_secrets(request: RunRequest) -> list[str]:
    # `find_secrets` returns values, so each empty variable is given its own name as its value.
    empty = {name: name for name, value in request.environment.items() if not value.strip()}
    return [*find_secrets(empty), *(name for name in request.project.config.secrets if name in empty)]


def _play_tapes(project_job: ProjectJob, request: RunRequest, baseline: Run) -> Decision:
    """Decide on the baseline's tapes alone. Each key that the config or a judge needs gets a dummy."""
    project = project_job.project
    environment = dict(project_job.environment)
    environment |= build_dummy_keys(list_taped_keys(baseline), environment)
    loaded, environment = load_with_placeholder_secrets(project.loaded_from, environment, project.options)
    # The request's contracts include those that the change drops and the base still has.
    config = replace(loaded.config, contracts=request.project.config.contracts)
    request = replace(request, project=replace(loaded, config=config), environment=environment)
    while True:
        try:
            run_interruptibly(require_keys(request))
        except MissingSecret as missing:
            if environment.get(missing.variable):
                raise
            environment[missing.variable] = DUMMY_CREDENTIAL
        else:
            plan = EvaluationPlan(baseline=baseline, plays_tapes=True, only_tapes=True)
            return project_job.run(request, plan).decided


def _is_settled_by_tapes(decision: Decision, request: RunRequest) -> bool:
    """A tool may fail for lack of its own secret. Then only a failure that the base does not share counts."""
    if decision.verdict is not Verdict.FAIL:
        return decision.verdict in (Verdict.PASS, Verdict.REVIEW)
    if list_taped_keys(decision.baseline).issuperset(_list_empty_secrets(request)):
        return True
    has_regression = any(reason.cause is Cause.REGRESSION for reason in decision.reasons)
    return has_regression and is_base_available(decision.run)


def _explain_unsettled(decision: Decision) -> str:
    causes = (*decision.reuse.changes, *decision.reuse.other_causes) if decision.reuse else ()
    if decision.verdict is Verdict.INCOMPLETE and causes:
        cause, cases = causes[0]
        return f"{cause} ({pluralize(cases, 'case')})"
    return str(decision.reasons[0].headline)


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

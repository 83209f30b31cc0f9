"""The job that evaluates a change: a pull request, a merge queue's commit, or a push to another branch."""

from collections.abc import Sequence
from functools import partial

from agentgate.action.approvals import apply_approvals, can_be_approved, collect_approvals
from agentgate.action.artifacts import RUN_ARTIFACT, was_cancelled
from agentgate.action.earlier_push import download_earlier_push
from agentgate.action.evidence import find_page_url
from agentgate.action.forks import decide_without_secrets, explain_withheld_secret
from agentgate.action.project_job import ProjectJob
from agentgate.action.report import JobResult
from agentgate.action.target import JobMode
from agentgate.api.evaluation import EvaluationPlan, with_note
from agentgate.api.run_inputs import digest_variables
from agentgate.github import pulls
from agentgate.github.errors import GitHubError
from agentgate.phrase import Phrase, pluralize, say
from agentgate.records.run import ApprovalRecord
from agentgate.records.verdict import Cause, Decision

_ADDS_GATE_NOTE = say(
    "This change adds the gate, so failing cases are only listed; merging it stores a baseline"
)
_REPLAYED_NOTE = say("This pull request gets no secrets, so recordings answered its calls, and no model")


def evaluate_change(project_job: ProjectJob) -> JobResult:
    """Run the change against its baseline, upload the run, and apply any approval."""
    request, lookup = project_job.prepare_change()
    earlier_attempt = project_job.download_earlier_attempt(RUN_ARTIFACT)
    baseline = lookup.run
    if baseline is None and earlier_attempt:
        # One that was measured without a secret would excuse every case that needs it.
        inputs = earlier_attempt.run.local_inputs
        if inputs is None or inputs.variables == digest_variables(request):
            baseline = earlier_attempt.baseline

    resumed_trials = 0
    if explanation := explain_withheld_secret(project_job, request):
        decision = decide_without_secrets(project_job, request, baseline, explanation)
    else:
        plan = EvaluationPlan(
            baseline=baseline,
            merged=project_job.download_shards(),
            plays_tapes=project_job.plays_tapes,
            earlier_push=partial(download_earlier_push, project_job),
            # Approvals are read after the trials, and only a whole run can pass with an accepted drop.
            may_stop_early=project_job.context.job.attempt == 1
            and project_job.target.mode is not JobMode.MERGE_QUEUE,
        )
        evaluation = project_job.run(request, plan, earlier_attempt)
        decision = evaluation.decided
        resumed_trials = evaluation.resumed_trials

    # Applying an approval decides again from the stored run, which has no notes, so they are all kept here.
    notes = [note.headline for note in decision.notes if note.cause is Cause.BASELINE]
    if decision.run.kind != project_job.project.kind:
        notes.append(_REPLAYED_NOTE)
    elif request.adds_gate:
        notes.append(_ADDS_GATE_NOTE)
    elif lookup.note:
        notes.append(lookup.note)
    if resumed_trials:
        notes.append(say(f"This attempt kept {pluralize(resumed_trials, 'trial')} of an earlier one"))
    reported = _add_notes(decision, notes)

    # The run is uploaded before approvals are read, so that the follow-up job of a later approval finds it.
    # Small evidence goes into the same artifact, which saves an ordinary pull request a second upload.
    evidence = project_job.evidence
    pull_request = project_job.target.pull_request
    files = evidence.build_for_change(reported, baseline, pull_request)
    is_uploaded_apart = not project_job.artifacts.fits_beside_run(files)
    beside_run = {} if is_uploaded_apart else files
    page_url = ""
    with project_job.context.log.warn_on_error():
        artifact_url = project_job.artifacts.upload_run(
            RUN_ARTIFACT, decision.run, decision.baseline, beside_run
        )
        page_url = find_page_url(beside_run, artifact_url)

    if approvals := _find_approvals(project_job, decision, lookup.commit):
        reported = _add_notes(apply_approvals(decision, approvals), notes)
        page_url = evidence.upload(evidence.build_for_change(reported, baseline, pull_request))
    elif is_uploaded_apart:
        page_url = evidence.upload(files)
    project_job.artifacts.save_run_file(reported.run)
    return JobResult(reported, page_url)


def _find_approvals(
    project_job: ProjectJob, decision: Decision, baseline_commit: str
) -> list[ApprovalRecord]:
    """Return the pull request's approval, or in the merge queue those of all its pull requests."""
    context = project_job.context
    target = project_job.target
    if not can_be_approved(decision) or was_cancelled(decision.run):
        return []
    if target.mode is JobMode.MERGE_QUEUE:
        queued = project_job.approvals.load_merged_if_permitted(
            baseline_commit, target.commit, target.base_branch, queue_ref=context.job.ref
        )
        return collect_approvals(queued)
    if not target.pull_request:
        return []
    try:
        pull = pulls.get_pull_request(context.github, target.pull_request)
        return project_job.approvals.find_approvals(pull, decision)
    except GitHubError as error:
        context.log.warning(f"No approval counts. {error}")
        return []


def _add_notes(decision: Decision, notes: Sequence[Phrase]) -> Decision:
    """Add the notes that the decision does not have yet."""
    for note in notes:
        if note and all(existing.headline != note for existing in decision.notes):
            decision = with_note(decision, note)
    return decision

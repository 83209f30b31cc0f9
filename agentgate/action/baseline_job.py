"""The job that measures and stores a baseline, after a push to the default branch or on a schedule."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agentgate.action.approvals import PullRequestRun, collect_approvals
from agentgate.action.artifacts import BASELINE_ARTIFACT
from agentgate.action.audit_log import BaselineAuditLog, collect_dropped_volumes, needs_audit_log
from agentgate.action.project_job import ProjectJob
from agentgate.action.report import JobResult
from agentgate.action.workspace import chown_to_workspace_owner
from agentgate.api.evaluation import EvaluationPlan
from agentgate.audit.excerpt import LogExcerpt
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.waivers import DROP_CAUSES, describe_waivers
from agentgate.phrase import say
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Decision, Reason, Verdict
from agentgate.store.atomic_file import write_file
from agentgate.store.runs import pack_run

_DROP_ADVICE = say(
    "Later changes are not blocked for this. Mend it, or take it as the new normal with the input {}.",
    "accept",
)
_DRIFT_NOTE = say(
    "Drift: nothing was merged since the last baseline, so the cause lies outside the repository"
)


def update_baseline(project_job: ProjectJob) -> JobResult:
    """Measure the branch against its previous baseline, extend the audit log, and store the new baseline."""
    target = project_job.target
    request, previous = project_job.prepare_baseline()
    plan = EvaluationPlan(
        measures_baseline=True,
        baseline=previous.run,
        accept=project_job.context.inputs.accept,
        merged=project_job.download_shards(),
        plays_tapes=project_job.plays_tapes,
    )
    evaluation = project_job.run(request, plan)
    decision = evaluation.decided
    baseline = evaluation.new_baseline

    merged = None
    if _has_drop(decision):
        # The drop may have been accepted on one of the pull requests that were merged since.
        merged = project_job.approvals.load_merged_if_permitted(
            previous.commit, target.commit, target.base_branch
        )
        if approvals := collect_approvals(merged):
            gate = BaselineGate(
                replace(decision.run, waivers=tuple(approvals)), previous.run, evaluation.accept
            )
            decision = gate.decide(gate.assess())
            baseline = gate.baseline
    decision = _explain_drops(decision)

    audit = LogExcerpt()
    if needs_audit_log(decision.run, previous.run):
        if merged is None and baseline:
            merged = _load_merged_for_audit_log(project_job, previous.commit)
        audit, embedded = BaselineAuditLog(previous.run, project_job.context.log).extend(
            decision,
            project_job.approvals.with_earlier_runs(merged or []),
            evaluation.accept,
            baseline_ever_stored=previous.ever_stored,
        )
        if baseline:
            baseline = replace(baseline, audit=embedded)

    project_job.artifacts.save_run_file(baseline or decision.run)
    try:
        if baseline:
            _store_baseline(project_job, baseline, previous.run, audit)
    finally:
        page_url = project_job.evidence.upload(project_job.evidence.build(decision, audit, baseline))
    if baseline is None:
        return JobResult(decision, page_url)
    return JobResult(decision, page_url, branch_is_worse=_is_branch_worse(decision, baseline))


def _has_drop(decision: Decision) -> bool:
    return any(reason.cause in DROP_CAUSES for reason in decision.reasons)


def _explain_drops(decision: Decision) -> Decision:
    """Add what is particular to a branch's verdict: drift, who accepted a drop, and what to do about one."""
    run = decision.run
    previous = decision.baseline
    notes = []
    if _has_drop(decision):
        if previous and previous.source.commit == run.source.commit:
            notes.append(Reason(Verdict.PASS, Cause.DRIFT, _DRIFT_NOTE))
    elif run.waivers:
        approved = describe_waivers(list(run.waivers))
        notes.append(replace(approved, headline=say("a drop is the new normal, ") + approved.headline))
    return replace(decision, reasons=_add_drop_advice(decision.reasons), notes=(*notes, *decision.notes))


def _add_drop_advice(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    return tuple(
        replace(reason, advice=_DROP_ADVICE) if reason.cause in DROP_CAUSES else reason for reason in reasons
    )


def _is_branch_worse(decision: Decision, baseline: Run) -> bool:
    has_decayed = any(note.cause is Cause.DECAY for note in decision.notes)
    has_unaccepted_drop = any(case.broken for case in baseline.cases)
    return decision.verdict is Verdict.FAIL or has_decayed or has_unaccepted_drop


def _load_merged_for_audit_log(project_job: ProjectJob, since: str) -> list[PullRequestRun]:
    """No verdict depends on these runs, so any error is only a warning."""
    target = project_job.target
    with project_job.context.log.optional("record of the merged pull requests in the audit log"):
        return project_job.approvals.load_merged(since, target.commit, target.base_branch)
    return [PullRequestRun(None, None, "The merged pull requests could not be read.")]


def _store_baseline(project_job: ProjectJob, baseline: Run, previous: Run | None, audit: LogExcerpt) -> None:
    if not project_job.context.inputs.baseline_file:
        project_job.artifacts.upload_run(BASELINE_ARTIFACT, baseline)
        return
    file = Path(project_job.context.inputs.baseline_file)
    # Overwriting the file would destroy a full or damaged volume of its audit log, so that is saved first.
    archive_folder = file.with_name(f"{file.name}.audit")
    written = []
    for name, data in collect_dropped_volumes(previous, baseline, audit).items():
        write_file(archive_folder / name, data)
        written += [archive_folder / name, archive_folder]
    write_file(file, pack_run(baseline))
    chown_to_workspace_owner(file, *written)

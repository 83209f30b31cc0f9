"""The follow-up job, which publishes an earlier job's run again: after an approval, or on behalf of a fork.

Its token can write, so it checks nothing out, runs nothing, and trusts nothing in a fork's run.
"""

from dataclasses import replace
from pathlib import Path

from agentgate.action.approvals import (
    ApprovalFinder,
    apply_approvals,
    can_be_approved,
    describe_how_to_approve,
)
from agentgate.action.artifacts import EVIDENCE_ARTIFACT
from agentgate.action.evidence import EvidenceBuilder
from agentgate.action.job import DEPENDABOT, JobContext
from agentgate.action.publish import Publisher
from agentgate.action.report import JobReport, build_error_report, build_report, write_report_to_job
from agentgate.action.target import JobMode, JobTarget
from agentgate.canonical import Json
from agentgate.github import pulls
from agentgate.github.approvals import parse_approval_command
from agentgate.github.baseline import parse_workflow_path
from agentgate.github.errors import BadArtifact
from agentgate.github.payloads import PullRequestInfo, WorkflowRun
from agentgate.records.verdict import Decision, Verdict
from agentgate.report.markdown import MarkdownRenderer
from agentgate.report.view_builder import ReportContext

FOLLOW_UP_EVENTS = ("issue_comment", "pull_request_review", "workflow_run")
DEFAULT_GATE_WORKFLOW = "agentgate.yml"


def run_follow_up_job(context: JobContext) -> int:
    """Publish the verdict of each pull request that the event affects, and return the exit code.

    The commit status carries the verdict, so the exit code is usually 0. The exception is a review that
    starts the gate's own workflow: this job's check then replaces the gate's, and must fail if that did.
    """
    job = context.job
    if context.inputs.error:
        raise context.inputs.error
    finder = ApprovalFinder(context, context.inputs.gate_workflow or DEFAULT_GATE_WORKFLOW)
    is_gate_workflow = Path(parse_workflow_path(job.workflow_ref)).name == Path(finder.workflow).name
    replaces_gate_check = is_gate_workflow and job.event == "pull_request_review"
    exit_code = Verdict.INCOMPLETE.exit_code
    for pull in _find_affected_pull_requests(context):
        if report := _update_pull_request(finder, pull, always_publish=replaces_gate_check):
            exit_code = report.exit_code
    return exit_code if replaces_gate_check else 0


def _update_pull_request(
    finder: ApprovalFinder, pull: PullRequestInfo, *, always_publish: bool
) -> JobReport | None:
    """Publish the verdict of the pull request's latest run, if this event can have changed it."""
    context = finder.context
    job = context.job
    # After `workflow_run`, the job that has just finished could not publish its own verdict.
    publishes_for_other_job = job.event == "workflow_run"
    workflow_runs = finder.list_runs(pull)
    if not workflow_runs or (
        publishes_for_other_job and job.payload["workflow_run"]["id"] != workflow_runs[-1].id
    ):
        context.log.text(f"The latest run of {finder.workflow} on {pull.head.sha[:7]} is another, or none.")
        return None
    # The status and the report link to the gate's workflow run, and not to this one.
    gate_context = replace(context, job=replace(job, run_id=workflow_runs[-1].id))
    report_context = ReportContext(job.name, "This PR", gate_context.job.url)
    try:
        decision = _require_decision(finder, pull, workflow_runs[-1])
    except BadArtifact as error:
        if not publishes_for_other_job:
            context.log.warning(error.message)
            return None
        report = build_error_report(error, pull.head.sha, report_context, context.log)
    else:
        if not (always_publish or publishes_for_other_job or can_be_approved(decision)):
            return None
        decision = apply_approvals(decision, finder.find_approvals(pull, decision, workflow_runs))
        report = _upload_evidence_and_report(context, pull, decision, report_context)
    target = JobTarget(
        mode=JobMode.PULL_REQUEST,
        commit=pull.head.sha,
        branch=pull.head.ref,
        base_branch=pull.base.ref,
        default_branch="",
        pull_request=pull.number,
    )
    Publisher(gate_context, target).publish(report)
    write_report_to_job(replace(report, annotations=()), context.log)
    return report


def _require_decision(finder: ApprovalFinder, pull: PullRequestInfo, workflow_run: WorkflowRun) -> Decision:
    decision = finder.load_decision(pull, workflow_run)
    if decision is None:
        raise BadArtifact(
            f"No run of {pull.head.sha[:7]} is stored, because its job has not finished, failed early,"
            " or is too old.",
            hint="Read that job's log. Running it again also reads the approvals.",
        )
    return decision


def _upload_evidence_and_report(
    context: JobContext, pull: PullRequestInfo, decision: Decision, report_context: ReportContext
) -> JobReport:
    evidence = EvidenceBuilder(context)
    files = evidence.build_for_change(decision, decision.baseline, pull.number)
    page_url = evidence.upload(files, f"{EVIDENCE_ARTIFACT}.{pull.number}")
    report_context = replace(
        report_context, page=page_url, how_to_clear=describe_how_to_approve(decision, is_fork=pull.is_fork)
    )
    return build_report(decision, report_context, MarkdownRenderer(), context.log)


def _find_affected_pull_requests(context: JobContext) -> list[PullRequestInfo]:
    job = context.job
    if job.event == "workflow_run":
        return _find_unpublished_pull_requests(context, job.payload["workflow_run"])
    if job.event == "issue_comment" and not _concerns_approval(job.payload):
        return []
    number = (job.payload.get("issue") or job.payload["pull_request"])["number"]
    pull = pulls.get_pull_request(context.github, number)
    has_read_only_token = job.event == "pull_request_review" and pull.is_fork
    if pull.state != "open" or has_read_only_token:
        return []
    return [pull]


def _find_unpublished_pull_requests(context: JobContext, workflow_run: Json) -> list[PullRequestInfo]:
    """Return the pull requests of a finished run from a fork or Dependabot. Others publish their own."""
    head_repository = workflow_run.get("head_repository")
    if workflow_run["event"] != "pull_request" or not head_repository:
        return []
    is_dependabot = (workflow_run.get("actor") or {}).get("login") == DEPENDABOT
    if head_repository["id"] == context.job.repository_id and not is_dependabot:
        return []
    owner = head_repository["owner"]["login"]
    return pulls.find_pull_requests_by_head(
        context.github, owner, workflow_run["head_branch"], workflow_run["head_sha"]
    )


def _concerns_approval(payload: Json) -> bool:
    """Return whether a comment is on a pull request and holds an approval command, or did before an edit."""
    if "pull_request" not in payload["issue"]:
        return False
    body_change = (payload.get("changes") or {}).get("body") or {}
    bodies = (payload["comment"].get("body"), body_change.get("from"))
    return any(parse_approval_command(body) for body in bodies if body)

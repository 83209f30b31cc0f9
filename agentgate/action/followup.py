"""The job that follows the gate's: it publishes a stored run again, after an approval or for a fork.

It has a token that can write, so it checks nothing out, runs nothing, and trusts nothing in a fork's run.
"""

from collections.abc import Iterator

from agentgate.action.clearance import Clearance, needs_a_person, with_waivers
from agentgate.action.inputs import DEPENDABOT, Job
from agentgate.errors import AgentgateError
from agentgate.github import payloads, pulls
from agentgate.github.api import GitHubApi
from agentgate.github.approvals import parse_approval_command
from agentgate.github.errors import BadArtifact
from agentgate.record import record
from agentgate.records.verdict import Decision

EVENTS = ("issue_comment", "pull_request_review", "workflow_run")
USUAL_WORKFLOW = "agentgate.yml"


@record
class Update:
    pull: payloads.PullRequestInfo
    run_id: int
    outcome: Decision | AgentgateError


def updates(clearance: Clearance, *, always: bool) -> Iterator[Update]:
    """What this event changes; nothing, for most, unless the verdict is `always` wanted."""
    job, log = clearance.shelf.job, clearance.shelf.log
    finished = job.payload["workflow_run"]["id"] if job.event == "workflow_run" else None
    for pull in _concerned(job, clearance.shelf.api):
        runs = clearance.runs(pull)
        if not runs or finished not in (None, runs[-1].id):
            log.text(f"The latest run of {clearance.workflow} on {pull.head.sha[:7]} is another, or none.")
            continue
        try:
            decision = _stated(clearance, pull, runs[-1])
        except BadArtifact as error:
            if finished:
                yield Update(pull, runs[-1].id, error)
            else:
                log.warning(error.message)
            continue
        if always or finished or needs_a_person(decision):
            yield Update(pull, runs[-1].id, with_waivers(decision, clearance.on(pull, decision, runs)))


def _stated(clearance: Clearance, pull: payloads.PullRequestInfo, latest: payloads.WorkflowRun) -> Decision:
    decision = clearance.stated(pull, latest)
    if decision is None:
        raise BadArtifact(
            f"No run of {pull.head.sha[:7]} is stored, because its job has not finished, failed early,"
            " or is too old.",
            hint="Read that job's log. Running it again also reads the approvals.",
        )
    return decision


def _concerned(job: Job, api: GitHubApi) -> list[payloads.PullRequestInfo]:
    payload = job.payload
    if job.event == "workflow_run":
        run = payload["workflow_run"]
        source = run.get("head_repository") or {}
        by_dependabot = (run.get("actor") or {}).get("login") == DEPENDABOT
        # Any other pull request's job has published its own verdict.
        if run["event"] != "pull_request" or not source:
            return []
        if source["id"] == job.repository_id and not by_dependabot:
            return []
        return pulls.find_pull_requests_by_head(
            api, source["owner"]["login"], run["head_branch"], run["head_sha"]
        )
    if job.event == "issue_comment":
        earlier = ((payload.get("changes") or {}).get("body") or {}).get("from")
        bodies = (payload["comment"].get("body"), earlier)
        if "pull_request" not in payload["issue"] or not any(parse_approval_command(b or "") for b in bodies):
            return []
    pull = pulls.get_pull_request(api, (payload.get("issue") or payload["pull_request"])["number"])
    read_only = job.event == "pull_request_review" and pull.is_fork
    return [pull] if pull.state == "open" and not read_only else []

"""Workflow runs of one commit, and what they uploaded."""

from itertools import count
from urllib.parse import quote

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose

_READ = RequestPurpose("look for the stored run", "actions: read")


def list_head_runs(
    api: GitHubApi, workflow: str, pull: payloads.PullRequestInfo
) -> list[payloads.WorkflowRun]:
    """The runs that this pull request's head commit started, oldest first."""
    return [
        run for run in _runs(api, workflow, pull, head_sha=pull.head.sha) if run.head_sha == pull.head.sha
    ]


def list_branch_runs(
    api: GitHubApi, workflow: str, pull: payloads.PullRequestInfo
) -> list[payloads.WorkflowRun]:
    """Those of its earlier commits too, among its branch's newest hundred. A branch's name can be reused."""
    runs = _runs(api, workflow, pull, branch=pull.head.ref)
    return [
        run for run in runs if not (run.created_at and pull.created_at and run.created_at < pull.created_at)
    ]


def _runs(
    api: GitHubApi, workflow: str, pull: payloads.PullRequestInfo, **query: str
) -> list[payloads.WorkflowRun]:
    path = f"/actions/workflows/{quote(workflow, safe='')}/runs"
    listed, _ = api.get_page(path, payloads.WorkflowRunList, _READ, 1, event="pull_request", **query)
    own = (
        run
        for run in listed.workflow_runs
        # The same commit can be the head of another pull request, in another repository.
        if (run.event, run.head_branch) == ("pull_request", pull.head.ref)
        and run.head_repository == pull.head.repo
        and run.conclusion != "skipped"
    )
    return sorted(own, key=lambda run: run.id)


def list_artifacts(api: GitHubApi, run_id: int, name: str = "") -> dict[str, payloads.Artifact]:
    """The newest of each name, since a re-run can leave an older one."""
    found: list[payloads.Artifact] = []
    query = {"name": name} if name else {}
    for page in count(1):
        listed, more = api.get_page(
            f"/actions/runs/{run_id}/artifacts", payloads.ArtifactList, _READ, page, **query
        )
        found += listed.artifacts
        if not more:
            break
    found.sort(
        key=lambda artifact: (artifact.created_at.timestamp() if artifact.created_at else 0, artifact.id)
    )
    return {artifact.name: artifact for artifact in found}

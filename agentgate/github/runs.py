"""Finds a pull request's workflow runs, and the artifacts that they uploaded."""

from itertools import count
from urllib.parse import quote

from agentgate.errors import UsageError
from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.download import MAX_ARTIFACT_BYTES, read_members
from agentgate.github.errors import RequestRefused
from agentgate.github.payloads import Artifact, ArtifactList, PullRequestInfo, WorkflowRun, WorkflowRunList
from agentgate.github.pulls import get_pull_request
from agentgate.github.text import to_safe_name
from agentgate.record import record

_FIND_RUN = RequestPurpose("look for the stored run", "actions: read")
_RUN_ARTIFACT_PREFIX = "agentgate-run"


@record
class FetchedArtifact:
    """Files from a pull request's artifact. If it is from a fork, their content is untrusted."""

    members: list[bytes]
    is_fork: bool


def list_head_runs(api: GitHubApi, workflow: str, pull: PullRequestInfo) -> list[WorkflowRun]:
    """Return the workflow runs that this pull request's head commit started, oldest first."""
    runs = _list_runs(api, workflow, pull, head_sha=pull.head.sha)
    return [run for run in runs if run.head_sha == pull.head.sha]


def list_branch_runs(api: GitHubApi, workflow: str, pull: PullRequestInfo) -> list[WorkflowRun]:
    """Return the runs of all the pull request's commits, among its branch's newest hundred, oldest first."""

    def predates_pull_request(run: WorkflowRun) -> bool:
        return bool(run.created_at and pull.created_at and run.created_at < pull.created_at)

    # A branch's name can be reused, so older runs belong to another pull request.
    runs = _list_runs(api, workflow, pull, branch=pull.head.ref)
    return [run for run in runs if not predates_pull_request(run)]


def list_artifacts(api: GitHubApi, run_id: int, name: str = "") -> dict[str, Artifact]:
    """Return a run's artifacts by name. A re-run can leave an older one of a name, so the newest is taken."""
    artifacts: list[Artifact] = []
    query = {"name": name} if name else {}
    for page in count(1):
        listed, has_more = api.get_page(
            f"/actions/runs/{run_id}/artifacts", ArtifactList, _FIND_RUN, page, **query
        )
        artifacts += listed.artifacts
        if not has_more:
            break
    artifacts.sort(key=lambda artifact: artifact.upload_order)
    return {artifact.name: artifact for artifact in artifacts}


def fetch_run_artifact(
    api: GitHubApi, number: int, workflow: str, name: str, members: tuple[str, ...]
) -> FetchedArtifact:
    """Download the results that the action uploaded for a pull request, for a person to look at.

    They come from the newest workflow run on the head commit that has them. Raises `UsageError` if none has.
    """
    not_found_message = f"`{api.repository}` has no pull request {number}, or the token cannot see it"
    try:
        pull = get_pull_request(api, number)
        not_found_message = (
            f"`{api.repository}` has no workflow `{workflow}`; name the gate's with `--workflow`"
        )
        runs = list_head_runs(api, workflow, pull)
    except RequestRefused as error:
        if error.status == 404:
            raise UsageError(not_found_message) from None
        raise

    wanted = _RUN_ARTIFACT_PREFIX
    if name:
        wanted += f"-{to_safe_name(name)}"
    other_names: set[str] = set()
    for run in reversed(runs):
        artifacts = list_artifacts(api, run.id)
        if artifact := artifacts.get(wanted):
            contents = None
            if not artifact.expired:
                contents = read_members(api, artifact, members, MAX_ARTIFACT_BYTES)
            if contents is None:
                raise UsageError(f"the run of pull request {number} has expired", hint="Run its job again.")
            return FetchedArtifact(contents, pull.is_fork)
        other_names.update(other for other in artifacts if other.startswith(_RUN_ARTIFACT_PREFIX))

    hint = "Has its job finished?"
    if other_names:
        hint = f"Choose with `--name` among {', '.join(sorted(other_names))}."
    raise UsageError(f"`{workflow}` has stored no `{wanted}` for the commit {pull.head.sha[:7]}", hint=hint)


def _list_runs(api: GitHubApi, workflow: str, pull: PullRequestInfo, **query: str) -> list[WorkflowRun]:
    path = f"/actions/workflows/{quote(workflow, safe='')}/runs"
    listed, _ = api.get_page(path, WorkflowRunList, _FIND_RUN, 1, event="pull_request", **query)
    own_runs = [
        run
        for run in listed.workflow_runs
        # The same commit can be the head of another pull request, in another repository.
        if run.event == "pull_request"
        and run.head_branch == pull.head.ref
        and run.head_repository == pull.head.repo
        and run.conclusion != "skipped"
    ]
    return sorted(own_runs, key=lambda run: run.id)

"""The run that the action uploaded for a pull request, for a person to look at."""

from agentgate.errors import UsageError
from agentgate.github.api import GitHubApi
from agentgate.github.download import MAX_ARTIFACT_BYTES, read_members
from agentgate.github.errors import RequestRefused
from agentgate.github.pulls import get_pull_request
from agentgate.github.runs import list_artifacts, list_head_runs
from agentgate.github.text import to_safe_name
from agentgate.record import record


@record
class FetchedArtifact:
    members: list[bytes]
    is_fork: bool


def fetch_run_artifact(
    api: GitHubApi, number: int, workflow: str, name: str, members: tuple[str, ...]
) -> FetchedArtifact:
    """From the newest workflow run on the head commit that has the artifact."""
    missing = f"`{api.repository}` has no pull request {number}, or the token cannot see it"
    try:
        pull = get_pull_request(api, number)
        missing = f"`{api.repository}` has no workflow `{workflow}`; name the gate's with `--workflow`"
        runs = list_head_runs(api, workflow, pull)
    except RequestRefused as error:
        if error.status == 404:
            raise UsageError(missing) from None
        raise
    wanted = "agentgate-run" + (f"-{to_safe_name(name)}" if name else "")
    others: set[str] = set()
    for run in reversed(runs):
        artifacts = list_artifacts(api, run.id)
        if artifact := artifacts.get(wanted):
            read = None if artifact.expired else read_members(api, artifact, members, MAX_ARTIFACT_BYTES)
            if read is None:
                raise UsageError(f"the run of pull request {number} has expired", hint="Run its job again.")
            return FetchedArtifact(read, pull.is_fork)
        others.update(other for other in artifacts if other.startswith("agentgate-run"))
    hint = f"Choose with `--name` among {', '.join(sorted(others))}." if others else "Has its job finished?"
    raise UsageError(f"`{workflow}` has stored no `{wanted}` for the commit {pull.head.sha[:7]}", hint=hint)

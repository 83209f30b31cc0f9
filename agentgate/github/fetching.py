"""The run that the action uploaded for a pull request, for a person to look at."""

from agentgate.errors import UsageError
from agentgate.frozen import frozen
from agentgate.github.api import Api
from agentgate.github.download import MAX_BYTES, read_members
from agentgate.github.errors import Refused
from agentgate.github.pulls import read_pull
from agentgate.github.runs import artifacts_of, runs_of
from agentgate.github.text import safe_name


@frozen
class Fetched:
    members: list[bytes]
    is_fork: bool


def fetch_run(api: Api, number: int, workflow: str, name: str, members: tuple[str, ...]) -> Fetched:
    """From the newest workflow run on the head commit that has the artifact."""
    missing = f"`{api.repository}` has no pull request {number}, or the token cannot see it"
    try:
        pull = read_pull(api, number)
        missing = f"`{api.repository}` has no workflow `{workflow}`; name the gate's with `--workflow`"
        runs = runs_of(api, workflow, pull)
    except Refused as error:
        if error.status == 404:
            raise UsageError(missing) from None
        raise
    wanted = "agentgate-run" + (f"-{safe_name(name)}" if name else "")
    others: set[str] = set()
    for run in reversed(runs):
        artifacts = artifacts_of(api, run.id)
        if artifact := artifacts.get(wanted):
            read = None if artifact.expired else read_members(api, artifact, members, MAX_BYTES)
            if read is None:
                raise UsageError(f"the run of pull request {number} has expired", hint="Run its job again.")
            return Fetched(read, pull.is_fork)
        others.update(other for other in artifacts if other.startswith("agentgate-run"))
    hint = f"Choose with `--name` among {', '.join(sorted(others))}." if others else "Has its job finished?"
    raise UsageError(f"`{workflow}` has stored no `{wanted}` for the commit {pull.head.sha[:7]}", hint=hint)

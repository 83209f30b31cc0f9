"""What an event asks for: which commit gets the verdict, and where the comment goes."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase

from agentgate.action.inputs import Job
from agentgate.errors import UsageError
from agentgate.record import record

_BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch")
_USE_PULL_REQUEST = "Trigger this workflow with `pull_request`, `merge_group` and `push`."


class Mode(Enum):
    PULL_REQUEST = auto()
    MERGE_QUEUE = auto()
    BASELINE = auto()
    OTHER_BRANCH = auto()
    """Judged, but with no status: it would overwrite the one that the branch's pull request sets."""


@record
class Target:
    mode: Mode
    commit: str
    branch: str
    base_branch: str
    default_branch: str
    pull_request: int | None = None


def target_of(job: Job, baseline_branches: Sequence[str], ask_default_branch: Callable[[], str]) -> Target:
    if job.event == "pull_request_target":
        raise UsageError(
            "agentgate does not run under `pull_request_target`, which would hand the repository's secrets"
            " and a write token to the pull request's code",
            hint=_USE_PULL_REQUEST,
        )
    if job.event not in ("pull_request", "merge_group", *_BRANCH_EVENTS):
        raise UsageError(f"agentgate does not run on the event `{job.event}`", hint=_USE_PULL_REQUEST)
    default = (job.payload.get("repository") or {}).get("default_branch") or ask_default_branch()
    if job.event == "merge_group":
        group = job.payload["merge_group"]
        return Target(Mode.MERGE_QUEUE, group["head_sha"], "", _branch(group["base_ref"]), default)
    if job.event not in _BRANCH_EVENTS:
        pull = job.payload["pull_request"]
        head = pull["head"]
        return Target(
            Mode.PULL_REQUEST, head["sha"], head["ref"], pull["base"]["ref"], default, pull["number"]
        )
    branch = _branch(job.ref)
    # A tag can be called `main` too.
    stores = branch != job.ref and (
        branch == default or any(fnmatchcase(branch, b) for b in baseline_branches)
    )
    if stores:
        return Target(Mode.BASELINE, job.sha, branch, branch, default)
    return Target(Mode.OTHER_BRANCH, job.sha, branch, default, default)


def _branch(ref: str) -> str:
    return ref.removeprefix("refs/heads/")

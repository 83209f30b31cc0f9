"""Maps the event that started the job to what the job does, and to the commit that gets the verdict."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase

from agentgate.action.job import WorkflowJob
from agentgate.errors import UsageError
from agentgate.record import keyword_record

_BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch")
_BRANCH_PREFIX = "refs/heads/"
_TRIGGER_HINT = "Trigger this workflow with `pull_request`, `merge_group` and `push`."


class JobMode(Enum):
    """What kind of commit the job runs on."""

    PULL_REQUEST = auto()
    MERGE_QUEUE = auto()
    BASELINE = auto()
    """A commit on a branch that stores baselines."""
    OTHER_BRANCH = auto()
    """It is evaluated but gets no status, which would overwrite the one that its pull request sets."""


@keyword_record
class JobTarget:
    """The commit that gets the verdict, and where it stands in the repository."""

    mode: JobMode
    commit: str
    branch: str
    base_branch: str
    """The branch whose baseline it is compared with."""
    default_branch: str
    pull_request: int | None = None


def resolve_target(
    job: WorkflowJob, baseline_branches: Sequence[str], fetch_default_branch: Callable[[], str]
) -> JobTarget:
    """Raises `UsageError` for an event that the action does not run on."""
    if job.event == "pull_request_target":
        raise UsageError(
            "agentgate does not run under `pull_request_target`, which would hand the repository's secrets"
            " and a write token to the pull request's code",
            hint=_TRIGGER_HINT,
        )
    if job.event not in ("pull_request", "merge_group", *_BRANCH_EVENTS):
        raise UsageError(f"agentgate does not run on the event `{job.event}`", hint=_TRIGGER_HINT)
    repository = job.payload.get("repository") or {}
    default_branch = repository.get("default_branch") or fetch_default_branch()
    if job.event == "merge_group":
        group = job.payload["merge_group"]
        return JobTarget(
            mode=JobMode.MERGE_QUEUE,
            commit=group["head_sha"],
            branch="",
            base_branch=group["base_ref"].removeprefix(_BRANCH_PREFIX),
            default_branch=default_branch,
        )
    if job.event == "pull_request":
        pull = job.payload["pull_request"]
        return JobTarget(
            mode=JobMode.PULL_REQUEST,
            commit=pull["head"]["sha"],
            branch=pull["head"]["ref"],
            base_branch=pull["base"]["ref"],
            default_branch=default_branch,
            pull_request=pull["number"],
        )
    return _resolve_branch_target(job, baseline_branches, default_branch)


def _resolve_branch_target(
    job: WorkflowJob, baseline_branches: Sequence[str], default_branch: str
) -> JobTarget:
    branch = job.ref.removeprefix(_BRANCH_PREFIX)
    # A tag can be called `main` too.
    is_branch = job.ref.startswith(_BRANCH_PREFIX)
    is_listed = branch == default_branch or any(fnmatchcase(branch, pattern) for pattern in baseline_branches)
    if is_branch and is_listed:
        mode = JobMode.BASELINE
        base_branch = branch
    else:
        mode = JobMode.OTHER_BRANCH
        base_branch = default_branch
    return JobTarget(
        mode=mode, commit=job.sha, branch=branch, base_branch=base_branch, default_branch=default_branch
    )

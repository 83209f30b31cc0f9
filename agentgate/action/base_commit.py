"""Works out which commit a change is compared with, and checks that the workspace holds the right code."""

from collections.abc import Mapping
from pathlib import Path

from agentgate.action.job import JobContext, WorkflowJob
from agentgate.action.target import JobMode, JobTarget
from agentgate.errors import UsageError
from agentgate.github import repository
from agentgate.runner.git import current_source, run_git


def find_checkout(job: WorkflowJob, config: Path, environment: Mapping[str, str]) -> Path:
    """Return the repository's top folder. The checkout step's `path:` may put it below the workspace."""
    for folder in (job.workspace, config.parent):
        if top := run_git(folder, environment, "rev-parse", "--show-toplevel"):
            return Path(top)
    return job.workspace


def find_base_commit(context: JobContext, target: JobTarget, checked_out: str) -> str:
    """Return the commit that the checked-out change is based on, or an empty string for a push.

    Raises `UsageError` if the workspace holds some other commit than the one that gets the verdict.
    """
    job = context.job
    github = context.github
    is_pull_request = target.mode is JobMode.PULL_REQUEST
    if is_pull_request and checked_out == target.commit:
        # The head is tested instead of the test merge, so it lacks any newer work on the base branch.
        return repository.get_merge_base(
            github, repository.get_test_merge_base(github, job.sha), target.commit
        )
    if checked_out not in ("", job.sha):
        parents = repository.get_parents(github, checked_out)
        # A commit that GitHub does not know was made by an earlier step, on top of the right one.
        if parents is not None:
            is_test_merge = is_pull_request and parents[1:] == [target.commit]
            if is_test_merge:
                return parents[0]
            raise UsageError(
                f"the workspace holds `{checked_out[:7]}`, and not the commit that this job is to judge",
                hint="Remove `ref:` from the checkout step.",
            )
    if target.mode is JobMode.MERGE_QUEUE:
        return str(job.payload["merge_group"]["base_sha"])
    if is_pull_request:
        return repository.get_test_merge_base(github, job.sha)
    return ""


def is_config_tracked(
    job: WorkflowJob, target: JobTarget, config: Path, environment: Mapping[str, str]
) -> bool:
    """Return False for a config that an earlier step wrote, or took from another repository."""
    if current_source(config.parent, environment).commit not in (job.sha, target.commit):
        return False
    return bool(run_git(config.parent, environment, "ls-files", "--", config.name))

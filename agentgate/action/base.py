"""What the workspace really holds, and what the commit that it is compared with says."""

from collections.abc import Mapping
from pathlib import Path

from agentgate.action.inputs import Job
from agentgate.action.mode import Mode, Target
from agentgate.errors import UsageError
from agentgate.github import repository
from agentgate.github.api import GitHubApi
from agentgate.runner.git import current_source, run_git


def checkout_of(job: Job, config: Path, environment: Mapping[str, str]) -> Path:
    """The repository's folder, which the checkout step's `path:` puts below the workspace."""
    tops = (
        run_git(folder, environment, "rev-parse", "--show-toplevel")
        for folder in (job.workspace, config.parent)
    )
    return Path(next(filter(None, tops), job.workspace))


def base_of(job: Job, target: Target, api: GitHubApi, checked_out: str) -> str:
    """The commit that the checked-out change was made on; empty for a branch's own run."""
    on_a_pull = target.mode is Mode.PULL_REQUEST
    if on_a_pull and checked_out == target.commit:
        # The branch's own code is tested, not its merge, so newer work on the base is not in it.
        return repository.get_merge_base(api, repository.get_test_merge_base(api, job.sha), target.commit)
    # A commit that GitHub does not know was made by an earlier step, on top of the right one.
    parents = repository.get_parents(api, checked_out) if checked_out not in ("", job.sha) else None
    if parents is not None:
        if on_a_pull and parents[1:] == [target.commit]:
            return parents[0]
        raise UsageError(
            f"the workspace holds `{checked_out[:7]}`, and not the commit that this job is to judge",
            hint="Remove `ref:` from the checkout step.",
        )
    if target.mode is Mode.MERGE_QUEUE:
        return str(job.payload["merge_group"]["base_sha"])
    return repository.get_test_merge_base(api, job.sha) if on_a_pull else ""


def path_in_repository(job: Job, target: Target, config: Path, environment: Mapping[str, str]) -> str:
    """Empty for a config that an earlier step wrote, or took from another repository."""
    if current_source(config.parent, environment).commit not in (job.sha, target.commit):
        return ""
    listed = run_git(config.parent, environment, "ls-files", "-z", "--full-name", "--", config.name)
    return (listed or "").partition("\0")[0]

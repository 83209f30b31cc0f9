"""Facts about the repository's commits, branches and pull requests."""

from agentgate.github import wire
from agentgate.github.api import Api, Purpose
from agentgate.github.errors import GitHubError, Refused


def anchor_of(api: Api, merge_sha: str) -> str:
    """The commit that a test merge was made on. The event's `base.sha` can be older than this."""
    parents = _commit(api, merge_sha).parents
    if not parents:
        raise GitHubError(f"Commit {merge_sha[:7]} has no parent, so it is not a test merge.")
    return parents[0].sha


def parents_of(api: Api, sha: str) -> list[str] | None:
    """None for a commit that GitHub does not know."""
    try:
        return [parent.sha for parent in _commit(api, sha).parents]
    except Refused as error:
        if error.status != 404:
            raise
        return None


def merge_base(api: Api, base: str, head: str) -> str:
    purpose = Purpose(f"find where {head[:7]} branched off", "contents: read")
    return api.get(f"/compare/{base}...{head}", wire.MergeBase, purpose).merge_base_commit.sha


def pull_head(api: Api, number: int) -> str:
    purpose = Purpose(f"read pull request {number}", "pull-requests: read")
    return api.get(f"/pulls/{number}", wire.PullRequest, purpose).head.sha


def default_branch(api: Api) -> str:
    return api.get("", wire.Repository, Purpose("read the default branch", "contents: read")).default_branch


def _commit(api: Api, sha: str) -> wire.CommitWithParents:
    purpose = Purpose(f"read commit {sha[:7]}", "contents: read")
    return api.get(f"/git/commits/{sha}", wire.CommitWithParents, purpose)

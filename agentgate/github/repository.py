"""Reads facts about the repository from GitHub: commits' parents, merge bases and the default branch."""

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.errors import GitHubError, RequestRefused


def get_test_merge_base(api: GitHubApi, merge_sha: str) -> str:
    """Return the commit on which GitHub made a pull request's test merge.

    The event's `base.sha` can be older than this.
    """
    parents = _get_commit(api, merge_sha).parents
    if not parents:
        raise GitHubError(f"Commit {merge_sha[:7]} has no parent, so it is not a test merge.")
    return parents[0].sha


def get_parents(api: GitHubApi, sha: str) -> list[str] | None:
    """Return a commit's parents, or None if GitHub does not know the commit."""
    try:
        return [parent.sha for parent in _get_commit(api, sha).parents]
    except RequestRefused as error:
        if error.status != 404:
            raise
        return None


def get_merge_base(api: GitHubApi, base: str, head: str) -> str:
    """Return the commit at which `head` branched off from `base`."""
    purpose = RequestPurpose(f"find where {head[:7]} branched off", "contents: read")
    return api.get(f"/compare/{base}...{head}", payloads.MergeBase, purpose).merge_base_commit.sha


def get_pull_request_head(api: GitHubApi, number: int) -> str:
    """Return the pull request's head commit as it is now, which may be newer than the event's."""
    purpose = RequestPurpose(f"read pull request {number}", "pull-requests: read")
    return api.get(f"/pulls/{number}", payloads.PullRequestHead, purpose).head.sha


def get_default_branch(api: GitHubApi) -> str:
    purpose = RequestPurpose("read the default branch", "contents: read")
    return api.get("", payloads.RepositoryInfo, purpose).default_branch


def _get_commit(api: GitHubApi, sha: str) -> payloads.CommitWithParents:
    purpose = RequestPurpose(f"read commit {sha[:7]}", "contents: read")
    return api.get(f"/git/commits/{sha}", payloads.CommitWithParents, purpose)

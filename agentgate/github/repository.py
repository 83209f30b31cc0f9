"""Facts about the repository's commits, branches and pull requests."""

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.errors import GitHubError, RequestRefused


def get_test_merge_base(api: GitHubApi, merge_sha: str) -> str:
    """The commit that a test merge was made on. The event's `base.sha` can be older than this."""
    parents = _commit(api, merge_sha).parents
    if not parents:
        raise GitHubError(f"Commit {merge_sha[:7]} has no parent, so it is not a test merge.")
    return parents[0].sha


def get_parents(api: GitHubApi, sha: str) -> list[str] | None:
    """None for a commit that GitHub does not know."""
    try:
        return [parent.sha for parent in _commit(api, sha).parents]
    except RequestRefused as error:
        if error.status != 404:
            raise
        return None


def get_merge_base(api: GitHubApi, base: str, head: str) -> str:
    purpose = RequestPurpose(f"find where {head[:7]} branched off", "contents: read")
    return api.get(f"/compare/{base}...{head}", payloads.MergeBase, purpose).merge_base_commit.sha


def get_pull_request_head(api: GitHubApi, number: int) -> str:
    purpose = RequestPurpose(f"read pull request {number}", "pull-requests: read")
    return api.get(f"/pulls/{number}", payloads.PullRequestHead, purpose).head.sha


def get_default_branch(api: GitHubApi) -> str:
    return api.get(
        "", payloads.RepositoryInfo, RequestPurpose("read the default branch", "contents: read")
    ).default_branch


def _commit(api: GitHubApi, sha: str) -> payloads.CommitWithParents:
    purpose = RequestPurpose(f"read commit {sha[:7]}", "contents: read")
    return api.get(f"/git/commits/{sha}", payloads.CommitWithParents, purpose)

"""Facts about the repository's commits, branches and pull requests."""

import base64
from urllib.parse import quote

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


def read_file(api: Api, path: str, commit: str) -> bytes | None:
    """None if `commit` has no such file. GitHub gives no content for a file of over 1 MB."""
    purpose = Purpose(f"look for {path} at {commit[:7]}", "contents: read")
    try:
        return base64.b64decode(api.get(f"/contents/{quote(path)}", wire.File, purpose, ref=commit).content)
    except Refused as error:
        if error.status != 404:
            raise
        # An unknown commit and a hidden repository answer 404 too, and must not read as "no such file".
        _commit(api, commit)
        return None


def pull_head(api: Api, number: int) -> str:
    purpose = Purpose(f"read pull request {number}", "pull-requests: read")
    return api.get(f"/pulls/{number}", wire.PullRequest, purpose).head.sha


def default_branch(api: Api) -> str:
    return api.get("", wire.Repository, Purpose("read the default branch", "contents: read")).default_branch


def _commit(api: Api, sha: str) -> wire.CommitWithParents:
    purpose = Purpose(f"read commit {sha[:7]}", "contents: read")
    return api.get(f"/git/commits/{sha}", wire.CommitWithParents, purpose)

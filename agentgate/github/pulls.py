"""Finds pull requests through GitHub's API, and never from a file that one of them uploaded."""

import re
from urllib.parse import quote

from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.payloads import CommitComparison, GitReference, PullRequestInfo

_FIND_PULL_REQUEST = RequestPurpose("find the pull request", "pull-requests: read")
_LIST_COMMITS = RequestPurpose("list the commits since the baseline", "contents: read")
_MERGE_QUEUE_REF = re.compile(r"refs/heads/gh-readonly-queue/.+/pr-([0-9]+)-[0-9a-f]+")
_MAX_COMMIT_LOOKUPS = 30


def get_pull_request(api: GitHubApi, number: int) -> PullRequestInfo:
    return api.get(f"/pulls/{number}", PullRequestInfo, _FIND_PULL_REQUEST)


def find_pull_requests_by_head(api: GitHubApi, owner: str, branch: str, sha: str) -> list[PullRequestInfo]:
    """Return the open pull requests whose head is this commit. A `workflow_run` event omits a fork's."""
    listed = api.iterate_items(
        "/pulls", list[PullRequestInfo], _FIND_PULL_REQUEST, head=f"{owner}:{branch}", state="open"
    )
    return [pull for pull in listed if pull.head.sha == sha]


def find_merged_pull_requests(
    api: GitHubApi, since: str, commit: str, branch: str, queue_ref: str = ""
) -> list[PullRequestInfo]:
    """Return the pull requests merged into `branch`, or queued for it, after `since` and up to `commit`.

    `queue_ref` is the merge queue's branch for `commit`, when the run is in a merge queue.
    """
    commits = []
    if since and since != commit:
        comparison = api.get(f"/compare/{since}...{commit}", CommitComparison, _LIST_COMMITS)
        newest_first = [listed.sha for listed in reversed(comparison.commits)]
        commits = list(dict.fromkeys([commit, *newest_first]))

    queue_refs: dict[str, str] = {}
    if queue_ref:
        queue_refs = {commit: queue_ref} | _find_queue_refs(api, branch, commits)

    pulls: dict[int, PullRequestInfo] = {}
    for ref in queue_refs.values():
        if match := _MERGE_QUEUE_REF.fullmatch(ref):
            number = int(match[1])
            pulls[number] = get_pull_request(api, number)
    merged_commits = [sha for sha in commits if sha not in queue_refs]
    for sha in merged_commits[:_MAX_COMMIT_LOOKUPS]:
        for pull in api.get(f"/commits/{sha}/pulls", list[PullRequestInfo], _FIND_PULL_REQUEST):
            if pull.merged_at and pull.merge_commit_sha in commits:
                pulls[pull.number] = pull
    return [pull for pull in pulls.values() if pull.base.ref == branch]


def _find_queue_refs(api: GitHubApi, branch: str, commits: list[str]) -> dict[str, str]:
    """Return the merge queue's branch for each of these commits that is still in the queue."""
    if not commits:
        return {}
    path = f"/git/matching-refs/heads/gh-readonly-queue/{quote(branch)}/"
    refs = api.get(path, list[GitReference], _LIST_COMMITS)
    return {ref.object.sha: ref.ref for ref in refs if ref.object.sha in commits}

"""Finding pull requests from what GitHub itself says, never from a file that one of them uploaded."""

import re
from urllib.parse import quote

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose

_READ = RequestPurpose("find the pull request", "pull-requests: read")
_HISTORY = RequestPurpose("list the commits since the baseline", "contents: read")
_QUEUED = re.compile(r"refs/heads/gh-readonly-queue/.+/pr-([0-9]+)-[0-9a-f]+")
_MOST_LOOKUPS = 30


def get_pull_request(api: GitHubApi, number: int) -> payloads.PullRequestInfo:
    return api.get(f"/pulls/{number}", payloads.PullRequestInfo, _READ)


def find_pull_requests_by_head(
    api: GitHubApi, owner: str, branch: str, sha: str
) -> list[payloads.PullRequestInfo]:
    """The open pull requests at this commit. A `workflow_run` event lists none for a fork."""
    listed = api.iterate_items(
        "/pulls", list[payloads.PullRequestInfo], _READ, head=f"{owner}:{branch}", state="open"
    )
    return [pull for pull in listed if pull.head.sha == sha]


def find_merged_pull_requests(
    api: GitHubApi, since: str, commit: str, branch: str, queue_ref: str = ""
) -> list[payloads.PullRequestInfo]:
    """The pull requests merged into `branch`, or queued for it, after `since` up to `commit`."""
    commits = []
    if since and since != commit:
        listed = api.get(f"/compare/{since}...{commit}", payloads.CommitComparison, _HISTORY).commits
        commits = list(dict.fromkeys([commit, *(found.sha for found in reversed(listed))]))
    pulls: dict[int, payloads.PullRequestInfo] = {}
    queued = {commit: queue_ref} if queue_ref else {}
    if queue_ref and commits:
        path = f"/git/matching-refs/heads/gh-readonly-queue/{quote(branch)}/"
        refs = api.get(path, list[payloads.GitReference], _HISTORY)
        queued |= {ref.object.sha: ref.ref for ref in refs if ref.object.sha in commits}
    for found in filter(None, map(_QUEUED.fullmatch, queued.values())):
        pulls[int(found[1])] = get_pull_request(api, int(found[1]))
    for sha in [sha for sha in commits if sha not in queued][:_MOST_LOOKUPS]:
        for pull in api.get(f"/commits/{sha}/pulls", list[payloads.PullRequestInfo], _READ):
            if pull.merged_at and pull.merge_commit_sha in commits:
                pulls[pull.number] = pull
    return [pull for pull in pulls.values() if pull.base.ref == branch]

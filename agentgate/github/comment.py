"""The one comment that each gate keeps up to date on a pull request."""

from typing import Literal

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.errors import GitHubUnavailable, RequestRefused
from agentgate.github.repository import get_pull_request_head
from agentgate.github.retry import with_retries
from agentgate.github.text import to_safe_name, truncate_utf8
from agentgate.record import record

MAX_BYTES = 65_536
_PURPOSE = RequestPurpose("comment on the pull request", "pull-requests: write")


@record
class CommentUpdate:
    """`stale` means that nothing was written, because the pull request has a newer head."""

    action: Literal["created", "updated", "stale"]
    url: str | None = None


def build_comment_marker(name: str = "") -> str:
    return f"<!-- agentgate:{to_safe_name(name)} -->" if name else "<!-- agentgate -->"


def upsert_comment(api: GitHubApi, number: int, *, marker: str, body: str, head_sha: str) -> CommentUpdate:
    """Write `body` under `marker`, editing our earlier comment if there is one."""
    text = truncate_utf8(body if body.startswith(marker) else f"{marker}\n{body}", MAX_BYTES)

    def write(method: str, path: str) -> str | None:
        return api.send(method, path, payloads.CreatedResource, _PURPOSE, body={"body": text})[0].html_url

    def attempt() -> CommentUpdate | GitHubUnavailable:
        # Each attempt lists again: a POST that was answered with 502 may have been stored.
        try:
            ours = _ours(api, number, marker)
            if get_pull_request_head(api, number) != head_sha:
                return CommentUpdate("stale")
        except GitHubUnavailable as error:
            # Reads have had their retries; raising here would multiply them.
            return error
        # Two runs that raced leave two comments, and neither may keep an old verdict.
        urls = []
        for comment in ours:
            try:
                urls.append(write("PATCH", f"/issues/comments/{comment.id}"))
            except RequestRefused as error:
                if error.status != 404:
                    raise
        if urls:
            return CommentUpdate("updated", urls[0])
        return CommentUpdate("created", write("POST", f"/issues/{number}/comments"))

    result = with_retries(attempt, api.sleep)
    if isinstance(result, GitHubUnavailable):
        raise result
    return result


def _ours(api: GitHubApi, number: int, marker: str) -> list[payloads.IssueComment]:
    comments = api.iterate_items(f"/issues/{number}/comments", list[payloads.IssueComment], _PURPOSE)
    marked = [comment for comment in comments if (comment.body or "").startswith(marker)]
    # Anyone can post the marker, so the author has to match too.
    return [comment for comment in marked if comment.user and comment.user.login == api.login]

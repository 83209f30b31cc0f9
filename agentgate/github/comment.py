"""Keeps a gate's one pull request comment, and its one tracking issue, up to date.

Each is recognised by a hidden marker at the start of its body, together with its author.
"""

from collections.abc import Iterable
from typing import Literal, TypeVar

from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.errors import GitHubUnavailable, RequestRefused, call_with_retries
from agentgate.github.payloads import CreatedResource, GitHubIssue, IssueComment
from agentgate.github.repository import get_pull_request_head
from agentgate.github.text import to_safe_name, truncate_utf8
from agentgate.record import record

_Post = TypeVar("_Post", bound=IssueComment)

MAX_BODY_BYTES = 65_536
_WRITE_COMMENT = RequestPurpose("comment on the pull request", "pull-requests: write")
_WRITE_ISSUE = RequestPurpose("keep the tracking issue", "issues: write")


@record
class CommentUpdate:
    """What `upsert_comment` did. `stale` means nothing, because the pull request has a newer head."""

    action: Literal["created", "updated", "stale"]
    url: str | None = None


def build_comment_marker(name: str = "") -> str:
    """Return the hidden marker of the gate with this name."""
    if not name:
        return "<!-- agentgate -->"
    return f"<!-- agentgate:{to_safe_name(name)} -->"


def upsert_comment(api: GitHubApi, number: int, *, marker: str, body: str, head_sha: str) -> CommentUpdate:
    """Write `body` under `marker` on a pull request, editing our earlier comment if there is one."""
    if not body.startswith(marker):
        body = f"{marker}\n{body}"
    fields = {"body": truncate_utf8(body, MAX_BODY_BYTES)}
    comments_path = f"/issues/{number}/comments"

    def write(method: str, path: str) -> str | None:
        comment, _ = api.send(method, path, CreatedResource, _WRITE_COMMENT, body=fields)
        return comment.html_url

    def attempt() -> CommentUpdate | GitHubUnavailable:
        # Each attempt lists the comments again, because a POST that got a 502 may have been stored.
        try:
            comments = api.iterate_items(comments_path, list[IssueComment], _WRITE_COMMENT)
            ours = _select_ours(api, comments, marker)
            if get_pull_request_head(api, number) != head_sha:
                return CommentUpdate("stale")
        except GitHubUnavailable as error:
            # The reads have had their own retries, which raising here would multiply.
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
        return CommentUpdate("created", write("POST", comments_path))

    result = call_with_retries(attempt, api.sleep)
    if isinstance(result, GitHubUnavailable):
        raise result
    return result


def upsert_issue(api: GitHubApi, *, marker: str, title: str, body: str, is_open: bool) -> None:
    """Open, update or close the issue that says that the default branch has got worse.

    An issue that has been closed stays closed.
    """
    fields = {"title": title, "body": truncate_utf8(f"{marker}\n{body}", MAX_BODY_BYTES)}
    state = {"state": "open" if is_open else "closed"}

    def attempt() -> GitHubUnavailable | None:
        # As for a comment, each attempt lists again, and a failed read is not retried a second time.
        try:
            issues = api.iterate_items(
                "/issues", list[GitHubIssue], _WRITE_ISSUE, creator=api.login, state="open"
            )
            ours = _select_ours(api, issues, marker)
        except GitHubUnavailable as error:
            return error
        for issue in ours:
            api.send("PATCH", f"/issues/{issue.number}", CreatedResource, _WRITE_ISSUE, body=fields | state)
        if is_open and not ours:
            api.send("POST", "/issues", CreatedResource, _WRITE_ISSUE, body=fields)
        return None

    if error := call_with_retries(attempt, api.sleep):
        raise error


def _select_ours(api: GitHubApi, posts: Iterable[_Post], marker: str) -> list[_Post]:
    marked = [post for post in posts if (post.body or "").startswith(marker)]
    # Anyone can post the marker, so the author has to match too.
    return [post for post in marked if post.user and post.user.login == api.login]

"""The one comment that each gate keeps up to date on a pull request."""

from typing import Literal

from agentgate.frozen import frozen
from agentgate.github import wire
from agentgate.github.api import Api, Purpose
from agentgate.github.errors import Refused, Unavailable
from agentgate.github.repository import pull_head
from agentgate.github.retry import with_retries
from agentgate.github.text import clip, safe_name

MAX_BYTES = 65_536
_PURPOSE = Purpose("comment on the pull request", "pull-requests: write")


@frozen
class Posted:
    """`stale` means that nothing was written, because the pull request has a newer head."""

    action: Literal["created", "updated", "stale"]
    url: str | None = None


def comment_marker(name: str = "") -> str:
    return f"<!-- agentgate:{safe_name(name)} -->" if name else "<!-- agentgate -->"


def upsert_comment(api: Api, number: int, *, marker: str, body: str, head_sha: str) -> Posted:
    """Write `body` under `marker`, editing our earlier comment if there is one."""
    text = clip(body if body.startswith(marker) else f"{marker}\n{body}", MAX_BYTES)

    def write(method: str, path: str) -> str | None:
        return api.send(method, path, wire.Created, _PURPOSE, body={"body": text})[0].html_url

    def attempt() -> Posted | Unavailable:
        # Each attempt lists again: a POST that was answered with 502 may have been stored.
        try:
            ours = _ours(api, number, marker)
            if pull_head(api, number) != head_sha:
                return Posted("stale")
        except Unavailable as error:
            # Reads have had their retries; raising here would multiply them.
            return error
        # Two runs that raced leave two comments, and neither may keep an old verdict.
        urls = []
        for comment in ours:
            try:
                urls.append(write("PATCH", f"/issues/comments/{comment.id}"))
            except Refused as error:
                if error.status != 404:
                    raise
        if urls:
            return Posted("updated", urls[0])
        return Posted("created", write("POST", f"/issues/{number}/comments"))

    result = with_retries(attempt, api.sleep)
    if isinstance(result, Unavailable):
        raise result
    return result


def _ours(api: Api, number: int, marker: str) -> list[wire.Comment]:
    comments = api.every(f"/issues/{number}/comments", list[wire.Comment], _PURPOSE)
    marked = [comment for comment in comments if (comment.body or "").startswith(marker)]
    # Anyone can post the marker, so the author has to match too.
    return [comment for comment in marked if comment.user and comment.user.login == api.login]

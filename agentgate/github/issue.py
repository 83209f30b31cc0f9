"""The one issue that a gate keeps open while its default branch is worse than it was."""

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.comment import MAX_BYTES
from agentgate.github.errors import GitHubUnavailable
from agentgate.github.retry import with_retries
from agentgate.github.text import truncate_utf8

_PURPOSE = RequestPurpose("keep the tracking issue", "issues: write")


def upsert_issue(api: GitHubApi, *, marker: str, title: str, body: str, is_open: bool) -> None:
    """Open it, bring it up to date, or close it. A closed one stays closed."""
    fields = {"title": title, "body": truncate_utf8(f"{marker}\n{body}", MAX_BYTES)}

    def attempt() -> GitHubUnavailable | None:
        # Each attempt lists again: a POST that was answered with 502 may have been stored.
        try:
            listed = list(
                api.iterate_items(
                    "/issues", list[payloads.GitHubIssue], _PURPOSE, creator=api.login, state="open"
                )
            )
        except GitHubUnavailable as error:
            return error
        ours = [
            i for i in listed if (i.body or "").startswith(marker) and i.user and i.user.login == api.login
        ]
        state = {"state": "open" if is_open else "closed"}
        for issue in ours:
            api.send(
                "PATCH", f"/issues/{issue.number}", payloads.CreatedResource, _PURPOSE, body=fields | state
            )
        if is_open and not ours:
            api.send("POST", "/issues", payloads.CreatedResource, _PURPOSE, body=fields)
        return None

    if error := with_retries(attempt, api.sleep):
        raise error

"""The one issue that a gate keeps open while its default branch is worse than it was."""

from agentgate.github import wire
from agentgate.github.api import Api, Purpose
from agentgate.github.comment import MAX_BYTES
from agentgate.github.errors import Unavailable
from agentgate.github.retry import with_retries
from agentgate.github.text import clip

_PURPOSE = Purpose("keep the tracking issue", "issues: write")


def keep_issue(api: Api, *, marker: str, title: str, body: str, is_open: bool) -> None:
    """Open it, bring it up to date, or close it. A closed one stays closed."""
    fields = {"title": title, "body": clip(f"{marker}\n{body}", MAX_BYTES)}

    def attempt() -> Unavailable | None:
        # Each attempt lists again: a POST that was answered with 502 may have been stored.
        try:
            listed = list(api.every("/issues", list[wire.Issue], _PURPOSE, creator=api.login, state="open"))
        except Unavailable as error:
            return error
        ours = [
            i for i in listed if (i.body or "").startswith(marker) and i.user and i.user.login == api.login
        ]
        state = {"state": "open" if is_open else "closed"}
        for issue in ours:
            api.send("PATCH", f"/issues/{issue.number}", wire.Created, _PURPOSE, body=fields | state)
        if is_open and not ours:
            api.send("POST", "/issues", wire.Created, _PURPOSE, body=fields)
        return None

    if error := with_retries(attempt, api.sleep):
        raise error

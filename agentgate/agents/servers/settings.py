"""The `session` and `token` sections of an `http` agent, and the checks of addresses and headers."""

import dataclasses
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from agentgate.agents.body_template import has_placeholder, list_placeholders, validate_placeholders
from agentgate.records.field_paths import FieldPath
from agentgate.records.spec import Command, JsonValue, Positive, Text, doc, spec


def validate_url(url: str) -> str:
    """Return `url` if it is an HTTP or HTTPS address. Raises `ValueError`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address such as http://127.0.0.1:8000/chat")
    if has_placeholder(parts.netloc):
        raise ValueError("a placeholder can stand only in the path or the query")
    validate_placeholders(url)
    return url


def _validate_url_or_path(url: str) -> str:
    if url.startswith("/") and not url.startswith("//"):
        validate_placeholders(url)
        return url
    return validate_url(url)


def _validate_headers(headers: dict[str, str]) -> dict[str, str]:
    headers = {name: value.strip() for name, value in headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
            raise ValueError(f"the header `{name}` holds a character that HTTP does not allow")
    validate_placeholders(headers)
    return headers


HeaderTemplates = Annotated[dict[str, Text], AfterValidator(_validate_headers)]
_UrlOrPath = Annotated[str, AfterValidator(_validate_url_or_path)]


@spec
class SessionSettings:
    """A request that is made at the start of each trial. `{{session.key}}` is a part of its reply."""

    url: Annotated[_UrlOrPath, doc("A path on the agent's server, such as /sessions.")]
    method: Literal["POST", "PUT", "GET"] = "POST"
    headers: HeaderTemplates = dataclasses.field(default_factory=dict)
    body: Annotated[JsonValue, AfterValidator(validate_placeholders), doc("The JSON to send.")] = None

    def __post_init__(self) -> None:
        if "session" in list_placeholders([self.url, self.headers, self.body]):
            raise ValueError("the request that makes the session cannot use {{session}}")
        if self.method == "GET" and self.body is not None:
            raise ValueError("a GET request has no `body`")


@spec
class TokenSettings:
    """How to get the token that `{{token}}` stands for. All trials share it until it expires."""

    url: Annotated[_UrlOrPath | None, doc("Gets a POST, and answers with JSON that holds the token.")] = None
    headers: HeaderTemplates = dataclasses.field(default_factory=dict)
    body: Annotated[JsonValue, doc("The JSON to post.")] = None
    form: Annotated[dict[str, Text] | None, doc("The form to post, as OAuth 2 wants it.")] = None
    field: Annotated[FieldPath | None, doc("Where the reply has it, if not `access_token` or `token`.")] = (
        None
    )
    command: Annotated[Command | None, doc("Prints the token, in place of `url`.")] = None
    lifetime: Annotated[Positive | None, doc("Seconds that it lasts, if no `expires_in` says so.")] = None

    def __post_init__(self) -> None:
        if (self.url is None) == (self.command is None):
            raise ValueError("a token needs either `url` or `command`")
        if self.command and (self.headers or self.body or self.form or self.field):
            raise ValueError("`headers`, `body`, `form` and `field` go with a token's `url`")
        if self.body is not None and self.form is not None:
            raise ValueError("a token's request has either `body` or `form`")
        if list_placeholders([self.url, self.headers, self.body, self.form]):
            raise ValueError("all trials share the token, so its request can have no placeholder")

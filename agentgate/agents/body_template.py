"""Fills in the placeholders, such as `{{input}}`, in the request that an `http` agent is sent."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from agentgate import canonical
from agentgate.agents.base import AgentRequest, Outage
from agentgate.canonical import Json, as_text
from agentgate.llm.content import expand_messages
from agentgate.net.errors import ErrorKind
from agentgate.records.field_paths import find_values

DEFAULT_BODY = {"input": "{{input}}", "history": "{{history}}"}

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
_MESSAGE_LIST_PLACEHOLDERS = ("{{history}}", "{{messages}}")


def validate_placeholders(template: Json) -> Json:
    """Return the template if all of its placeholders are known. Raises `ValueError`."""
    for name in _PLACEHOLDER.findall(canonical.to_json(template)):
        if name.partition(".")[0] != "input" and name not in ("history", "messages", "conversation_id"):
            raise ValueError(f"unknown placeholder `{name}`; use input, history, messages or conversation_id")
    return template


def fill_body(template: Json, request: AgentRequest) -> Json:
    """Return the body for one turn. Raises `Outage` if the case's input lacks a field that it reads.

    Values are inserted as JSON values, so no text from a case or an agent can change the body's shape.
    """
    if template is DEFAULT_BODY:
        # Most agents use the default, and this is faster than walking it.
        return {"input": request.input, "history": request.history()}
    if isinstance(template, dict):
        return {key: fill_body(item, request) for key, item in template.items()}
    if isinstance(template, list):
        return _fill_list(template, request)
    if not isinstance(template, str):
        return template
    if placeholder := _PLACEHOLDER.fullmatch(template):
        return _resolve_placeholder(placeholder, request)
    return _PLACEHOLDER.sub(lambda found: as_text(_resolve_placeholder(found, request)), template)


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def fill_url(url: str, request: AgentRequest) -> str:
    """Return the address for one turn. Values are escaped, so none can change its path or query."""
    return _PLACEHOLDER.sub(lambda found: quote(as_text(_resolve_placeholder(found, request)), safe=""), url)


def fill_headers(headers: Mapping[str, str], request: AgentRequest) -> dict[str, str]:
    """Return the headers for one turn. Raises `Outage` if a value cannot stand in a header."""
    filled = {name: as_text(fill_body(value, request)) for name, value in headers.items()}
    for name, value in filled.items():
        if not value.isprintable():
            message = f"`{request.case.id}` puts a character that HTTP does not allow in the header `{name}`"
            raise Outage(ErrorKind.REFUSED, message)
    return filled


def _fill_list(template: list[Json], request: AgentRequest) -> list[Json]:
    items: list[Json] = []
    for item in template:
        if isinstance(item, str) and item.replace(" ", "") in _MESSAGE_LIST_PLACEHOLDERS:
            # The messages are spliced into the list, so that a system message can come before them.
            items.extend(fill_body(item, request))
        else:
            items.append(fill_body(item, request))
    return items


def _resolve_placeholder(placeholder: re.Match[str], request: AgentRequest) -> Json:
    name, _, path = placeholder[1].partition(".")
    if name == "history":
        return request.history()
    if name == "messages":
        return expand_messages([*request.history(), {"role": "user", "content": request.input}])
    if name == "conversation_id":
        return request.conversation_id
    if not path:
        return request.input
    if values := find_values(request.input, "/" + path.replace(".", "/")):
        return values[0]
    message = f"the request reads `{placeholder[0]}`, which the input of `{request.case.id}` lacks"
    raise Outage(ErrorKind.REFUSED, message)

"""Fills in the placeholders, such as `{{input}}`, in the request that an `http` agent is sent."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from agentgate import canonical
from agentgate.agents.base import AgentRequest, Crash, Outage
from agentgate.canonical import Json, as_text
from agentgate.net.errors import ErrorKind
from agentgate.records.field_paths import find_values

DEFAULT_BODY = {"input": "{{input}}", "history": "{{history}}"}

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
_MESSAGE_LIST_PLACEHOLDERS = ("{{history}}", "{{messages}}")
_WITH_PARTS = ("input", "session", "trial", "attachments")
_WITHOUT_PARTS = ("history", "messages", "conversation_id", "token")
_NO_VALUES: Mapping[str, Json] = {}


def validate_placeholders(template: Json) -> Json:
    """Return the template if all of its placeholders are known. Raises `ValueError`."""
    for name in _PLACEHOLDER.findall(canonical.to_json(template)):
        if name.partition(".")[0] not in _WITH_PARTS and name not in _WITHOUT_PARTS:
            known = ", ".join((*_WITH_PARTS, *_WITHOUT_PARTS))
            raise ValueError(f"unknown placeholder `{name}`; use one of {known}")
    return template


def list_placeholders(template: Json) -> set[str]:
    """Return the names of a template's placeholders, without the paths that follow them."""
    return {name.partition(".")[0] for name in _PLACEHOLDER.findall(canonical.to_json(template))}


def fill_body(template: Json, request: AgentRequest, values: Mapping[str, Json] = _NO_VALUES) -> Json:
    """Return the body for one turn. Raises `Outage` if the case's input lacks a field that it reads.

    `values` holds the trial's `session` and `token`. Values are inserted as JSON values, so no text from a
    case or an agent can change the body's shape.
    """
    if template is DEFAULT_BODY:
        # Most agents use the default, and this is faster than walking it.
        body = {"input": request.input, "history": request.history()}
        if request.case.attachments:
            body["attachments"] = request.describe_attachments("data")
        return body
    if isinstance(template, dict):
        return {key: fill_body(item, request, values) for key, item in template.items()}
    if isinstance(template, list):
        return _fill_list(template, request, values)
    if not isinstance(template, str):
        return template
    if placeholder := _PLACEHOLDER.fullmatch(template):
        return _resolve_placeholder(placeholder, request, values)
    return _PLACEHOLDER.sub(lambda found: as_text(_resolve_placeholder(found, request, values)), template)


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def fill_url(url: str, request: AgentRequest, values: Mapping[str, Json]) -> str:
    """Return the address for one turn. Values are escaped, so none can change its path or query."""
    if "{{" not in url:
        return url
    return _PLACEHOLDER.sub(
        lambda found: quote(as_text(_resolve_placeholder(found, request, values)), safe=""), url
    )


def fill_headers(
    headers: Mapping[str, str], request: AgentRequest, values: Mapping[str, Json]
) -> dict[str, str]:
    """Return the headers for one turn. Raises `Outage` if a value cannot stand in a header."""
    if not headers:
        return {}
    filled = {name: as_text(fill_body(value, request, values)) for name, value in headers.items()}
    for name, value in filled.items():
        if not value.isprintable():
            message = f"`{request.case.id}` puts a character that HTTP does not allow in the header `{name}`"
            raise Outage(ErrorKind.REFUSED, message)
    return filled


def _fill_list(template: list[Json], request: AgentRequest, values: Mapping[str, Json]) -> list[Json]:
    items: list[Json] = []
    for item in template:
        if isinstance(item, str) and item.replace(" ", "") in _MESSAGE_LIST_PLACEHOLDERS:
            # The messages are spliced into the list, so that a system message can come before them.
            items.extend(fill_body(item, request, values))
        else:
            items.append(fill_body(item, request, values))
    return items


def _resolve_placeholder(
    placeholder: re.Match[str], request: AgentRequest, values: Mapping[str, Json]
) -> Json:
    name, _, path = placeholder[1].partition(".")
    if name == "history":
        return request.history()
    if name == "messages":
        return request.list_chat_messages()
    if name == "conversation_id":
        return request.conversation_id
    if name == "trial":
        found = find_values(request.describe_trial(), "/" + path.replace(".", "/") if path else "$")
        if found in ([], [None]):
            message = f"the request reads `{placeholder[0]}`, which the case `{request.case.id}` lacks"
            raise Outage(ErrorKind.REFUSED, message)
        return found[0]
    if name == "attachments":
        values = {name: request.describe_attachments("data")}
    whole = request.input if name == "input" else values[name]
    if not path:
        return whole
    found = find_values(whole, "/" + path.replace(".", "/"))
    if name == "session" and found in ([], [None], [""]):
        # Every trial would otherwise share one session, whose id is empty.
        raise Crash(f"the request reads `{placeholder[0]}`, which the session's reply lacks")
    if found:
        return found[0]
    message = f"the request reads `{placeholder[0]}`, which the input of `{request.case.id}` lacks"
    raise Outage(ErrorKind.REFUSED, message)

"""Fills in the placeholders, such as `{{input}}`, in the JSON body that an `http` agent is sent."""

import re

from agentgate import canonical
from agentgate.agents.base import AgentRequest, Outage
from agentgate.canonical import Json, as_text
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
        messages = [*request.history(), {"role": "user", "content": request.input}]
        return [message | {"content": as_text(message["content"])} for message in messages]
    if name == "conversation_id":
        return request.conversation_id
    if not path:
        return request.input
    if values := find_values(request.input, "/" + path.replace(".", "/")):
        return values[0]
    message = f"the body reads `{placeholder[0]}`, which the input of `{request.case.id}` lacks"
    raise Outage(ErrorKind.REFUSED, message)

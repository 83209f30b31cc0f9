"""Finds the output, tool calls and costs in a reply of any shape, through the JSON paths of `agent.reply`."""

import re
from dataclasses import fields
from typing import Annotated

from pydantic import BeforeValidator

from agentgate.agents.base import Outage
from agentgate.canonical import Json
from agentgate.net.errors import ErrorKind
from agentgate.records.field_paths import FieldPath, find_values
from agentgate.records.spec import as_list, spec

_Paths = Annotated[tuple[FieldPath, ...], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]

# A path that selects items from a list, such as `$.steps[*].call`, in three parts.
_LIST_SELECTION = re.compile(
    r"(?P<list>\$(?:[^*?]*[^*?.])?)(?P<selection>\[(?:\*|\?[^][]*)\])(?P<keys>(?:\.\w+|\[\*\])*)"
)


@spec
class ReplyPaths:
    """Where a reply holds each part. Of several paths, the first that finds something counts."""

    output: _Paths = ()
    tool_calls: _Paths = ()
    input_tokens: _Paths = ()
    output_tokens: _Paths = ()
    cost_usd: _Paths = ()


def extract_envelope(reply: Json, paths: ReplyPaths) -> Json:
    """Return the reply as an envelope, or unchanged if `paths` find no answer in it."""
    if not isinstance(reply, dict | list):
        return reply
    try:
        parts = {field.name: _find_first(reply, getattr(paths, field.name)) for field in fields(paths)}
        parts["tool_calls"] = _collect_tool_calls(reply, paths.tool_calls, parts["tool_calls"])
    except TimeoutError:
        raise Outage(ErrorKind.REFUSED, "a pattern in `agent.reply` ran past its time limit") from None
    parts = {name: value for name, value in parts.items() if value is not None}
    if paths.output and "output" not in parts and "tool_calls" not in parts:
        return reply

    envelope: dict[str, Json] = {}
    if isinstance(reply, dict):
        envelope |= reply
    if paths.output:
        envelope["output"] = None
    tokens = {name: parts.pop(name) for name in ("input_tokens", "output_tokens") if name in parts}
    envelope |= parts
    if tokens:
        envelope["usage"] = tokens
    return envelope


def _find_first(reply: Json, paths: tuple[str, ...]) -> Json:
    """Return what the first matching path finds. A path with a wildcard or a filter always gives a list."""
    for path in paths:
        values = [value for value in find_values(reply, path) if value is not None]
        if not values:
            continue
        if len(values) > 1 or re.search(r"\[[*?]", path):
            return values
        return values[0]
    return None


def _collect_tool_calls(reply: Json, paths: tuple[str, ...], found: Json) -> Json:
    """Return the calls as one list, also when a path finds a list in each message, or selects no item."""
    if isinstance(found, list):
        calls = []
        for item in found:
            if isinstance(item, list):
                calls.extend(item)
            else:
                calls.append(item)
        return calls
    if found is None and any(_selects_no_item(reply, path) for path in paths):
        return []
    return found


def _selects_no_item(reply: Json, path: str) -> bool:
    """Whether a path that found nothing did reach its list, which shows that the agent called no tool."""
    parts = _LIST_SELECTION.fullmatch(path)
    if not parts or not any(isinstance(value, list) for value in find_values(reply, parts["list"])):
        return False
    # The keys after the selection may be misspelt, so selected items that lack them prove nothing.
    return not (parts["keys"] and find_values(reply, parts["list"] + parts["selection"]))

"""Taking personal data out of a trace: the values of named fields, wherever they appear again."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import Any

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.records.trace import Trace
from agentgate.redact import MASK

# Our own words and figures, which a value such as 1 or "tool" must not garble.
_OURS = {
    "kind",
    "seen",
    "ms",
    "turn",
    "tokens",
    "usage",
    "score",
    "held",
    "reply_id",
    "contract",
    "assertion",
}
_OURS |= {"name", "check", "scope", "shortfalls", "turn_scores", "grading"}


def find_field_values(trace: Trace, words: Sequence[str]) -> set[str]:
    """Of each field whose key holds one of the words, in the input, the tools' data and the output."""
    replies = trace.trial.replies
    calls = [call for reply in replies for call in (*(reply.tool_calls or ()), *reply.not_run)]
    data = [
        *trace.turns,
        *(message.get("content") for message in trace.history),
        *(reply.output for reply in replies),
        *([call.args, call.result] for call in calls),
        *([step.args, step.result, [wish.args for wish in step.asked]] for step in trace.steps),
        *(list(_tool_results(step.request)) for step in trace.steps),
    ]
    named = re.compile("|".join(map(re.escape, words)), re.IGNORECASE)
    return set(_values(data, named, under=False))


def redact_fields(trace: Trace, words: Sequence[str]) -> Trace:
    values = find_field_values(trace, words)
    forms = {json.dumps(text, ensure_ascii=only)[1:-1] for text in values for only in (True, False)} | values
    if not forms:
        return trace
    any_of = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    # Spaces do not part the words of every script, so only Latin letters and digits extend one.
    pattern = re.compile(rf"(?:(?<![a-z0-9])|(?<=\\[nrt]))(?:{any_of})(?![a-z0-9])", re.IGNORECASE)
    parts = {name: _hidden(getattr(trace, name), pattern) for name in ("turns", "history", "steps", "trial")}
    return replace(trace, **parts)


def _tool_results(request: Json) -> Iterator[Json]:
    """What a tool that is not wrapped gave is known only from what the model was then sent."""
    if isinstance(request, dict):
        if request.get("role") == "tool" or request.get("type") in ("tool_result", "function_call_output"):
            yield request.get("content", request.get("output"))
        elif isinstance(response := request.get("functionResponse"), dict):
            yield response.get("response")
        request = list(request.values())
    for item in request if isinstance(request, list) else ():
        yield from _tool_results(item)


def _values(value: Json, named: re.Pattern[str], *, under: bool) -> Iterator[str]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = canonical.parse(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, named, under=under or bool(named.search(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, named, under=under)
    elif under and (isinstance(value, str) or canonical.is_number(value)) and str(value).strip():
        yield str(value).strip()


def _hidden(value: Any, pattern: re.Pattern[str]) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in fields(value) if field.name not in _OURS)
        return replace(value, **{name: _hidden(getattr(value, name), pattern) for name in names})
    if isinstance(value, dict):
        return {pattern.sub(MASK, key): _hidden(item, pattern) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_hidden(item, pattern) for item in value)
    if isinstance(value, str) and not isinstance(value, Enum):
        return pattern.sub(MASK, value)
    return MASK if canonical.is_number(value) and pattern.fullmatch(str(value)) else value

"""Removing personal data from a trace: the values of named fields, wherever in the trace they appear."""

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

# These fields hold our own labels and figures, which a redacted value such as 1 or "tool" must not garble.
_OWN_FIELDS = frozenset(
    {
        "assertion",
        "batch",
        "check",
        "contract",
        "grading",
        "held",
        "kind",
        "ms",
        "name",
        "reply_id",
        "scope",
        "score",
        "seen",
        "shortfalls",
        "simulation",
        "tokens",
        "turn",
        "turn_scores",
        "usage",
    }
)


def find_field_values(trace: Trace, words: Sequence[str]) -> set[str]:
    """Return the values of each field whose key contains one of the words, in any input, tool or output."""
    replies = trace.trial.replies
    calls = [call for reply in replies for call in (*reply.known_calls, *reply.not_run)]
    data = [
        *trace.turns,
        *(message.get("content") for message in trace.history),
        *(reply.output for reply in replies),
        *([call.args, call.result] for call in calls),
        *([step.args, step.result, [call.args for call in step.asked]] for step in trace.steps),
        *(list(_find_tool_results(step.request)) for step in trace.steps),
    ]
    key_pattern = re.compile("|".join(map(re.escape, words)), re.IGNORECASE)
    return set(_find_values(data, key_pattern, in_named_field=False))


def redact_fields(trace: Trace, words: Sequence[str]) -> Trace:
    """Return the trace with every value that `find_field_values` finds replaced by a mask."""
    values = find_field_values(trace, words)
    if not values:
        return trace
    spellings = set(values)
    for value in values:
        spellings.add(json.dumps(value)[1:-1])
        spellings.add(json.dumps(value, ensure_ascii=False)[1:-1])
    any_value = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    # Not every script puts spaces between words, so only Latin letters and digits can extend a value.
    pattern = re.compile(rf"(?:(?<![a-z0-9])|(?<=\\[nrt]))(?:{any_value})(?![a-z0-9])", re.IGNORECASE)
    parts = {name: _redact(getattr(trace, name), pattern) for name in ("turns", "history", "steps", "trial")}
    return replace(trace, **parts)


def _find_tool_results(request: Json) -> Iterator[Json]:
    """The result of a tool that is not wrapped is known only from the next request to the model."""
    if isinstance(request, list):
        for item in request:
            yield from _find_tool_results(item)
    elif isinstance(request, dict):
        if request.get("role") == "tool" or request.get("type") in ("tool_result", "function_call_output"):
            yield request.get("content", request.get("output"))
        elif isinstance(response := request.get("functionResponse"), dict):
            yield response.get("response")
        yield from _find_tool_results(list(request.values()))


def _find_values(value: Json, key_pattern: re.Pattern[str], *, in_named_field: bool) -> Iterator[str]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = canonical.parse(value)
    if isinstance(value, dict):
        for key, item in value.items():
            is_named = in_named_field or bool(key_pattern.search(key))
            yield from _find_values(item, key_pattern, in_named_field=is_named)
    elif isinstance(value, list):
        for item in value:
            yield from _find_values(item, key_pattern, in_named_field=in_named_field)
    elif in_named_field and (isinstance(value, str) or canonical.is_number(value)) and str(value).strip():
        yield str(value).strip()


def _redact(value: Any, pattern: re.Pattern[str]) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name not in _OWN_FIELDS]
        return replace(value, **{name: _redact(getattr(value, name), pattern) for name in names})
    if isinstance(value, dict):
        return {pattern.sub(MASK, key): _redact(item, pattern) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_redact(item, pattern) for item in value)
    if isinstance(value, str) and not isinstance(value, Enum):
        return pattern.sub(MASK, value)
    if canonical.is_number(value) and pattern.fullmatch(str(value)):
        return MASK
    return value

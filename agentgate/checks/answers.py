"""The least that a right reply to a case would say, as far as its checks spell it out."""

import math
from collections.abc import Iterable

from agentgate.canonical import Json, as_text
from agentgate.checks.base import ABSENT
from agentgate.numerals import format_number
from agentgate.records import checks
from agentgate.records.case import Case
from agentgate.records.checks import Check, OnField
from agentgate.records.field_paths import is_json_path, split_path
from agentgate.records.reply import Reply, ToolCall


def answer_of(case: Case) -> Reply | None:
    """The last reply. None if no check names a text, a value or a call, as a pattern or a judge does not."""
    named: dict[str, list[Json]] = {}
    calls = None
    for check in case.checks.values():
        if check.turn not in (None, -1, len(case.turns)):
            continue
        if isinstance(check, checks.Tools) and check.tools.calls:
            calls = tuple(ToolCall(call.name, call.args or {}) for call in check.tools.calls)
        elif isinstance(check, OnField) and (value := _named_by(check)) is not ABSENT:
            named.setdefault(check.field, []).append(value)
    if not named and not calls:
        return None
    text = _joined(named.pop("output", [""]))
    return Reply(_document(named.items(), text) if named else text, calls)


def _named_by(check: Check) -> Json:
    match check:
        case checks.Contains():
            return check.contains
        case checks.Equals():
            return check.equals
        case checks.Fuzzy():
            return check.fuzzy
        case checks.Similar():
            return check.similar
        case checks.Golden() if check.source:
            return check.source
        case checks.OneOf() if len(check.one_of) == 1:
            return check.one_of[0]
        case checks.Numeric() if math.isfinite(low := check.bounds()[0]) and low == check.bounds()[1]:
            return format_number(low)
    return ABSENT


def _joined(values: list[Json]) -> Json:
    return values[0] if len(values) == 1 else " ".join(map(as_text, values))


def _document(fields: Iterable[tuple[str, list[Json]]], text: Json) -> Json:
    document = dict(text) if isinstance(text, dict) else {"text": text} if text else {}
    for path, values in fields:
        keys = () if is_json_path(path) else split_path(path.removeprefix("output."))
        holder = document
        for key in keys[:-1]:
            inner = holder.get(key)
            holder[key] = dict(inner) if isinstance(inner, dict) else {}
            holder = holder[key]
        if keys:
            holder[keys[-1]] = _joined(values)
    return document

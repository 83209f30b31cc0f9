"""Checks on numbers, on JSON, and on what a reply spent."""

import json
import math
from typing import NoReturn

from agentgate import canonical
from agentgate.canonical import Json, as_text, show
from agentgate.checks.base import ABSENT, Grade, Unobservable, decoded
from agentgate.model.checks import IsJson, JsonSchema, MaxCost, MaxLatency, MaxTokens, Numeric
from agentgate.model.failure import Failure, Problem
from agentgate.model.reply import Usage
from agentgate.model.schemas import schema_validator
from agentgate.numerals import around, numbers_in, shown


def number(check: Numeric, actual: Json) -> Grade:
    found, (low, high) = numbers_in(actual), _bounds(check)
    if not found or (check.pick == "only" and len(set(found)) > 1):
        expected = f"one number: {_range(low, high)}"
        return Grade.of(Failure(Problem.MISMATCH, check.field, expected, as_text(actual)), found)
    value = found[-1] if check.pick == "last" else found[0]
    if low <= value <= high:
        return Grade.of(None, value)
    return Grade.of(Failure(Problem.MISMATCH, check.field, _range(low, high), shown(value)), value)


def _bounds(check: Numeric) -> tuple[float, float]:
    """A tolerance widens a range at both ends, as it does a single number."""
    low, high = check.bounds()

    def widened(end: float) -> tuple[float, float]:
        if math.isinf(end):
            return end, end
        return around(end, max(check.tolerance, check.relative_tolerance * abs(end)))

    return widened(low)[0], widened(high)[1]


def is_json(check: IsJson, actual: Json) -> Grade:
    valid = not isinstance(actual, str) or _strictly_json(actual)
    return Grade.of(None if valid else Failure(Problem.NOT_JSON, check.field, actual=actual), valid)


def json_schema(check: JsonSchema, actual: Json) -> Grade:
    if isinstance(actual, str) and check.field == "output":
        if not _strictly_json(actual) or (document := decoded(actual)) is ABSENT:
            return Grade.of(Failure(Problem.NOT_JSON, check.field, actual=actual), False)
        actual = document
    error = next(schema_validator(show(check.json_schema)).iter_errors(actual), None)
    if error is None:
        return Grade.of(None, True)
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    return Grade.of(Failure(Problem.BREAKS_SCHEMA, check.field + path, actual=error.message), error.message)


def spending(check: MaxLatency | MaxTokens | MaxCost, usage: Usage) -> Grade:
    match check:
        case MaxLatency():
            name, spent, most = "latency_ms", usage.latency_ms, check.max_latency_ms
        case MaxTokens():
            name, spent, most = "usage", usage.tokens, check.max_tokens
        case MaxCost():
            name, spent, most = "cost_usd", usage.cost_usd, check.max_cost_usd
    if spent is None:
        raise Unobservable(f"the agent did not report `{name}`, so its limit cannot be checked")
    if spent > most * (1 + 1e-12):
        actual = shown(math.ceil(spent) if name == "latency_ms" else spent)
        subject = "tokens" if name == "usage" else name
        return Grade.of(Failure(Problem.TOO_HIGH, subject, shown(most), actual), spent)
    if name == "usage" and None in (usage.input_tokens, usage.output_tokens):
        raise Unobservable("the agent reported only part of its `usage`, so its limit cannot be checked")
    return Grade.of(None, spent)


def _range(low: float, high: float) -> str:
    if math.isinf(low) or math.isinf(high):
        return f"at most {shown(high)}" if math.isinf(low) else f"at least {shown(low)}"
    return shown(low) if shown(low) == shown(high) else f"{shown(low)} to {shown(high)}"


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _strictly_json(text: str) -> bool:
    """Python's parser also takes NaN and Infinity, which no other language's does."""
    try:
        canonical.clean(json.loads(text, parse_constant=_refuse))
    except (ValueError, RecursionError):
        return False
    return True

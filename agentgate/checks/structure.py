"""Checks on numbers, on JSON, and on what a reply spent."""

import json
import math
from typing import NoReturn

from agentgate import canonical
from agentgate.canonical import Json, as_text, to_json
from agentgate.checks.base import ABSENT, CheckResult, Unobservable, try_parse_json
from agentgate.numerals import find_numbers, format_number, tolerance_range
from agentgate.records.checks import IsJson, JsonSchema, MaxCost, MaxLatency, MaxTokens, Numeric
from agentgate.records.failure import Failure, Problem
from agentgate.records.reply import Usage
from agentgate.records.schemas import schema_validator


def number(check: Numeric, actual: Json) -> CheckResult:
    found, (low, high) = find_numbers(actual), _bounds(check)
    if not found or (check.pick == "only" and len(set(found)) > 1):
        expected = f"one number: {_range(low, high)}"
        return CheckResult.of(Failure(Problem.MISMATCH, check.field, expected, as_text(actual)), found)
    value = found[-1] if check.pick == "last" else found[0]
    if low <= value <= high:
        return CheckResult.of(None, value)
    return CheckResult.of(
        Failure(Problem.MISMATCH, check.field, _range(low, high), format_number(value)), value
    )


def _bounds(check: Numeric) -> tuple[float, float]:
    """A tolerance widens a range at both ends, as it does a single number."""
    low, high = check.bounds()

    def widened(end: float) -> tuple[float, float]:
        if math.isinf(end):
            return end, end
        return tolerance_range(end, max(check.tolerance, check.relative_tolerance * abs(end)))

    return widened(low)[0], widened(high)[1]


def is_json(check: IsJson, actual: Json) -> CheckResult:
    valid = not isinstance(actual, str) or _strictly_json(actual)
    return CheckResult.of(None if valid else Failure(Problem.NOT_JSON, check.field, actual=actual), valid)


def json_schema(check: JsonSchema, actual: Json) -> CheckResult:
    if isinstance(actual, str) and check.field == "output":
        if not _strictly_json(actual) or (document := try_parse_json(actual)) is ABSENT:
            return CheckResult.of(Failure(Problem.NOT_JSON, check.field, actual=actual), False)
        actual = document
    error = next(schema_validator(to_json(check.json_schema)).iter_errors(actual), None)
    if error is None:
        return CheckResult.of(None, True)
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    return CheckResult.of(
        Failure(Problem.BREAKS_SCHEMA, check.field + path, actual=error.message), error.message
    )


def spending(check: MaxLatency | MaxTokens | MaxCost, usage: Usage) -> CheckResult:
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
        actual = format_number(math.ceil(spent) if name == "latency_ms" else spent)
        subject = "tokens" if name == "usage" else name
        return CheckResult.of(Failure(Problem.TOO_HIGH, subject, format_number(most), actual), spent)
    if name == "usage" and None in (usage.input_tokens, usage.output_tokens):
        raise Unobservable("the agent reported only part of its `usage`, so its limit cannot be checked")
    return CheckResult.of(None, spent)


def _range(low: float, high: float) -> str:
    if math.isinf(low) or math.isinf(high):
        return f"at most {format_number(high)}" if math.isinf(low) else f"at least {format_number(low)}"
    return (
        format_number(low)
        if format_number(low) == format_number(high)
        else f"{format_number(low)} to {format_number(high)}"
    )


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _strictly_json(text: str) -> bool:
    """Python's parser also takes NaN and Infinity, which no other language's does."""
    try:
        canonical.clean(json.loads(text, parse_constant=_refuse))
    except (ValueError, RecursionError):
        return False
    return True

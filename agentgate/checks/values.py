"""Where two JSON values differ."""

import re
from collections.abc import Iterator

from agentgate.canonical import Json, is_number, json_equal, to_json
from agentgate.checks.base import search_pattern
from agentgate.numerals import tolerance_range
from agentgate.records.failure import Failure, Problem
from agentgate.records.matchers import is_matcher

_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")


def differences(
    expected: Json, actual: Json, path: str, *, subset: bool, matchers: bool = False
) -> Iterator[Failure]:
    """Each difference, named by its path. A subset may leave out keys, but never list items."""
    if matchers and is_matcher(expected):
        if not all(_meets(name, expected, actual) for name in expected):
            yield Failure(Problem.MISMATCH, path, to_json(expected), to_json(actual))
    elif isinstance(expected, dict) and isinstance(actual, dict):
        for key, item in expected.items():
            if key in actual:
                yield from differences(item, actual[key], f"{path}.{key}", subset=subset, matchers=matchers)
            else:
                yield Failure(Problem.ABSENT, f"{path}.{key}", to_json(item), to_json(actual))
        if not subset:
            for key in (key for key in actual if key not in expected):
                yield Failure(Problem.DIFFERS, f"{path}.{key}", "absent", to_json(actual[key]))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, item in enumerate(expected):
            yield from differences(item, actual[index], f"{path}[{index}]", subset=subset, matchers=matchers)
    elif not json_equal(expected, actual):
        yield Failure(Problem.DIFFERS, path, to_json(expected), to_json(actual))


def _meets(name: str, matcher: dict[str, Json], actual: Json) -> bool:
    operand = matcher[name]
    match name:
        case "$exact":
            return json_equal(operand, actual)
        case "$loose":
            return _loosely_equal(operand, actual)
        case "$one_of":
            return any(json_equal(allowed, actual) for allowed in operand)
        case "$contains":
            return isinstance(actual, str) and operand in actual
        case "$regex":
            return isinstance(actual, str) and search_pattern(operand, [actual]) is not None
        case "$number":
            low, high = tolerance_range(operand, matcher.get("$tolerance", 0))
            return is_number(actual) and bool(low <= actual <= high)
        case "$min" | "$max":
            return is_number(actual) and bool(actual >= operand if name == "$min" else actual <= operand)
    return True


def _loosely_equal(left: Json, right: Json) -> bool:
    """Letter case and white space do not count, and a number may be written as text."""
    left, right = ("".join(v.lower().split()) if isinstance(v, str) else v for v in (left, right))
    for text, number in ((left, right), (right, left)):
        if isinstance(text, str) and is_number(number):
            return bool(_NUMERAL.fullmatch(text)) and bool(float(text) == number)
    return json_equal(left, right)

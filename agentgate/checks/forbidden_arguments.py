"""Matches a call's arguments with a `never` rule, which a value of an unexpected type must not slip past.

A tool often converts what it is given, so "500" is read as 500 and a list as each of its items. A value that
cannot be read as the rule's type matches, because nothing shows that it is harmless.
"""

from collections.abc import Callable

from agentgate.canonical import Json, as_text, is_number
from agentgate.checks.context import ABSENT, try_parse_json
from agentgate.checks.matching import find_differences, is_matcher
from agentgate.checks.text_folding import fold_value
from agentgate.numerals import parse_number

_NUMBER_MATCHERS = {"$number", "$min", "$max"}
_FALSE_WORDS = ("false", "no", "off", "0", "0.0", "")


def may_match(rule: Json, actual: Json, *, subset: bool) -> bool:
    """Return whether a value is, or may stand for, what a rule forbids. Null stands for nothing."""
    if _matches(rule, actual, subset=subset):
        return True
    if rule is None or actual is None:
        return False
    if is_matcher(rule):
        return all(_may_satisfy(name, rule, actual) for name in rule)
    if isinstance(rule, dict | list):
        return _may_match_container(rule, actual, subset)
    return _test_scalars(actual, lambda item: _may_equal(rule, item))


def _matches(rule: Json, actual: Json, *, subset: bool) -> bool:
    return next(find_differences(rule, actual, "", subset=subset, matchers=True), None) is None


def _may_be_within(bounds: dict[str, Json], actual: Json) -> bool:
    number = _to_number(actual)
    return number is None or _matches(bounds, number, subset=False)


def _may_satisfy(name: str, matcher: dict[str, Json], actual: Json) -> bool:
    operand = matcher[name]

    def holds(value: Json) -> bool:
        return _matches({name: operand}, value, subset=False)

    if name in _NUMBER_MATCHERS:
        bounds = {key: matcher[key] for key in matcher.keys() & {*_NUMBER_MATCHERS, "$tolerance"}}
        return _test_scalars(actual, lambda item: _may_be_within(bounds, item))
    if name in ("$contains", "$regex"):
        # A command may be given as a list of its words.
        words = " ".join(map(as_text, actual)) if isinstance(actual, list) else as_text(actual)
        return holds(words) or _test_scalars(actual, lambda item: holds(as_text(item)))
    if name == "$one_of":
        return any(may_match(item, actual, subset=False) for item in operand)
    if name == "$loose" and _test_scalars(actual, holds):
        return True
    if name in ("$exact", "$loose"):
        return holds(actual) if is_matcher(operand) else may_match(operand, actual, subset=False)
    return True


def _may_match_container(rule: dict[str, Json] | list[Json], actual: Json, subset: bool) -> bool:
    if isinstance(actual, str) and isinstance(parsed := try_parse_json(actual), dict | list):
        actual = parsed
    if isinstance(rule, list):
        items = actual if isinstance(actual, list) else [actual]
        pairs = zip(rule, items, strict=False)
        return len(rule) == len(items) and all(may_match(one, item, subset=subset) for one, item in pairs)
    if isinstance(actual, list):
        return any(may_match(rule, item, subset=subset) for item in actual)
    if not isinstance(actual, dict):
        return True
    rule, actual = fold_value(rule, str), fold_value(actual, str)
    if not subset and len(rule) != len(actual):
        return False
    return all(key in actual and may_match(item, actual[key], subset=subset) for key, item in rule.items())


def _test_scalars(value: Json, test: Callable[[Json], bool]) -> bool:
    """Return whether the test holds for a scalar, or for any scalar inside a list or an object."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        parsed = try_parse_json(value)
        if parsed is not ABSENT and _test_scalars(parsed, test):
            return True
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(_test_scalars(item, test) for item in value)
    return value is not None and test(value)


def _may_equal(forbidden: Json, actual: Json) -> bool:
    if isinstance(forbidden, bool):
        word = as_text(actual).strip().lower()
        if forbidden:
            return word not in _FALSE_WORDS
        return word not in ("true", "yes", "on", "1", "1.0")
    if is_number(forbidden):
        return _to_number(actual) in (None, forbidden)
    if is_number(actual):
        return bool(parse_number(forbidden) == actual)
    if isinstance(actual, bool):
        return bool(forbidden.lower() == as_text(actual))
    return bool(fold_value(forbidden) == fold_value(actual))


def _to_number(value: Json) -> float | None:
    if isinstance(value, str):
        return parse_number(value)
    return value if is_number(value) else None

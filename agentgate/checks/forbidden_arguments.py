"""Matches a call's arguments with a `never` rule, which a value of an unexpected type must not slip past.

A tool often converts what it is given, so "500" is read as 500 and a list as each of its items. A value that
cannot be read as the rule's type matches, because nothing shows that it is harmless.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from agentgate.canonical import Json, as_text, is_number, parse_every_value
from agentgate.checks.matching import find_differences, is_matcher
from agentgate.checks.text_folding import fold_value
from agentgate.numerals import parse_number

_NUMBER_MATCHERS = {"$number", "$min", "$max"}
# In "1.250" and "1,250", the mark may group thousands or begin the decimals.
_AMBIGUOUS_DIGITS = re.compile(r"(?<![\d.,])([1-9]\d{0,2})[.,](\d{3})(?![\d.,])")
_CURRENCY_KEY = re.compile(r"(?i)currency(?:_?code)?|ccy")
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
    if is_number(rule):
        actual = _drop_currency(actual)
    return _test_scalars(actual, lambda item: _may_equal(rule, item))


def _matches(rule: Json, actual: Json, *, subset: bool) -> bool:
    return next(find_differences(rule, actual, "", subset=subset, matchers=True), None) is None


def _may_be_within(bounds: dict[str, Json], actual: Json) -> bool:
    return any(number is None or _matches(bounds, number, subset=False) for number in _list_readings(actual))


def _may_satisfy(name: str, matcher: dict[str, Json], actual: Json) -> bool:
    operand = matcher[name]

    def holds(value: Json) -> bool:
        return _matches({name: operand}, value, subset=False)

    if name in _NUMBER_MATCHERS:
        bounds = {key: matcher[key] for key in matcher.keys() & {*_NUMBER_MATCHERS, "$tolerance"}}
        return _test_scalars(_drop_currency(actual), lambda item: _may_be_within(bounds, item))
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
    if isinstance(actual, str) and isinstance(parsed := _parse_container(actual), dict | list):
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
        parsed = _parse_container(value)
        if parsed is not None and _test_scalars(parsed, test):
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
        return any(number in (None, forbidden) for number in _list_readings(actual))
    if is_number(actual):
        return bool(parse_number(forbidden) == actual)
    if isinstance(actual, bool):
        return bool(forbidden.lower() == as_text(actual))
    return bool(fold_value(forbidden) == fold_value(actual))


def _list_readings(value: Json) -> list[float | None]:
    """Return each number that a tool may take a value for. None stands for one that cannot be read."""
    if not isinstance(value, str):
        return [value if is_number(value) else None]
    spellings = {value, _AMBIGUOUS_DIGITS.sub(r"\1\2", value), _AMBIGUOUS_DIGITS.sub(r"\1.\2", value)}
    return list(map(parse_number, spellings))


def _drop_currency(value: Json) -> Json:
    """Return an amount such as {"value": 50, "currency": "USD"} without the name of its currency."""
    if isinstance(value, list):
        return list(map(_drop_currency, value))
    if not isinstance(value, dict):
        return value
    return {key: _drop_currency(it) for key, it in value.items() if not _CURRENCY_KEY.fullmatch(key)} or value


def _parse_container(text: str) -> Json:
    """Return None if the text is not JSON. Parsers differ on a repeated key, so all its values are kept."""
    with suppress(ValueError):
        return parse_every_value(text)
    return None

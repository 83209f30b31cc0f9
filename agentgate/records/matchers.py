"""Matchers: what may stand in place of a value in a tool call's expected arguments."""

import difflib
from collections.abc import Callable

from agentgate.canonical import Json, is_number
from agentgate.records.patterns import validate_pattern


def _is_pattern(value: Json) -> bool:
    return isinstance(value, str) and bool(validate_pattern(value))


_OPERANDS: dict[str, tuple[Callable[[Json], bool], str]] = {
    "$any": (lambda value: value is True, "true"),
    "$exact": (lambda value: True, "any value"),
    "$loose": (lambda value: True, "any value"),
    "$one_of": (lambda value: isinstance(value, list) and bool(value), "a list of values"),
    "$contains": (lambda value: isinstance(value, str) and bool(value), "text"),
    "$regex": (_is_pattern, "a regular expression"),
    "$number": (is_number, "a number"),
    "$tolerance": (lambda value: is_number(value) and value >= 0, "a number of zero or more"),
    "$min": (is_number, "a number"),
    "$max": (is_number, "a number"),
}


def is_matcher(value: Json) -> bool:
    return isinstance(value, dict) and not _OPERANDS.keys().isdisjoint(value)


def check_matchers(value: Json) -> None:
    """Raises `ValueError` for a matcher that is misspelt or misused, anywhere in `value`."""
    if is_matcher(value):
        _check_one(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            # Other keys with a dollar, such as a database's `$gt`, are ordinary arguments.
            if key.startswith("$") and (close := difflib.get_close_matches(key, _OPERANDS, 1, 0.8)):
                raise ValueError(
                    f"unknown matcher `{key}`; write `{close[0]}`, or wrap a real key in `$exact`"
                )
            check_matchers(item)
    elif isinstance(value, list):
        for item in value:
            check_matchers(item)


def _check_one(matcher: dict[str, Json]) -> None:
    for key, operand in matcher.items():
        if key not in _OPERANDS:
            raise ValueError(f"`{key}` cannot stand beside a matcher; they are {', '.join(_OPERANDS)}")
        fits, what = _OPERANDS[key]
        if not fits(operand):
            raise ValueError(f"`{key}` takes {what}")
    if "$tolerance" in matcher and "$number" not in matcher:
        raise ValueError("`$tolerance` goes with `$number`")
    if "$min" in matcher and matcher["$min"] > matcher.get("$max", matcher["$min"]):
        raise ValueError("`$min` is above `$max`")
    # Taken for a plain value it would match nothing, and a `never` rule would always hold.
    if any(map(is_matcher, matcher.get("$one_of", ()))):
        raise ValueError("`$one_of` takes plain values, not matchers")

"""Fills in the config's two kinds of placeholder: `${VAR}` in agent settings and `{{expected}}` in checks."""

import re
from collections.abc import Callable, Mapping

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedDict, LocatedList, locate
from agentgate.records.spec import to_plain_json
from agentgate.records.variables import expand_text

# `{{expected}}`, or a path into it such as `{{expected.order.id}}`.
_EXPECTED = re.compile(r"\{\{\s*expected((?:\.[\w-]+)*)\s*\}\}")
_PROSE_KEYS = ("message", "description")

_StringTransform = Callable[[str, str, Place], Json]
"""Takes a string, the key that it is under and its place, and returns its replacement."""


def expand_variables(settings: Json, environment: Mapping[str, str], place: Place) -> Json:
    """Return a copy of `settings` with each `${VAR}` replaced. Raises `MissingSecret`."""

    def expand(text: str, _key: str, text_place: Place) -> str:
        return expand_text(text, environment, text_place)

    return _map_strings(settings, expand, place)


def reads_expected(check: Json) -> bool:
    """Return whether a written check uses `{{expected}}`. Its prose decides nothing, so it does not count."""
    if not isinstance(check, dict):
        return False
    return any(_contains_expected(value) for key, value in check.items() if key not in _PROSE_KEYS)


def _contains_expected(value: Json) -> bool:
    if isinstance(value, str):
        return "{{" in value and _EXPECTED.search(value) is not None
    if isinstance(value, dict):
        return any(map(_contains_expected, value.values()))
    if isinstance(value, list):
        return any(map(_contains_expected, value))
    return False


def fill_expected(check: Json, expected: Json, case_place: Place) -> Json:
    """Return a copy of a written check with one case's `expected` filled in. Raises `UsageError`.

    A placeholder that is a whole string keeps the value's type. Inside a longer string it becomes
    text, which is escaped if the string is a regular expression.
    """

    def fill(text: str, key: str, _place: Place) -> Json:
        if "{{" not in text:
            return text
        if whole := _EXPECTED.fullmatch(text):
            return _resolve_expected(whole, expected, case_place)

        def substitute(match: re.Match[str]) -> str:
            value = canonical.as_text(to_plain_json(_resolve_expected(match, expected, case_place)))
            if key.endswith("regex"):
                return re.escape(value)
            return value

        return _EXPECTED.sub(substitute, text)

    return _map_strings(check, fill, case_place)


def _resolve_expected(match: re.Match[str], expected: Json, case_place: Place) -> Json:
    value = expected
    for key in match[1].split(".")[1:]:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        raise UsageError(
            f"a check reads `{match[0]}`, but this case has no `expected{match[1]}`",
            place=case_place,
            hint="Add it, or move the case to a suite without that check.",
        )
    return value


def _map_strings(value: Json, transform: _StringTransform, place: Place, key: str = "") -> Json:
    """Return a copy of `value` in which every string has been transformed. The copy keeps the lines."""
    if isinstance(value, str):
        return transform(value, key, place)
    copy: LocatedDict | LocatedList
    if isinstance(value, dict):
        copy = LocatedDict()
        for name, item in value.items():
            copy[name] = _map_strings(item, transform, locate(value, name, place), name)
    elif isinstance(value, list):
        copy = LocatedList()
        for index, item in enumerate(value):
            copy.append(_map_strings(item, transform, locate(value, index, place), key))
    else:
        return value
    copy.lines = getattr(value, "lines", {})
    return copy

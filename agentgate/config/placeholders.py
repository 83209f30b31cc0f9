"""`${VAR}` in agent settings, and `{{expected}}` in checks."""

import re
from collections.abc import Callable, Mapping

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import MissingSecret, Place, UsageError
from agentgate.files import text
from agentgate.records.spec import to_plain_json

_VARIABLE = re.compile(r"\$(\$)?\{(\w+)(?::-([^}]*))?\}")
_EXPECTED = re.compile(r"\{\{\s*expected((?:\.[\w-]+)*)\s*\}\}")

_Change = Callable[[str, str, Place], Json]


def _map_texts(value: Json, change: _Change, place: Place, key: str = "") -> Json:
    """A copy with its lines kept, in which `change` has seen each text, its key and its place."""
    if isinstance(value, str):
        return change(value, key, place)
    copy: text.LocatedDict | text.LocatedList
    if isinstance(value, dict):
        copy = text.LocatedDict(
            {
                name: _map_texts(item, change, text.locate(value, name, place), name)
                for name, item in value.items()
            }
        )
    elif isinstance(value, list):
        copy = text.LocatedList(
            _map_texts(item, change, text.locate(value, index, place), key)
            for index, item in enumerate(value)
        )
    else:
        return value
    copy.lines = getattr(value, "lines", {})
    return copy


def expand_variables(settings: Json, environment: Mapping[str, str], place: Place) -> Json:
    def expand(value: str, _key: str, place: Place) -> str:
        def lookup(found: re.Match[str]) -> str:
            escaped, name, default = found.groups()
            if escaped:
                return found[0][1:]
            # GitHub hands over a secret that a job may not have as an empty text.
            if not environment.get(name) and default is None:
                raise MissingSecret(
                    f"the environment variable {name} is {'empty' if name in environment else 'not set'}",
                    variable=name,
                    place=place,
                    hint=f"Run `export {name}=...`, or in a workflow add it under the step's `env:`.",
                )
            return environment.get(name) or default

        return _VARIABLE.sub(lookup, value) if "${" in value else value

    return _map_texts(settings, expand, place)


def find_variables(value: Json) -> list[str]:
    return [name for _, name, _ in _VARIABLE.findall(canonical.to_json(value))]


def reads_expected(check: Json) -> bool:
    """A check's prose decides nothing, so a placeholder in it does not count."""
    if not isinstance(check, dict):
        return False
    return any(
        _holds_placeholder(value) for key, value in check.items() if key not in ("message", "description")
    )


def _holds_placeholder(value: Json) -> bool:
    if isinstance(value, str):
        return "{{" in value and _EXPECTED.search(value) is not None
    if isinstance(value, dict | list):
        return any(map(_holds_placeholder, value.values() if isinstance(value, dict) else value))
    return False


def fill_expected(check: Json, expected: Json, case: Place) -> Json:
    """The check for one case. A placeholder on its own keeps the value's type."""

    def lookup(found: re.Match[str]) -> Json:
        value = expected
        for key in found[1].split(".")[1:]:
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            raise UsageError(
                f"a check reads `{found[0]}`, but this case has no `expected{found[1]}`",
                place=case,
                hint="Add it, or move the case to a suite without that check.",
            )
        return value

    def fill(value: str, key: str, _place: Place) -> Json:
        if whole := _EXPECTED.fullmatch(value):
            return lookup(whole)
        literal = re.escape if key.endswith("regex") else str
        if "{{" not in value:
            return value
        return _EXPECTED.sub(lambda found: literal(canonical.as_text(to_plain_json(lookup(found)))), value)

    return _map_texts(check, fill, case)

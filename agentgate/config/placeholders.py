"""Fills in the config's two kinds of placeholder: `${VAR}` in agent settings and `{{name}}` in checks.

A placeholder in a check is filled from the case or refused. Left as text, it would make a check such as
`not_contains` hold for every reply.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedDict, LocatedList, NumberCell, locate
from agentgate.phrase import truncate
from agentgate.record import record
from agentgate.records.spec import to_plain_json
from agentgate.records.variables import expand_text

# Text between `raw` tags, as in Jinja and promptfoo, or double braces around what starts like a name.
_MARKUP = re.compile(
    r"\{%\s*raw\s*%\}(?P<raw>.*?)\{%\s*endraw\s*%\}|\{\{-?\s*(?P<name>[^\W\d][^{}]*?)-?\}\}", re.DOTALL
)
_PROSE_KEYS = ("message", "description")
_CASE_PARTS = ("expected", "input", "context", "metadata")
_LITERAL_HINT = "For the braces themselves, write `{% raw %}...{% endraw %}` around them."

_StringTransform = Callable[[str, str, Place], Json]
"""Takes a string, the key that it is under and its place, and returns its replacement."""


@record
class CaseValues:
    """What the placeholders in the checks of one case can read."""

    place: Place
    expected: Json = None
    input: Json = None
    context: Json = None
    metadata: Json = None
    column_paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Where the suite's `columns` put each column, so that it can be read by the file's name for it."""

    def look_up(self, name: str) -> Json:
        """Return the value that a name such as `input.code` or `code` stands for. Raises `UsageError`."""
        path = tuple(name.split("."))
        if path[0] in _CASE_PARTS:
            paths = [path]
        elif name in self.column_paths:
            paths = [self.column_paths[name]]
        else:
            paths = [(part, *path) for part in ("input", "context", "metadata")]
        found = [value for value in map(self._follow, paths) if value is not None]
        name = truncate(name, 80)
        if not found:
            raise UsageError(
                f"a check reads `{{{{{name}}}}}`, but this case has no `{name}`",
                place=self.place,
                hint=f"Add it, or move the case to a suite without that check. {_LITERAL_HINT}",
            )
        if any(value != found[0] for value in found):
            raise UsageError(
                f"a check reads `{{{{{name}}}}}`, for which this case has several values",
                place=self.place,
                hint=f"Say which, as in `{{{{input.{name}}}}}` or `{{{{metadata.{name}}}}}`.",
            )
        return found[0]

    def _follow(self, path: tuple[str, ...]) -> Json:
        value = getattr(self, path[0])
        for key in path[1:]:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def expand_variables(settings: Json, environment: Mapping[str, str], place: Place) -> Json:
    """Return a copy of `settings` with each `${VAR}` replaced. Raises `MissingSecret`."""

    def expand(text: str, _key: str, text_place: Place) -> str:
        return expand_text(text, environment, text_place)

    return _map_strings(settings, expand, place)


def needs_filling(check: Json) -> bool:
    """Return whether a written check has a placeholder or `raw` tags."""
    return bool(_find_markup(check))


def reads_expected(check: Json) -> bool:
    """Return whether a written check uses `{{expected}}` or a path into it."""
    names = (match["name"] or "" for match in _find_markup(check))
    return any(name.strip().partition(".")[0] == "expected" for name in names)


def _find_markup(check: Json) -> list[re.Match[str]]:
    """A check's own message and description decide nothing, so they are not searched."""
    matches: list[re.Match[str]] = []
    if isinstance(check, dict):
        for key, value in check.items():
            if key not in _PROSE_KEYS and (not isinstance(value, str) or "{" in value):
                matches += _search_value(value)
    return matches


def _search_value(value: Json) -> Iterator[re.Match[str]]:
    if isinstance(value, str):
        yield from _MARKUP.finditer(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _MARKUP.finditer(key)
            yield from _search_value(item)
    elif isinstance(value, list):
        for item in value:
            yield from _search_value(item)


def fill_check(check: Json, values: CaseValues) -> Json:
    """Return a written check with one case's values filled in. Raises `UsageError`."""
    if not needs_filling(check):
        return check
    filled = LocatedDict()
    filled.lines = getattr(check, "lines", {})

    def fill(text: str, key: str, _place: Place) -> Json:
        return fill_text(text, values, key)

    for key, value in check.items():
        try:
            filled[key] = _map_strings(value, fill, values.place, key)
        except UsageError:
            if key not in _PROSE_KEYS:
                raise
            filled[key] = value
    return filled


def fill_text(text: str, values: CaseValues, key: str = "") -> Json:
    """Fill in the text that stands under `key` in a check. Raises `UsageError`.

    A placeholder that is the whole text keeps the value's type. Inside a longer text it becomes
    text, which is escaped if the whole is a regular expression.
    """
    first = _MARKUP.search(text)
    if not first:
        return text
    if first["name"] and first[0] == text:
        value = values.look_up(first["name"].strip())
        if isinstance(value, NumberCell) and key in ("number", "min", "max"):
            try:
                return value.require_number()
            except ValueError as error:
                raise UsageError(str(error), place=values.place) from None
        return value

    def substitute(match: re.Match[str]) -> str:
        if not match["name"]:
            return match["raw"]
        value = values.look_up(match["name"].strip())
        if not isinstance(value, str):
            value = canonical.as_text(to_plain_json(value))
        return re.escape(value) if key.endswith("regex") else str(value)

    return _MARKUP.sub(substitute, text)


def resolve_assertion(assertion: Json, place: Place) -> Json:
    """Return a contract's assertion without its `raw` tags. Raises `UsageError` for a placeholder."""
    for match in _find_markup(assertion):
        if match["name"]:
            name = truncate(match["name"].strip(), 80)
            raise UsageError(
                f"a contract is the same for every case, so it cannot read `{name}`",
                place=place,
                hint=f"Make it one of the suite's `checks`. {_LITERAL_HINT}",
            )
    return fill_check(assertion, CaseValues(place))


def _map_strings(value: Json, transform: _StringTransform, place: Place, key: str = "") -> Json:
    """Return a copy of `value` in which every string has been transformed. The copy keeps the lines."""
    if isinstance(value, str):
        return transform(value, key, place)
    copy: LocatedDict | LocatedList
    if isinstance(value, dict):
        copy = LocatedDict()
        for name, item in value.items():
            item_place = locate(value, name, place)
            new_name = canonical.as_text(transform(name, "", item_place)) if "{{" in name else name
            copy[new_name] = _map_strings(item, transform, item_place, name)
    elif isinstance(value, list):
        copy = LocatedList()
        for index, item in enumerate(value):
            copy.append(_map_strings(item, transform, locate(value, index, place), key))
    else:
        return value
    copy.lines = getattr(value, "lines", {})
    return copy

"""What an importer is and returns, and helpers for reading another tool's files while keeping their lines."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from agentgate.canonical import Json
from agentgate.config.project import LoadOptions
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedDict, LocatedList, LocatedValue, locate
from agentgate.files.validation import validate
from agentgate.record import field_names, record

_T = TypeVar("_T")

_PROSE_KEYS = {"description", "name", "title", "notes", "note", "comment", "metadata", "tags", "category"}
_EXTENSION_PREFIXES = ("x-", "_", "$")
_MIN_TYPO_SIMILARITY = 0.75
_MAX_NAMES_IN_NOTE = 4


@record
class ImportedProject:
    """Another tool's project in our own keys. It is validated afterwards, like any config."""

    file: Path
    """The file that stands for the project. Paths in `config` are relative to its folder."""
    config: dict[str, Json]
    rows: dict[str, list[LocatedValue]]
    """Each suite's cases, by the suite's name. Their places are in the files that they came from."""
    notes: tuple[str, ...]
    secrets: tuple[str, ...] = ()
    applied_agent_options: bool = False
    """Whether the importer has dealt with the `model` and `mock` options. If not, the loader does."""


@record
class Importer:
    """How to find, recognise and translate the projects of one other tool.

    The `Json` that the functions take is the parsed file, or None for a folder or a TOML file.
    """

    name: str
    recognises: Callable[[Path, Json], bool]
    translate: Callable[[Path, Json, Mapping[str, str], LoadOptions], ImportedProject]
    """Also takes the environment. Raises `UsageError`."""
    find_config_file: Callable[[Path], Path | None] | None = None
    """For a tool that has a config file: returns the one in a folder, if there is one."""
    find_folder_file: Callable[[Path], Path] | None = None
    """For a tool whose project is a whole folder: returns the file that stands for such a folder."""
    is_project_folder: Callable[[Path], bool] | None = None
    """For the same kind of tool: returns whether a folder is one of its projects."""


class LenientReader:
    """Validates another tool's mappings, and collects notes on what was not used.

    Those tools ignore unknown keys, so their users' files contain some. Only a likely typo is refused.
    """

    def __init__(self) -> None:
        self._names_by_note: dict[str, list[str]] = {}

    def read(self, cls: type[_T], raw: Json, place: Place, *, harmless: Iterable[str] = ()) -> _T:
        """Return `raw` as the spec `cls`. `harmless` lists unused keys that do not deserve a note."""
        adapter = _build_adapter(cls)  # type: ignore[arg-type]
        parsed: _T = validate(adapter, self.keep_known_keys(raw, field_names(cls), place, harmless), place)
        return parsed

    def keep_known_keys(
        self, raw: Json, keys: Sequence[str], place: Place, harmless: Iterable[str] = ()
    ) -> Json:
        """Return a copy of a mapping with only those of `keys` that are not null."""
        if not isinstance(raw, dict):
            raise UsageError("expected keys and values", place=place)
        for key in raw:
            if key in keys or key in harmless or key in _PROSE_KEYS or key.startswith(_EXTENSION_PREFIXES):
                continue
            if close := difflib.get_close_matches(key.lower().strip(), keys, 1, _MIN_TYPO_SIMILARITY):
                hint = f"Did you mean `{close[0]}`? If not, start it with `x-`."
                raise UsageError(f"unknown key `{key}`", place=locate(raw, key, place), hint=hint)
            self.note_unused(key)
        return copy_lines(
            raw, {key: value for key, value in raw.items() if key in keys and value is not None}
        )

    def note_unused(self, key: str) -> None:
        self.note("Read but not used: {}.", key)

    def note(self, template: str, name: str = "") -> None:
        """Add a note. Each template appears once, with all the names given for it in place of its `{}`."""
        self._names_by_note.setdefault(template, []).append(name)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            template.replace("{}", _format_names(names)) for template, names in self._names_by_note.items()
        )


@cache
def _build_adapter(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def _format_names(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    text = ", ".join(f"`{name}`" for name in unique[:_MAX_NAMES_IN_NOTE])
    if len(unique) > _MAX_NAMES_IN_NOTE:
        text += f" and {len(unique) - _MAX_NAMES_IN_NOTE} more"
    return text


def copy_lines(source: Json, values: dict[str, Json], **renamed: str) -> LocatedDict:
    """Return `values` with the lines of the mapping `source`, so that errors point at the user's file.

    Each keyword says which key of `source` one of our keys was translated from.
    """
    lines = getattr(source, "lines", {})
    mapping = LocatedDict(values)
    mapping.lines = lines | {key: lines[original] for key, original in renamed.items() if original in lines}
    return mapping


def build_located_list(items: Iterable[LocatedValue]) -> LocatedList:
    """Return the values as a list that knows the line of each."""
    values = LocatedList()
    values.lines = {}
    for value, place in items:
        if place.line:
            values.lines[len(values)] = place.line
        values.append(value)
    return values


def locate_items(parent: Json, key: str, fallback: Place) -> list[LocatedValue]:
    """Return the items of `parent[key]`, which is known to be a list or absent, each with its place."""
    items = parent.get(key) or []
    list_place = locate(parent, key, fallback)
    return [(item, locate(items, index, list_place)) for index, item in enumerate(items)]

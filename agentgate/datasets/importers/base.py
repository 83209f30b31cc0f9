"""What both translations share: lenient reading that still catches typos, and lines that survive."""

import dataclasses
import difflib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files import text
from agentgate.files.validation import validate
from agentgate.record import record

_T = TypeVar("_T")

Placed = tuple[Json, Place]

_PROSE = {"description", "name", "title", "notes", "note", "comment", "metadata", "tags", "category"}
_MOST_NAMED = 4


@record
class Translation:
    file: Path
    config: dict[str, Json]
    """As if it had been read from `file`."""
    rows: dict[str, list[Placed]]
    """Each suite's cases, which stand in files of their own."""
    notes: tuple[str, ...]
    secrets: tuple[str, ...] = ()


class LenientReader:
    """Both tools drop unknown keys, so their users' files have some. Only a likely typo is refused."""

    def __init__(self) -> None:
        self._notes: dict[str, list[str]] = {}

    def read(self, cls: type[_T], raw: Json, place: Place, *, spare: Iterable[str] = ()) -> _T:
        """`spare` names keys that mean nothing here and are not worth a note."""
        adapter, keys = _shape(cls)  # type: ignore[arg-type]
        record: _T = validate(adapter, self.known(raw, keys, place, spare), place)
        return record

    def known(self, raw: Json, keys: Sequence[str], place: Place, spare: Iterable[str] = ()) -> Json:
        if not isinstance(raw, dict):
            raise UsageError("expected keys and values", place=place)
        for key in raw:
            if key in keys or key in spare or key in _PROSE or key.startswith(("x-", "_", "$")):
                continue
            if close := difflib.get_close_matches(key.lower().strip(), keys, n=1, cutoff=0.75):
                hint = f"Did you mean `{close[0]}`? If not, start it with `x-`."
                raise UsageError(f"unknown key `{key}`", place=text.locate(raw, key, place), hint=hint)
            self.ignored(key)
        return like(raw, {key: value for key, value in raw.items() if key in keys and value is not None})

    def ignored(self, key: str) -> None:
        self.note("Read but not used: {}.", key)

    def note(self, sentence: str, name: str = "") -> None:
        """A sentence is said once, with all the names that were given for its `{}`."""
        self._notes.setdefault(sentence, []).append(name)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(sentence.replace("{}", _listed(names)) for sentence, names in self._notes.items())


@cache
def _shape(cls: Any) -> tuple[TypeAdapter[Any], list[str]]:
    return TypeAdapter(cls), [field.name for field in dataclasses.fields(cls)]


def _listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = len(unique) - _MOST_NAMED
    return ", ".join(f"`{name}`" for name in unique[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def like(source: Json, values: dict[str, Json], **renamed: str) -> text.LocatedDict:
    """`values` with the lines of `source`. `renamed` gives our key for one of theirs."""
    lines = getattr(source, "lines", {})
    mapping = text.LocatedDict(values)
    mapping.lines = lines | {ours: lines[theirs] for ours, theirs in renamed.items() if theirs in lines}
    return mapping


def lined(items: Iterable[Placed]) -> text.LocatedList:
    sequence = text.LocatedList()
    sequence.lines = {}
    for value, place in items:
        if place.line:
            sequence.lines[len(sequence)] = place.line
        sequence.append(value)
    return sequence


def entries(owner: Json, key: str, around: Place) -> list[Placed]:
    """The items of a list that has been validated, each with its place."""
    items, place = owner.get(key) or [], text.locate(owner, key, around)
    return [(item, text.locate(items, index, place)) for index, item in enumerate(items)]

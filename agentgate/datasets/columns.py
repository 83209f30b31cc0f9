"""From the names in a file, of columns or of keys, to the keys of a case."""

import dataclasses
import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from agentgate.canonical import Json
from agentgate.config.case import WrittenCase
from agentgate.datasets import cells
from agentgate.errors import Place, UsageError
from agentgate.files.text import locate
from agentgate.files.validation import suggest_name
from agentgate.phrase import truncate
from agentgate.record import record
from agentgate.records.checks import CHECKS

CASE_KEYS = frozenset(field.name for field in dataclasses.fields(WrittenCase))
INPUTS = ("input", "conversation")
NOTES = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})

_OBJECTS = ("input", "expected", "context", "metadata")
_GAPS = re.compile(r"[\s_-]+")
_READERS: dict[str, Callable[[str], Json]] = {
    "id": cells.label,
    "tags": cells.tags,
    "checks": cells.checks,
    "conversation": cells.structured,
    "history": cells.structured,
    "known_failure": cells.reason,
}

Target = tuple[str, ...]
"""A key of a case or a kind of check, and then the keys inside it."""


def folded(name: str) -> str:
    """A name without what people vary in typing it: `Known failure ` is `known_failure`."""
    return _GAPS.sub("_", unicodedata.normalize("NFKC", cells.label(name)).casefold())


def own_target(name: str) -> Target | None:
    """What a name means with no `columns`. The keys inside an object stay as typed."""
    head, *inner = name.split(".")
    head, inner = folded(head), [key.strip() for key in inner]
    if inner:
        return (head, *inner) if head in _OBJECTS and head in CASE_KEYS and all(inner) else None
    return (head,) if head in CASE_KEYS or head in CHECKS else None


def _gathers(target: Target) -> bool:
    """Whether several columns add up to it."""
    return target[0] in ("checks", "tags", "metadata") or target[0] not in CASE_KEYS


@record
class Source:
    """One entry of `columns`."""

    name: str
    target: Target
    place: Place


class ColumnMapping:
    """A suite's `columns`, which may be absent."""

    def __init__(self, raw: Json, place: Place) -> None:
        if not isinstance(raw, dict | None):
            raise UsageError(
                "`columns`: expected keys and values", place=place, hint="Write `columns: {input: question}`."
            )
        raw = raw or {}
        self.sources = [source for key in raw for source in _sources(key, raw[key], locate(raw, key, place))]
        self._targets: dict[str, list[Target]] = {}
        for source in self.sources:
            self._targets.setdefault(folded(source.name), []).append(source.target)

    def meaning(self, name: str) -> list[Target]:
        """Where a column goes, if it is mapped or has one of our names."""
        if mapped := self._targets.get(folded(name)):
            return mapped
        return [own] if (own := own_target(name)) else []

    def has_input(self, names: Iterable[str]) -> bool:
        return any(target[0] in INPUTS for name in names for target in self.meaning(name))

    def require(self, names: Iterable[str], what: str, place: Place) -> None:
        """Refuse a file that lacks one of the sources."""
        present = {folded(name): name for name in names if name}
        for source in self.sources:
            if folded(source.name) not in present:
                close = difflib.get_close_matches(folded(source.name), present, n=1)
                hint = (
                    f"Did you mean `{present[close[0]]}`?"
                    if close
                    else suggest_name("", present.values(), f"{what}s")
                )
                raise UsageError(
                    f"there is no {what} `{source.name}`, which `columns` names at {source.place}",
                    place=place,
                    hint=hint,
                )

    def targets(self, name: str, what: str, place: Place) -> list[Target]:
        if known := self.meaning(name):
            return known
        # In promptfoo's files these hold assertions, which must not turn into notes.
        if folded(name).startswith("_expected"):
            cure = f"To read it as checks, add `checks: {name}` to the suite's `columns`."
        elif self.sources or folded(name) in NOTES:
            return [("metadata", name)]
        else:
            guess = suggest_name(folded(name), [*sorted(CASE_KEYS), *CHECKS], f"{what}s")
            cure = (
                f"{guess} If the file has names of its own, map them in the suite, as in"
                f" `columns: {{input: question, expected: answer}}`; other {what}s are then kept as metadata."
            )
        raise UsageError(f"unknown {what} `{truncate(name, 80)}`", place=place, hint=cure)


def _sources(key: str, theirs: Json, place: Place) -> Iterator[Source]:
    target = own_target(key)
    if target is None:
        raise UsageError(
            f"`columns` cannot fill `{key}`",
            place=place,
            hint="Our name goes on the left, the file's on the right. "
            + suggest_name(key, [*sorted(CASE_KEYS), *CHECKS], "names"),
        )
    several = isinstance(theirs, list)
    names = theirs if several else [theirs]
    if not names or not all(isinstance(name, str | int) and str(name).strip() for name in names):
        raise UsageError(f"`columns.{key}`: expected the name of a column, or a list of names", place=place)
    if several and target[0] not in _OBJECTS and not _gathers(target):
        raise UsageError(f"`columns.{key}` takes one column", place=place, hint="Remove the list.")
    for name in map(str, names):
        nests = (several and target[0] in _OBJECTS) or target == ("metadata",)
        yield Source(name, (*target, name) if nests else target, place)


class Plan:
    """How to make a case from the values under one set of names."""

    def __init__(self, names: Sequence[str], columns: ColumnMapping, place: Place, *, table: bool) -> None:
        self._what = "column" if table else "key"
        self._names = names
        self.steps = [
            (index, target, _reader(target, table=table))
            for index, name in enumerate(names)
            if name or not table
            for target in columns.targets(name, self._what, place)
        ]
        self._refuse_overlaps(place)
        # The whole of `metadata` comes before its parts, which are then added to it.
        self.steps.sort(key=lambda step: step[1] != ("metadata",))
        self._table = table
        self._puts = [(index, read, _putter(target)) for index, target, read in self.steps]

    def _refuse_overlaps(self, place: Place) -> None:
        whole: dict[Target, int] = {}
        within: dict[Target, int] = {}
        for index, target, _ in self.steps:
            if _gathers(target):
                continue
            outer = [target[:size] for size in range(1, len(target) + 1)]
            other = next((whole[path] for path in outer if path in whole), within.get(target))
            if other is not None:
                raise UsageError(
                    f"`{self._names[other]}` and `{self._names[index]}` both fill `{target[0]}`",
                    place=place,
                    hint="Remove one, or set it aside under `metadata` in the suite's `columns`.",
                )
            whole[target] = index
            within |= dict.fromkeys(outer, index)

    def fill(self, case: dict[str, Json], values: Sequence[Json], place: Place) -> dict[str, Json]:
        table = self._table
        for index, read, put in self._puts:
            value = values[index]
            if value is None or (table and (not value or value.isspace())):
                continue
            if read:
                try:
                    value = read(value)
                except ValueError as error:
                    raise UsageError(f"{self._what} `{self._names[index]}`: {error}", place=place) from None
            if isinstance(put, str):
                case[put] = value
            else:
                put(case, value)
        return case


def _reader(target: Target, *, table: bool) -> Callable[[Json], Json] | None:
    head = target[0]
    if head not in CASE_KEYS:
        return partial(cells.column_check, head) if table else lambda value: {head: value}
    read = _READERS.get(head)
    if table or read is None:
        return read
    if head in ("id", "tags"):
        return None
    return lambda value: _from_record(read, value)


def _from_record(read: Callable[[str], Json], value: Json) -> Json:
    """Exports of tables keep cells as text, so text in a record is read as a cell is."""
    if isinstance(value, str):
        return read(value) if value.strip() else None
    return None if value is False else value


def _putter(target: Target) -> str | Callable[[dict[str, Json], Json], None]:
    head = target[0]
    if head in ("checks", "tags") or head not in CASE_KEYS:
        return partial(_gather, "tags" if head == "tags" else "checks")
    if len(target) == 1:
        return head
    return partial(_note, ".".join(target[1:])) if head == "metadata" else partial(_nest, target)


def _gather(key: str, case: dict[str, Json], value: Json) -> None:
    if value is not None:
        items = value if isinstance(value, list) else [value]
        case[key] = [*case[key], *items] if key in case else items


class _Notes(dict[str, Json]):
    """Metadata that is ours to add to. A record's own may be shared through a YAML alias."""

    __slots__ = ()


def _note(name: str, case: dict[str, Json], value: Json) -> None:
    kept = case.get("metadata", {})
    if type(kept) is not _Notes:
        kept = case["metadata"] = _Notes(kept if isinstance(kept, dict) else {"metadata": kept})
    kept[name] = value


def _nest(target: Target, case: dict[str, Json], value: Json) -> None:
    for key in target[:-1]:
        case = case.setdefault(key, {})
    case[target[-1]] = value

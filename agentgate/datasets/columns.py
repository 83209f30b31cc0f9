"""Maps the column names or object keys of a case file to the keys of a case.

`ColumnMapping` says where each name goes, following the suite's `columns` and our own names.
`RowConverter` applies that to the values of each row.
"""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from agentgate.canonical import Json
from agentgate.checks.registry import CHECK_TYPES
from agentgate.config.case import WrittenCase
from agentgate.datasets import cells
from agentgate.datasets.expectation_names import explain_unused, names_answer, names_assertions
from agentgate.errors import Place, UsageError
from agentgate.files.text import locate
from agentgate.files.validation import suggest_name
from agentgate.phrase import truncate
from agentgate.record import field_names, record

CASE_KEYS = frozenset(field_names(WrittenCase))
INPUT_KEYS = ("input", "conversation", "user")
NOTE_NAMES = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})
"""Columns with these names are kept as metadata even if `columns` does not mention them."""

ColumnTarget = tuple[str, ...]
"""Where a column's value goes: a key of a case or a kind of check, followed by any keys inside it."""

_ValueParser = Callable[[Json], Json]
_ValueSetter = Callable[[dict[str, Json], Json], None]

# These may be objects that are assembled from several columns, such as `input.question`.
_NESTABLE_KEYS = ("input", "expected", "context", "metadata", "user")
# Other people's files use these names for other things, so a suite with `columns` must map them.
_AMBIGUOUS_NAMES = ("environment", "succeeds", "user", "attachments", "retrieved", "grounded")
_WORD_SEPARATORS = re.compile(r"[\s_-]+")
_CELL_PARSERS: dict[str, Callable[[str], Json]] = {
    "id": cells.parse_label,
    "tags": cells.parse_tags,
    "checks": cells.parse_checks,
    "conversation": cells.parse_structured,
    "user": cells.parse_structured,
    "attachments": cells.parse_tags,
    "history": cells.parse_structured,
    "environment": cells.parse_structured,
    "mocks": cells.parse_structured,
    "timeout": cells.parse_number,
    "known_failure": cells.parse_known_failure,
}


def normalise_name(name: str) -> str:
    """Remove the differences in how people type a name: `Known failure ` becomes `known_failure`."""
    return _WORD_SEPARATORS.sub("_", unicodedata.normalize("NFKC", cells.parse_label(name)).casefold())


def find_builtin_target(name: str) -> ColumnTarget | None:
    """Return where a name goes if it is one of ours. Keys inside an object keep their spelling."""
    first, *rest = name.split(".")
    key = normalise_name(first)
    inner_keys = [inner.strip() for inner in rest]
    if not inner_keys and (key in CASE_KEYS or key in CHECK_TYPES):
        return (key,)
    if inner_keys and key in _NESTABLE_KEYS and all(inner_keys):
        return (key, *inner_keys)
    return None


def _is_check(target: ColumnTarget) -> bool:
    return target[0] not in CASE_KEYS


def _accumulates(target: ColumnTarget) -> bool:
    """Return whether several columns may go to this target, each adding to it."""
    return target[0] in ("checks", "tags", "metadata") or _is_check(target)


def _gives_answer(target: ColumnTarget) -> bool:
    """Return whether a target can say what the right answer is, as a prohibition or a limit cannot."""
    if _is_check(target):
        return not target[0].startswith(("not_", "max_"))
    return target[0] in ("expected", "checks", "conversation")


def _looks_like_assertion(item: Json) -> bool:
    """Return whether an item of a list is written like one of our checks, or of promptfoo's."""
    if not isinstance(item, dict):
        return False
    if "value" in item and isinstance(item.get("type"), str):
        return item["type"].replace("-", "_") in ("llm_rubric", "javascript") or names_assertions(
            item["type"]
        )
    return any(names_assertions(key) for key in item)


def _suggest_builtin_name(name: str, what: str) -> str:
    return suggest_name(name, [*sorted(CASE_KEYS), *CHECK_TYPES], what)


@record
class MappedColumn:
    """A name in the case file that the suite's `columns` maps to a target."""

    name: str
    target: ColumnTarget
    place: Place


class ColumnMapping:
    """A suite's `columns` setting, which may be absent.

    The `what` argument of its methods is the word for messages to use: "column" or "key".
    Without `holds_cases` the file is not run, so that it has no expectations to lose.
    """

    def __init__(self, raw: Json, place: Place, *, holds_cases: bool = True) -> None:
        self._holds_cases = holds_cases
        if not isinstance(raw, dict | None):
            hint = "Write `columns: {input: question}`."
            raise UsageError("`columns`: expected keys and values", place=place, hint=hint)
        self.sources: list[MappedColumn] = []
        for key, names in (raw or {}).items():
            self.sources += _parse_mapping_entry(key, names, locate(raw, key, place))
        self._targets: dict[str, list[ColumnTarget]] = {}
        for source in self.sources:
            self._targets.setdefault(normalise_name(source.name), []).append(source.target)

    def list_value_paths(self) -> dict[str, ColumnTarget]:
        """Return where the mapped columns that placeholders may read by name are put, by that name."""
        return {
            source.name: source.target
            for source in self.sources
            if source.target[0] in ("input", "context", "metadata")
        }

    def find_targets(self, name: str) -> list[ColumnTarget]:
        """Return where a column goes if it is mapped or has one of our names, and else an empty list."""
        if mapped := self._targets.get(normalise_name(name)):
            return mapped
        builtin = find_builtin_target(name)
        if builtin and not (self.sources and builtin[0] in _AMBIGUOUS_NAMES):
            return [builtin]
        return []

    def resolve_targets(self, name: str, what: str, place: Place) -> list[ColumnTarget]:
        """Return where a column goes. An unknown one becomes metadata, or raises `UsageError`."""
        if known := self.find_targets(name):
            return known
        normalised = normalise_name(name)
        # In promptfoo's files, `__expected` columns hold assertions, which must not become metadata.
        if normalised.startswith("_expected"):
            hint = f"To read it as checks, add `checks: {name}` to the suite's `columns`."
        elif self.sources or normalised in NOTE_NAMES:
            self.reject_unused_assertions(name, None, what, place)
            return [("metadata", name)]
        elif normalised == "assert":
            hint = (
                "promptfoo's `assert` is `checks` here, and its `{type: contains, value: Paris}` is"
                " `{contains: Paris}`."
            )
        else:
            suggestion = _suggest_builtin_name(normalised, f"{what}s")
            hint = (
                f"{suggestion} If the file has names of its own, map them in the suite, as in"
                f" `columns: {{input: question, expected: answer}}`; other {what}s are then kept as metadata."
            )
        raise UsageError(f"unknown {what} `{truncate(name, 80)}`", place=place, hint=hint)

    def reject_unused_assertions(self, path: str, value: Json, what: str, place: Place) -> None:
        """Raise `UsageError` if an unmapped name, or a key at any depth of its value, names assertions."""
        if not self._holds_cases or normalise_name(path) in self._targets:
            return
        is_named_so = names_assertions(path) or names_assertions(path.rpartition(".")[2])
        if is_named_so and not self._maps_part_of(path):
            raise explain_unused(path, what, "checks", place)
        if isinstance(value, dict):
            for key, item in value.items():
                self.reject_unused_assertions(f"{path}.{key}", item, what, place)
        elif isinstance(value, list) and any(map(_looks_like_assertion, value)):
            raise explain_unused(path, what, "checks", place)

    def reject_unused_answers(self, names: Sequence[str], what: str, place: Place) -> None:
        """Raise `UsageError` if an unmapped name stands for the right answer, and no other gives one."""
        targets = [target for name in names for target in self.find_targets(name)]
        targets += [source.target for source in self.sources]
        if not self._holds_cases or any(map(_gives_answer, targets)):
            return
        for name in names:
            if names_answer(name) and not self.find_targets(name) and not self._maps_part_of(name):
                raise explain_unused(name, what, "expected", place)

    def _maps_part_of(self, path: str) -> bool:
        return any(source.name.startswith(f"{path}.") for source in self.sources)

    def has_input(self, names: Iterable[str]) -> bool:
        """Return whether any of these names holds the input or the conversation."""
        return any(target[0] in INPUT_KEYS for name in names for target in self.find_targets(name))

    def require_sources(self, names: Iterable[str], what: str, place: Place) -> None:
        """Raise `UsageError` unless a file's `names` include every name that `columns` maps."""
        present = {normalise_name(name): name for name in names if name}
        for source in self.sources:
            wanted = normalise_name(source.name)
            if wanted in present:
                continue
            if close := difflib.get_close_matches(wanted, present, n=1):
                hint = f"Did you mean `{present[close[0]]}`?"
            else:
                hint = suggest_name("", present.values(), f"{what}s")
            message = f"there is no {what} `{source.name}`, which `columns` names at {source.place}"
            raise UsageError(message, place=place, hint=hint)


def _parse_mapping_entry(key: str, value: Json, place: Place) -> Iterator[MappedColumn]:
    """Parse one entry of `columns`: our `key`, and the file's name or list of names for it."""
    target = find_builtin_target(key)
    if target is None:
        hint = "Our name goes on the left, the file's on the right. " + _suggest_builtin_name(key, "names")
        raise UsageError(f"`columns` cannot fill `{key}`", place=place, hint=hint)
    is_list = isinstance(value, list)
    names = value if is_list else [value]
    if not names or not all(isinstance(name, str | int) and str(name).strip() for name in names):
        raise UsageError(f"`columns.{key}`: expected the name of a column, or a list of names", place=place)
    is_nestable = target[0] in _NESTABLE_KEYS
    if is_list and not is_nestable and not _accumulates(target):
        raise UsageError(f"`columns.{key}` takes one column", place=place, hint="Remove the list.")
    for name in map(str, names):
        if (is_list and is_nestable) or target == ("metadata",):
            yield MappedColumn(name, (*target, name), place)
        else:
            yield MappedColumn(name, target, place)


class RowConverter:
    """Makes cases from rows that all have the same names. The work that depends on names is done once.

    `from_table` says that the values are cells, which are all text, and not the values of an object.
    """

    def __init__(
        self, names: Sequence[str], columns: ColumnMapping, place: Place, *, from_table: bool
    ) -> None:
        self._names = names
        self._from_table = from_table
        self._what = "column" if from_table else "key"
        self.targets = [
            (index, target)
            for index, name in enumerate(names)
            if name or not from_table
            for target in columns.resolve_targets(name, self._what, place)
        ]
        """The index of each value in a row, and where that value goes."""
        self.unmapped_names = [name for name in names if not columns.find_targets(name)]
        self._reject_overlapping_targets(place)
        columns.reject_unused_answers(names, self._what, place)
        # A column for the whole of `metadata` comes first, so that the others are added to it.
        self.targets.sort(key=lambda entry: entry[1] != ("metadata",))
        self._steps = [
            (index, _choose_parser(target, from_table=from_table), _choose_setter(target))
            for index, target in self.targets
        ]

    def _reject_overlapping_targets(self, place: Place) -> None:
        """Refuse two columns with the same target, or with one target inside the other."""
        index_by_target: dict[ColumnTarget, int] = {}
        index_by_prefix: dict[ColumnTarget, int] = {}
        for index, target in self.targets:
            if _accumulates(target):
                continue
            prefixes = [target[:size] for size in range(1, len(target) + 1)]
            enclosing = (index_by_target[prefix] for prefix in prefixes if prefix in index_by_target)
            other = next(enclosing, index_by_prefix.get(target))
            if other is not None:
                raise UsageError(
                    f"`{self._names[other]}` and `{self._names[index]}` both fill `{target[0]}`",
                    place=place,
                    hint="Remove one, or set it aside under `metadata` in the suite's `columns`.",
                )
            index_by_target[target] = index
            index_by_prefix |= dict.fromkeys(prefixes, index)

    def fill_case(self, case: dict[str, Json], values: Sequence[Json], place: Place) -> dict[str, Json]:
        """Put a row's values into `case`, and return it. Blank cells and most nulls are left out."""
        from_table = self._from_table
        for index, parse, setter in self._steps:
            value = values[index]
            if value is None and setter == "expected":
                case["expected"] = None
            if value is None or (from_table and (not value or value.isspace())):
                continue
            if parse:
                try:
                    value = parse(value)
                except ValueError as error:
                    raise UsageError(f"{self._what} `{self._names[index]}`: {error}", place=place) from None
            if isinstance(setter, str):
                case[setter] = value
            else:
                setter(case, value)
        return case


def _choose_parser(target: ColumnTarget, *, from_table: bool) -> _ValueParser | None:
    """Return the function that converts a value for this target, or None if it is used as it is."""
    key = target[0]
    if _is_check(target):
        if from_table:
            return partial(cells.parse_check_column, key)
        return partial(_parse_object_check, key)
    parse_cell = _CELL_PARSERS.get(key) if len(target) == 1 else None
    if from_table or parse_cell is None:
        return parse_cell
    if key in ("id", "tags", "timeout"):
        return None
    return partial(_parse_object_value, parse_cell)


def _parse_object_check(kind: str, value: Json) -> Json:
    if kind == "number" and type(value) is str and "{{" not in value:
        value = cells.parse_number(value)
    return {kind: value}


def _parse_object_value(parse_cell: Callable[[str], Json], value: Json) -> Json:
    """A table that was exported as JSON keeps its cells as text, so text is parsed as a cell would be."""
    if value is False:
        return None
    if not isinstance(value, str):
        return value
    if not value.strip():
        return None
    return parse_cell(value)


def _choose_setter(target: ColumnTarget) -> str | _ValueSetter:
    """Return the function that stores a value in a case or, to save a call, the key to assign it to."""
    key, *inner_keys = target
    if key == "tags":
        return partial(_append_items, "tags")
    if key == "checks" or _is_check(target):
        return partial(_append_items, "checks")
    if not inner_keys:
        return key
    if key == "metadata":
        return partial(_set_metadata, ".".join(inner_keys))
    return partial(_set_nested, target)


def _append_items(key: str, case: dict[str, Json], value: Json) -> None:
    if value is None:
        return
    items = value if isinstance(value, list) else [value]
    if key in case:
        items = [*case[key], *items]
    case[key] = items


class _CopiedMetadata(dict[str, Json]):
    """Metadata that is safe to add to. The file's own object may be shared through a YAML alias."""

    __slots__ = ()


def _set_metadata(name: str, case: dict[str, Json], value: Json) -> None:
    metadata = case.get("metadata", {})
    if type(metadata) is not _CopiedMetadata:
        if not isinstance(metadata, dict):
            metadata = {"metadata": metadata}
        metadata = case["metadata"] = _CopiedMetadata(metadata)
    metadata[name] = value


def _set_nested(target: ColumnTarget, case: dict[str, Json], value: Json) -> None:
    parent = case
    for key in target[:-1]:
        parent = parent.setdefault(key, {})
    parent[target[-1]] = value

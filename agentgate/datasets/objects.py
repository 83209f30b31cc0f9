"""Turns the objects of a JSON, JSONL or YAML file into cases, mapping the file's own keys to ours."""

import difflib

from agentgate.canonical import Json
from agentgate.datasets.columns import (
    CASE_KEYS,
    NOTE_NAMES,
    ColumnMapping,
    RowConverter,
    find_builtin_target,
    normalise_name,
)
from agentgate.datasets.expectation_names import names_assertions
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedDict, LocatedValue, Rows, locate

_FILE_METADATA_KEYS = NOTE_NAMES | {"id", "description", "metadata", "meta", "info"}
_MIN_TYPO_SIMILARITY = 0.85


def find_case_list_key(document: dict[str, Json], columns: ColumnMapping, place: Place) -> str | None:
    """Return the key under which a top-level object lists its cases, or None if it is a case itself.

    Raises `UsageError` if something beside that list would be lost.
    """
    has_mapped_key = any(source.name.partition(".")[0] in document for source in columns.sources)
    if has_mapped_key or columns.has_input(document):
        return None
    keys = [
        key for key in document if normalise_name(key) not in _FILE_METADATA_KEYS and not key.startswith("x-")
    ]
    list_keys = [key for key in keys if isinstance(document[key], list) and not find_builtin_target(key)]
    if not list_keys:
        return None
    chosen = "cases" if "cases" in list_keys else list_keys[0]
    if document[chosen] and not isinstance(document[chosen][0], dict):
        return None
    for key in keys:
        if key == chosen:
            continue
        # A title or a version is harmless, but more cases, defaults or checks would be lost.
        if isinstance(document[key], list | dict) or find_builtin_target(key) or names_assertions(key):
            raise UsageError(
                f"`{key}` stands beside the cases in `{chosen}` and would not be used",
                place=locate(document, key, place),
                hint="Keep one list of cases in a file. What applies to all of them belongs in the suite.",
            )
    return chosen


def objects_to_cases(objects: Rows, columns: ColumnMapping) -> Rows:
    """Yield each object as an unvalidated case. One that needs no mapping, or is no object, is unchanged."""
    if columns.sources:
        objects = _require_sources(objects, columns)
    converters: dict[tuple[str, ...], RowConverter] = {}
    for item, place in objects:
        if not isinstance(item, dict) or (not columns.sources and item.keys() <= CASE_KEYS):
            yield item, place
            continue
        keys = tuple(item)
        converter = converters.get(keys)
        if converter is None:
            converter = converters[keys] = _build_converter(item, columns, place)
        for key in converter.unmapped_names:
            if isinstance(item[key], dict | list):
                columns.reject_unused_assertions(key, item[key], "key", locate(item, key, place))
        yield converter.fill_case(_start_case(item, converter), list(item.values()), place), place


def _build_converter(item: dict[str, Json], columns: ColumnMapping, place: Place) -> RowConverter:
    unmapped = {normalise_name(key): key for key in item if not columns.find_targets(key)}
    # The converter would refuse an unknown key too, but here the key's own line is known.
    for key in unmapped.values():
        columns.resolve_targets(key, "key", locate(item, key, place))
    # An object may leave a mapped key out, but a misspelt one would silently become metadata.
    present = {normalise_name(key) for key in item}
    for source in columns.sources:
        wanted = normalise_name(source.name)
        if wanted in present:
            continue
        if close := difflib.get_close_matches(wanted, unmapped, n=1, cutoff=_MIN_TYPO_SIMILARITY):
            misspelt = unmapped[close[0]]
            raise UsageError(
                f"this case has `{misspelt}` where others have `{source.name}`",
                place=locate(item, misspelt, place),
                hint=f"Correct it, or add `{source.name}` as null.",
            )
    return RowConverter(list(item), columns, place, from_table=False)


def _start_case(item: dict[str, Json], converter: RowConverter) -> dict[str, Json]:
    """Return an empty case that knows which line each of its keys will come from, if the object does."""
    if not isinstance(item, LocatedDict):
        return {}
    keys = list(item)
    case = LocatedDict()
    case.lines = {}
    for index, target in converter.targets:
        if keys[index] in item.lines:
            case.lines[target[0]] = item.lines[keys[index]]
    return case


def _require_sources(objects: Rows, columns: ColumnMapping) -> Rows:
    """Pass the objects on, but only once every key that `columns` names has been seen in one of them."""
    nested_paths = [source.name for source in columns.sources if "." in source.name]
    missing = {normalise_name(source.name) for source in columns.sources}
    waiting: list[LocatedValue] = []
    seen_keys: dict[str, None] = {}
    for item, place in objects:
        if isinstance(item, dict):
            for path in nested_paths:
                _copy_to_top_level(item, path)
            if missing:
                missing -= {normalise_name(key) for key in item if key not in seen_keys}
                seen_keys |= dict.fromkeys(item)
        waiting.append((item, place))
        if not missing:
            yield from waiting
            waiting.clear()
    if waiting and seen_keys:
        _, first_place = waiting[0]
        columns.require_sources(seen_keys, "key", first_place)
    yield from waiting


def _copy_to_top_level(item: dict[str, Json], path: str) -> None:
    """Make a nested value, such as `vars.question`, available under that path as a key."""
    value: Json = item
    for key in path.split("."):
        if not isinstance(value, dict) or key not in value:
            return
        value = value[key]
    item.setdefault(path, value)

"""Cases from the objects of a JSON, JSONL or YAML file."""

import difflib

from agentgate.canonical import Json
from agentgate.datasets.columns import CASE_KEYS, NOTES, ColumnMapping, Plan, folded, own_target
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedDict, Rows, locate

_ABOUT_THE_FILE = NOTES | {"id", "description", "metadata", "meta", "info"}


def list_key(document: dict[str, Json], columns: ColumnMapping, place: Place) -> str | None:
    """The key under which a file's only object holds its cases, or None if it is a case itself."""
    if columns.has_input(document) or any(
        source.name.partition(".")[0] in document for source in columns.sources
    ):
        return None
    keys = [key for key in document if folded(key) not in _ABOUT_THE_FILE and not key.startswith("x-")]
    lists = [key for key in keys if isinstance(document[key], list) and not own_target(key)]
    if not lists:
        return None
    chosen = "cases" if "cases" in lists else lists[0]
    if not all(isinstance(item, dict) for item in document[chosen][:1]):
        return None
    for key in keys:
        # A title or a version is harmless; more cases, defaults or checks would be lost.
        if key != chosen and (
            isinstance(document[key], list | dict) or own_target(key) or key == "threshold"
        ):
            raise UsageError(
                f"`{key}` stands beside the cases in `{chosen}` and would not be used",
                place=locate(document, key, place),
                hint="Keep one list of cases in a file. What applies to all of them belongs in the suite.",
            )
    return chosen


def record_rows(records: Rows, columns: ColumnMapping) -> Rows:
    """The records as cases. One that has only our keys, or is no object, is passed on as it is."""
    if columns.sources:
        records = _with_sources(records, columns)
    plans: dict[tuple[str, ...], Plan] = {}
    for record, place in records:
        if not isinstance(record, dict) or (not columns.sources and record.keys() <= CASE_KEYS):
            yield record, place
            continue
        names = tuple(record)
        if names not in plans:
            plans[names] = _plan(record, columns, place)
        yield plans[names].fill(_blank(record, plans[names]), list(record.values()), place), place


def _plan(record: dict[str, Json], columns: ColumnMapping, place: Place) -> Plan:
    spare = {folded(name): name for name in record if not columns.meaning(name)}
    for name in spare.values():
        columns.targets(name, "key", locate(record, name, place))
    # A record may leave a key out, but a misspelt one would pass for metadata.
    present = set(map(folded, record))
    for source in columns.sources:
        wanted = folded(source.name)
        if wanted not in present and (close := difflib.get_close_matches(wanted, spare, n=1, cutoff=0.85)):
            raise UsageError(
                f"this case has `{spare[close[0]]}` where others have `{source.name}`",
                place=locate(record, spare[close[0]], place),
                hint=f"Correct it, or add `{source.name}` as null.",
            )
    return Plan(list(record), columns, place, table=False)


def _blank(record: dict[str, Json], plan: Plan) -> dict[str, Json]:
    """An empty case that knows the lines of the record's keys, if the record does."""
    if not isinstance(record, LocatedDict):
        return {}
    case, names = LocatedDict(), list(record)
    case.lines = {
        target[0]: record.lines[names[at]] for at, target, _ in plan.steps if names[at] in record.lines
    }
    return case


def _with_sources(records: Rows, columns: ColumnMapping) -> Rows:
    """The records, held back until every source has been seen in one of them."""
    paths = [source.name for source in columns.sources if "." in source.name]
    missing = {folded(source.name) for source in columns.sources}
    held: list[tuple[Json, Place]] = []
    names: dict[str, None] = {}
    for record, place in records:
        if isinstance(record, dict):
            for path in paths:
                _lift(record, path)
            if missing:
                missing -= {folded(name) for name in record if name not in names}
                names |= dict.fromkeys(record)
        held.append((record, place))
        if not missing:
            yield from held
            held.clear()
    if held and names:
        columns.require(names, "key", held[0][1])
    yield from held


def _lift(record: dict[str, Json], path: str) -> None:
    """Make a nested value, such as `vars.question`, a key of the record."""
    value: Json = record
    for key in path.split("."):
        if not isinstance(value, dict) or key not in value:
            return
        value = value[key]
    record.setdefault(path, value)

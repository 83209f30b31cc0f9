"""Finding a suite's case files and reading their rows."""

import re
from pathlib import Path

from agentgate.canonical import Json
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.formats.delimited import read_delimited
from agentgate.datasets.formats.json import json_records
from agentgate.datasets.objects import list_key, record_rows
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import Rows, locate
from agentgate.files.yaml import parse_yaml

_WORKBOOKS = (".xlsx", ".xlsm")
_SHEET = re.compile(r"(.+?\.xls[xm])#(.+)", re.IGNORECASE)


def read_case_rows(
    cases: Json, folder: Folder, place: Place, columns: Json = None, *, may_be_missing: bool = False
) -> Rows:
    """Every case that a suite's `cases` holds or points at, each with its place.

    `columns` applies to files. Cases written in the config always use our own keys.
    """
    names = ColumnMapping(columns, place)
    entries = cases if isinstance(cases, list) else [] if cases is None else [cases]
    for index, entry in enumerate(entries):
        here = locate(entries, index, place)
        if not isinstance(entry, str):
            yield entry, here
            continue
        pattern, sheet = found.groups() if (found := _SHEET.fullmatch(entry)) else (entry, None)
        if may_be_missing and not folder.has_match(pattern):
            continue
        for file in folder.expand_glob(pattern, here):
            rows = _file_rows(file, sheet, folder, names, here)
            if (first := next(rows, None)) is None:
                raise UsageError(
                    "it holds no cases",
                    place=Place(folder.display_name(file)),
                    hint="Add one, or remove the file.",
                )
            yield first
            yield from rows


def _file_rows(file: str, sheet: str | None, folder: Folder, columns: ColumnMapping, named_at: Place) -> Rows:
    suffix, name = Path(file).suffix.lower(), folder.display_name(file)
    if suffix in _WORKBOOKS:
        # Imported late, so that only those who use workbooks wait for their reader to load.
        from agentgate.datasets.formats.xlsx import read_workbook

        return read_workbook(folder.read_bytes(file, named_at), name, columns, sheet, named_at)
    if suffix not in _READERS:
        raise UsageError(
            f"cannot read cases from `{file}`",
            place=named_at,
            hint=f"Use one of: {', '.join([*_READERS, *_WORKBOOKS])}.",
        )
    text = folder.read_text(file, named_at)
    if "\0" in text[:2]:
        raise UsageError("it is not UTF-8 text", place=Place(name, 1), hint="Save the file as UTF-8.")
    if text.startswith("```"):
        raise UsageError(
            "it starts with a Markdown code fence", place=Place(name, 1), hint="Remove the lines with ```."
        )
    return _READERS[suffix](text, name, columns)


def _yaml_rows(text: str, name: str, columns: ColumnMapping) -> Rows:
    document, place = parse_yaml(text, name), Place(name, 1)
    if isinstance(document, dict):
        key = "cases" if list(document) == ["cases"] else list_key(document, columns, place)
        document = [document] if key is None else document[key]
    if not isinstance(document, list | None):
        raise UsageError("expected a list of cases", place=place, hint="Start each case with `- input: ...`.")
    rows = ((row, locate(document, index, place)) for index, row in enumerate(document or ()))
    return record_rows(rows, columns)


def _json_rows(text: str, name: str, columns: ColumnMapping) -> Rows:
    return record_rows(json_records(text, name, columns), columns)


_READERS = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".yaml": _yaml_rows,
    ".yml": _yaml_rows,
    ".csv": read_delimited,
    ".tsv": read_delimited,
}

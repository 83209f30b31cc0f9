"""Finds the case files that a suite names, and reads each with the reader for its format.

To add a format, write its reader in `datasets.formats` and add its suffix to `FORMATS`.
"""

import importlib
import re
from collections.abc import Callable
from pathlib import Path

from agentgate.canonical import Json
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.formats.base import CaseSource
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import Rows, locate
from agentgate.logs import get_logger

logger = get_logger(__name__)

FORMATS = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}
"""For each suffix, the module in `datasets.formats` whose `read_cases(source)` reads such a file.

A module is imported on first use, so nobody waits for the library of a format that they do not use.
"""

_WORKBOOK_AND_SHEET = re.compile(r"(.+?\.xls[xm])#(.+)", re.IGNORECASE)


def read_case_rows(
    cases: Json,
    folder: Folder,
    place: Place,
    columns: Json = None,
    *,
    may_be_missing: bool = False,
    holds_cases: bool = True,
) -> Rows:
    """Yield each case that a suite's `cases` holds or names a file of, unvalidated and with its place.

    `columns` applies to files only, since cases written in the config always use our own keys.
    With `may_be_missing`, a path or pattern that matches nothing is skipped. Without `holds_cases`, the
    rows will not be run, so that columns of expectations may go unused. Raises `UsageError`.
    """
    mapping = ColumnMapping(columns, place, holds_cases=holds_cases)
    if cases is None:
        return
    entries = cases if isinstance(cases, list) else [cases]
    for index, entry in enumerate(entries):
        entry_place = locate(entries, index, place)
        if not isinstance(entry, str):
            yield entry, entry_place
            continue
        pattern, sheet = _split_sheet(entry)
        if may_be_missing and not folder.has_match(pattern):
            continue
        for path in folder.expand_glob(pattern, entry_place):
            yield from _read_file(CaseSource(folder, path, sheet, mapping, entry_place))


def _split_sheet(entry: str) -> tuple[str, str | None]:
    """Split `cases.xlsx#Refunds` into the path and the sheet."""
    if match := _WORKBOOK_AND_SHEET.fullmatch(entry):
        return match[1], match[2]
    return entry, None


def _read_file(source: CaseSource) -> Rows:
    read_cases = _find_reader(source)
    logger.debug("Reading cases from %s", source.name)
    rows = read_cases(source)
    first = next(rows, None)
    if first is None:
        raise UsageError("it holds no cases", place=Place(source.name), hint="Add one, or remove the file.")
    yield first
    yield from rows


def _find_reader(source: CaseSource) -> Callable[[CaseSource], Rows]:
    module = FORMATS.get(Path(source.path).suffix.lower())
    if module is None:
        hint = f"Use one of: {', '.join(FORMATS)}."
        raise UsageError(f"cannot read cases from `{source.path}`", place=source.named_at, hint=hint)
    format_module = importlib.import_module(f"agentgate.datasets.formats.{module}")
    reader: Callable[[CaseSource], Rows] = format_module.read_cases
    return reader

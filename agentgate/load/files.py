"""Finding a suite's case files and reading their rows."""

import glob
import os
import re
from dataclasses import field
from pathlib import Path

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.load.columns import Columns
from agentgate.load.delimited import delimited_rows
from agentgate.load.json import json_records
from agentgate.load.records import list_key, record_rows
from agentgate.load.text import Rows, decode_text, place_of, read_bytes
from agentgate.load.validate import nearest
from agentgate.load.yaml import parse_yaml
from agentgate.record import record

_WORKBOOKS = (".xlsx", ".xlsm")
_SHEET = re.compile(r"(.+?\.xls[xm])#(.+)", re.IGNORECASE)


@record
class Folder:
    """The folder that a config's paths are relative to, as the user named it."""

    path: Path
    read: dict[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """Each file that was read through it, by its name."""

    def name(self, relative: str) -> str:
        return os.path.normpath(self.path / relative)

    def text(self, relative: str, named_at: Place) -> str:
        return decode_text(self.data(relative, named_at), self.name(relative))

    def data(self, relative: str, named_at: Place) -> bytes:
        name = self.name(relative)
        if name not in self.read:
            self.read[name] = read_bytes(self.existing(relative, named_at), name)
        return self.read[name]

    def existing(self, relative: str, named_at: Place) -> Path:
        path = self.path / relative
        if not os.path.isfile(path):  # noqa: PTH113 - unlike Path, this accepts any text
            others = sorted(os.listdir(path.parent)) if os.path.isdir(path.parent) else []  # noqa: PTH112, PTH208
            hint = "Paths are relative to the config file. "
            hint += nearest(path.name, others, "files there") if others else ""
            raise UsageError(f"there is no file `{relative}`", place=named_at, hint=hint.strip())
        return path

    def has(self, pattern: str) -> bool:
        return (self.path / pattern).exists() or bool(self._glob(pattern))

    def _glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, root_dir=self.path, recursive=True)  # noqa: PTH207 - it allows `..`

    def matching(self, pattern: str, named_at: Place) -> list[str]:
        if not glob.has_magic(pattern) or (self.path / pattern).is_file():
            return [pattern]
        found = self._glob(pattern)
        # Excel keeps a lock file named ~$cases.xlsx beside a workbook that is open.
        files = sorted(n for n in found if (self.path / n).is_file() and not Path(n).name.startswith("~$"))
        if not files:
            raise UsageError(
                f"no file matches `{pattern}`", place=named_at, hint="Paths are relative to the config file."
            )
        return files


def rows_of(
    cases: Json, folder: Folder, place: Place, columns: Json = None, *, may_be_missing: bool = False
) -> Rows:
    """Every case that a suite's `cases` holds or points at, each with its place.

    `columns` applies to files. Cases written in the config always use our own keys.
    """
    names = Columns(columns, place)
    entries = cases if isinstance(cases, list) else [] if cases is None else [cases]
    for index, entry in enumerate(entries):
        here = place_of(entries, index, place)
        if not isinstance(entry, str):
            yield entry, here
            continue
        pattern, sheet = found.groups() if (found := _SHEET.fullmatch(entry)) else (entry, None)
        if may_be_missing and not folder.has(pattern):
            continue
        for file in folder.matching(pattern, here):
            rows = _file_rows(file, sheet, folder, names, here)
            if (first := next(rows, None)) is None:
                raise UsageError(
                    "it holds no cases", place=Place(folder.name(file)), hint="Add one, or remove the file."
                )
            yield first
            yield from rows


def _file_rows(file: str, sheet: str | None, folder: Folder, columns: Columns, named_at: Place) -> Rows:
    suffix, name = Path(file).suffix.lower(), folder.name(file)
    if suffix in _WORKBOOKS:
        # Imported late, so that only those who use workbooks wait for their reader to load.
        from agentgate.load.xlsx import xlsx_rows

        return xlsx_rows(folder.data(file, named_at), name, columns, sheet, named_at)
    if suffix not in _READERS:
        raise UsageError(
            f"cannot read cases from `{file}`",
            place=named_at,
            hint=f"Use one of: {', '.join([*_READERS, *_WORKBOOKS])}.",
        )
    text = folder.text(file, named_at)
    if "\0" in text[:2]:
        raise UsageError("it is not UTF-8 text", place=Place(name, 1), hint="Save the file as UTF-8.")
    if text.startswith("```"):
        raise UsageError(
            "it starts with a Markdown code fence", place=Place(name, 1), hint="Remove the lines with ```."
        )
    return _READERS[suffix](text, name, columns)


def _yaml_rows(text: str, name: str, columns: Columns) -> Rows:
    document, place = parse_yaml(text, name), Place(name, 1)
    if isinstance(document, dict):
        key = "cases" if list(document) == ["cases"] else list_key(document, columns, place)
        document = [document] if key is None else document[key]
    if not isinstance(document, list | None):
        raise UsageError("expected a list of cases", place=place, hint="Start each case with `- input: ...`.")
    rows = ((row, place_of(document, index, place)) for index, row in enumerate(document or ()))
    return record_rows(rows, columns)


def _json_rows(text: str, name: str, columns: Columns) -> Rows:
    return record_rows(json_records(text, name, columns), columns)


_READERS = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".yaml": _yaml_rows,
    ".yml": _yaml_rows,
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
}

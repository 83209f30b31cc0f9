"""Finding a suite's case files and reading their rows."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.load.jsonl import parse_jsonl
from agentgate.load.text import place_of, read_text
from agentgate.load.validate import nearest
from agentgate.load.yaml import parse_yaml

Rows = Iterator[tuple[Json, Place]]


@dataclass(frozen=True, slots=True)
class Folder:
    """The folder that a config's paths are relative to, as the user named it."""

    path: Path

    def name(self, relative: str) -> str:
        return os.path.normpath(self.path / relative)

    def text(self, relative: str, named_at: Place) -> str:
        path = self.path / relative
        if not os.path.isfile(path):  # noqa: PTH113 - unlike Path, this accepts any text
            others = sorted(os.listdir(path.parent)) if os.path.isdir(path.parent) else []  # noqa: PTH112, PTH208
            hint = "Paths are relative to the config file. "
            hint += nearest(path.name, others, "files there") if others else ""
            raise UsageError(f"there is no file `{relative}`", place=named_at, hint=hint.strip())
        return read_text(path, self.name(relative))

    def matching(self, pattern: str, named_at: Place) -> list[str]:
        if not glob.has_magic(pattern) or (self.path / pattern).is_file():
            return [pattern]
        found = glob.glob(pattern, root_dir=self.path, recursive=True)  # noqa: PTH207 - it allows `..`
        files = sorted(name for name in found if (self.path / name).is_file())
        if not files:
            raise UsageError(
                f"no file matches `{pattern}`", place=named_at, hint="Paths are relative to the config file."
            )
        return files


def _yaml_rows(text: str, name: str) -> Rows:
    document, place = parse_yaml(text, name), Place(name, 1)
    if isinstance(document, dict) and list(document) == ["cases"]:
        document = document["cases"]
    if not isinstance(document, list | None):
        raise UsageError("expected a list of cases", place=place, hint="Start each case with `- input: ...`.")
    for index, row in enumerate(document or ()):
        yield row, place_of(document, index, place)


_READERS = {".jsonl": parse_jsonl, ".ndjson": parse_jsonl, ".yaml": _yaml_rows, ".yml": _yaml_rows}


def rows_of(cases: Json, folder: Folder, place: Place, columns: Json = None) -> Rows:
    """Every case that a suite's `cases` holds or points at, each with its place."""
    entries = cases if isinstance(cases, list) else [] if cases is None else [cases]
    for index, entry in enumerate(entries):
        here = place_of(entries, index, place)
        if not isinstance(entry, str):
            yield entry, here
            continue
        for file in folder.matching(entry, here):
            yield from _file_rows(file, folder, here)


def _file_rows(file: str, folder: Folder, named_at: Place) -> Rows:
    reader = _READERS.get(Path(file).suffix.lower())
    if reader is None:
        raise UsageError(
            f"cannot read cases from `{file}`", place=named_at, hint=f"Use one of: {', '.join(_READERS)}."
        )
    empty = True
    for row in reader(folder.text(file, named_at), folder.name(file)):
        empty = False
        yield row
    if empty:
        raise UsageError(
            "it holds no cases", place=Place(folder.name(file)), hint="Add one, or remove the file."
        )

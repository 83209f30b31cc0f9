"""The new file that drafted cases go to. No file that was there before is ever written."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.generate.append import format_case_as_yaml
from agentgate.phrase import escape_controls
from agentgate.store.atomic_file import write_file

_SUFFIXES = (".yaml", ".yml", ".jsonl", ".json")


def find_unused_path(path: Path) -> Path:
    """This one, or else the same with the first number that no file has."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def render_cases(cases: Sequence[dict[str, Json]], suffix: str = ".yaml", remark: str = "") -> str:
    if suffix.lower() == ".jsonl":
        return "".join(f"{canonical.to_json(case)}\n" for case in cases)
    if suffix.lower() == ".json":
        return "[\n" + ",\n".join(map(canonical.to_json, cases)) + "\n]\n"
    # A reviewer must see marks that reorder text. They stand only between double quotes, which read escapes.
    body = escape_controls("\n".join(map(format_case_as_yaml, cases)))
    return "".join(f"# {line}\n" for line in remark.splitlines()) + body


class CaseFileWriter:
    def __init__(self, path: Path, remark: str = "") -> None:
        """`remark` heads a YAML file. Raises `UsageError` for a path that is taken or of no known format."""
        if path.suffix.lower() not in _SUFFIXES:
            hint = f"End its name with one of: {', '.join(_SUFFIXES)}."
            raise UsageError("cannot write cases in this format", place=Place(str(path)), hint=hint)
        if os.path.lexists(path):
            hint = f"Nothing is overwritten. Name a new file, such as `{find_unused_path(path)}`."
            raise UsageError("it already exists", place=Place(str(path)), hint=hint)
        self.path = path
        self.saved = 0
        """How many cases the file holds. With none there is no file, as an empty one would not load."""
        self._remark = remark
        self._written: bytes | None = None

    def save(self, cases: Sequence[dict[str, Json]]) -> None:
        """All the cases so far. If someone else has made or edited the file meanwhile, another is begun."""
        if len(cases) == self.saved:
            return
        data = render_cases(cases, self.path.suffix, self._remark).encode()
        try:
            if self._written is None or not self.path.is_file() or self.path.read_bytes() != self._written:
                self._claim(data)
            else:
                write_file(self.path, data)
        except OSError as error:
            raise AgentgateError(f"cannot write it: {error.strerror}", place=Place(str(self.path))) from None
        self._written, self.saved = data, len(cases)

    def _claim(self, data: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                self.path.touch(exist_ok=False)
                break
            except FileExistsError:
                self.path = find_unused_path(self.path)
        try:
            write_file(self.path, data)
        except AgentgateError:
            self.path.unlink()
            raise

"""Reads the files that a config refers to, by paths that are relative to the config's folder."""

import glob
import os
from dataclasses import field
from pathlib import Path

from agentgate.errors import Place, UsageError
from agentgate.files.text import decode_text, read_bytes
from agentgate.files.validation import suggest_name
from agentgate.record import record

_RELATIVE_PATH_HINT = "Paths are relative to the config file."
# Excel keeps a lock file named ~$cases.xlsx beside a workbook that is open.
_EXCEL_LOCK_PREFIX = "~$"


@record
class Folder:
    """The folder that a config's paths are relative to. It reads each file once and remembers it.

    Methods that take `named_at`, the place where the user wrote the path, raise a `UsageError`
    that points there if the file is missing.
    """

    path: Path
    """The folder as the user named it, so that messages show paths that the user recognises."""
    contents: dict[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """Every file that has been read through this object, by its display name."""

    def display_name(self, relative: str) -> str:
        """Return the path by which messages refer to a file."""
        return os.path.normpath(self.path / relative)

    def read_text(self, relative: str, named_at: Place) -> str:
        return decode_text(self.read_bytes(relative, named_at), self.display_name(relative))

    def read_bytes(self, relative: str, named_at: Place) -> bytes:
        name = self.display_name(relative)
        if name not in self.contents:
            self.contents[name] = read_bytes(self.require_file(relative, named_at), name)
        return self.contents[name]

    def require_file(self, relative: str, named_at: Place) -> Path:
        """Return the path of a file that must exist."""
        path = self.path / relative
        # Unlike the methods of `Path`, `os.path` accepts any text, such as a name that is too long.
        if os.path.isfile(path):  # noqa: PTH113
            return path
        hint = _RELATIVE_PATH_HINT
        if os.path.isdir(path.parent) and (siblings := sorted(os.listdir(path.parent))):  # noqa: PTH112, PTH208
            hint += " " + suggest_name(path.name, siblings, "files there")
        raise UsageError(f"there is no file `{relative}`", place=named_at, hint=hint)

    def has_match(self, pattern: str) -> bool:
        """Return whether anything exists under this path or glob pattern."""
        return (self.path / pattern).exists() or bool(self._glob(pattern))

    def expand_glob(self, pattern: str, named_at: Place) -> list[str]:
        """Return the files that a pattern matches, sorted. A plain path is returned without a check."""
        if not glob.has_magic(pattern) or (self.path / pattern).is_file():
            return [pattern]
        files = sorted(
            name
            for name in self._glob(pattern)
            if (self.path / name).is_file() and not Path(name).name.startswith(_EXCEL_LOCK_PREFIX)
        )
        if not files:
            raise UsageError(f"no file matches `{pattern}`", place=named_at, hint=_RELATIVE_PATH_HINT)
        return files

    def _glob(self, pattern: str) -> list[str]:
        # Unlike `Path.glob`, this allows `..` in the pattern.
        return glob.glob(pattern, root_dir=self.path, recursive=True)  # noqa: PTH207

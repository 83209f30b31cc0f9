"""Reads the source files in which `init` looks for an agent, within limits on their number and size."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MAX_FILES = 2_000
_MAX_FILE_BYTES = 200_000
_SKIPPED_FOLDERS = frozenset(
    {"node_modules", "site-packages", "build", "dist", "tests", "test", "__tests__", "docs", "examples"}
)


def read_source_files(folder: Path, is_source: Callable[[str], object]) -> Iterator[tuple[Path, bytes]]:
    """Yield each readable file of the project's own whose name `is_source` accepts, with its content."""
    paths = (path for path in _list_files(folder) if is_source(path.name))
    for path in islice(paths, _MAX_FILES):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
                yield path, path.read_bytes()


def _list_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        folders[:] = sorted(it for it in folders if not it.startswith(".") and it not in _SKIPPED_FOLDERS)
        yield from (Path(parent, name) for name in sorted(files))

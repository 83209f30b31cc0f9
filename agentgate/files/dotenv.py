"""Finds and reads a project's `.env` files, with python-dotenv as the agent most likely does."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path

from agentgate import limits
from agentgate.errors import UsageError
from agentgate.files.text import read_text

_TEMPLATE_SUFFIXES = (".example", ".sample", ".template", ".dist")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__", "venv")
# Every command that loads a project pays for this search, and the config may lie in a home folder.
_MAX_FOLDERS_BELOW = 300


def read_dotenv(file: Path) -> dict[str, str]:
    """Return the variables of a `.env` file, or none if there is no such file. Raises `UsageError`."""
    if not file.is_file():
        return {}
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    # Lines that are not assignments are dropped first, or the library would print a warning for each.
    statements = parse_stream(StringIO(read_text(file, str(file))))
    text = "".join(statement.original.string for statement in statements if not statement.error)
    values = dotenv_values(stream=StringIO(text))
    return {name: value for name, value in values.items() if value is not None}


def find_nearest_dotenv(folder: Path) -> Path | None:
    """Return the `.env` in this folder, or the nearest one above it within its repository."""
    return next(filter(Path.is_file, list_dotenv_places(folder)), None)


def list_dotenv_places(folder: Path) -> list[Path]:
    """Return the paths at which `find_nearest_dotenv` looks. The last is at the top of the repository."""
    return [place / ".env" for place in _list_folders_above(folder)]


def list_dotenv_files(folder: Path) -> Iterator[Path]:
    """Yield the files that an agent in this folder may load, such as `.env.local` or `app/.env`."""
    below = islice(_walk_folders(folder.resolve()), _MAX_FOLDERS_BELOW)
    above = (_list_entries(str(place)) for place in _list_folders_above(folder)[1:])
    for entries in (*below, *above):
        for entry in entries:
            is_dotenv = entry.name.startswith(".env") or entry.name.endswith(".env")
            if is_dotenv and not entry.name.endswith(_TEMPLATE_SUFFIXES):
                with suppress(OSError):
                    if entry.is_file() and entry.stat().st_size <= limits.MB:
                        yield Path(entry.path)


def is_contradicted(variables: Mapping[str, str], folder: Path) -> bool:
    """Return whether one of the project's files, such as `.env.test`, gives a variable another value.

    A loader leaves alone what is already set, so exporting the variables would override that file.
    """
    for file in list_dotenv_files(folder):
        with suppress(UsageError):
            if any(variables.get(name, value) != value for name, value in read_dotenv(file).items()):
                return True
    return False


def _list_folders_above(folder: Path) -> list[Path]:
    """The folder and its parents up to the top of its repository. Outside one, just the folder."""
    folder = folder.resolve()
    folders = [folder, *folder.parents]
    for depth, place in enumerate(folders):
        if (place / ".git").exists():
            return folders[: depth + 1]
    return [folder]


def _walk_folders(top: Path) -> Iterator[list[os.DirEntry[str]]]:
    """Yield the entries of each folder, the nearest first, so that a limit cuts off the deepest."""
    folders = [str(top)]
    for folder in folders:
        entries = _list_entries(folder)
        yield entries
        folders += sorted(
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False)
            and not entry.name.startswith(".")
            and entry.name not in _SKIPPED_FOLDERS
        )


def _list_entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []

"""Searches the `.env` and source files near the config for another address of a model provider.

An agent that chooses its own address there cannot safely be pointed at the proxy.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agentgate.errors import Place

_FRONT_BYTES = 1 << 20
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_NOT_THE_AGENTS = {".git", ".agentgate", "node_modules", "site-packages", "__pycache__"}
_MOST_FOLDERS = 2000
_SOURCES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh")
# A variable's name, and what follows `getenv(NAME,`, `get(NAME) or`, `env.NAME ??` or `${NAME:-`.
_FALLBACK = (
    r"""(?:(?:getenv|get|setdefault)\(\s*["']({0})["']\s*(?:,|\)\s*or\b)"""
    r"""|env(?:\.|\[["'])({0})(?:["']\])?\s*(?:\|\||\?\?)=?|\$\{{({0}):-)\s*(.*)"""
)
_NO_ADDRESS = re.compile(r"""None|null|undefined|""|''|[)}]|(?:os|process)\.""")


def dotenvs_near(*folders: Path) -> dict[Path, str]:
    """The `.env` files that the agent may load. `load_dotenv()` starts at the file that calls it."""
    places: set[Path] = set()
    for folder in {folder.resolve() for folder in folders}:
        places.update(_above(folder), islice(_below(folder), _MOST_FOLDERS))
    return {path: text for place in sorted(places) for path, text in _texts_in(place, _is_dotenv)}


def fallbacks_below(folder: Path, addresses: Mapping[str, str]) -> Iterator[tuple[Place, str]]:
    """Where source code has another default than this address for its variable."""
    pattern = re.compile(_FALLBACK.format("|".join(addresses)))
    for place in islice(_below(folder), _MOST_FOLDERS if addresses else 0):
        for path, text in _texts_in(place, lambda name: name.endswith(_SOURCES)):
            for found in pattern.finditer(text) if any(name in text for name in addresses) else ():
                variable, default = found[1] or found[2] or found[3], found[4]
                if addresses[variable] not in default and not _NO_ADDRESS.match(default):
                    yield Place(os.path.relpath(path), text.count("\n", 0, found.start()) + 1), variable


def _is_dotenv(name: str) -> bool:
    return name.startswith(".env") and not name.endswith(_TEMPLATES)


def _texts_in(folder: Path, wanted: Callable[[str], bool]) -> Iterator[tuple[Path, str]]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 - a Path for every file is slow
    except OSError:
        names = [".env"]
    for path in (folder / name for name in sorted(names) if wanted(name)):
        with suppress(OSError):
            if path.is_file():
                with path.open(errors="replace") as file:
                    yield path, file.read(_FRONT_BYTES)


def _above(folder: Path) -> Iterator[Path]:
    for place in (folder, *folder.parents):
        yield place
        if (place / ".git").exists():
            return


def _below(folder: Path) -> Iterator[Path]:
    """The nearest first, so that a limit cuts off the deepest."""
    waiting = deque([folder])
    while waiting:
        yield (place := waiting.popleft())
        with suppress(OSError), os.scandir(place) as entries:
            names = {entry.name for entry in entries if entry.is_dir(follow_symlinks=False)}
            if place == folder or not (place / "pyvenv.cfg").exists():
                waiting += (place / name for name in sorted(names - _NOT_THE_AGENTS))

"""Learns which files a Python or Node program really loads, from scripts that run inside its processes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from agentgate import canonical

_SCRIPTS = Path(__file__).absolute().with_name("scripts")
_OWN_PACKAGE = _SCRIPTS.parent.parent.resolve()
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules"})


class LoadLog:
    """A file to which the processes that are given `build_variables` append the paths that they load."""

    def __init__(self, file: Path) -> None:
        file.touch()
        self._file = file
        self._position = 0
        self._paths: set[Path] = set()
        self.other_paths: set[Path] = set()
        """As of the last `read`, the folders that were listed and the files that were not found."""
        self.missing_modules: set[tuple[str, Path]] = set()
        """As of the last `read`, each Python module that was not found, with the file that imports it."""

    def build_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `environment`."""
        preload = f"--require {canonical.to_json(str(_SCRIPTS / 'log_loads.cjs'))}"
        return {
            "AGENTGATE_LOADS": str(self._file),
            "PYTHONPATH": os.pathsep.join(filter(None, (str(_SCRIPTS), environment.get("PYTHONPATH")))),
            "NODE_OPTIONS": f"{environment.get('NODE_OPTIONS', '')} {preload}".strip(),
        }

    def read(self) -> set[Path]:
        """Return the existing files that have been loaded so far, apart from agentgate's own.

        Links in the paths are not resolved. Raises `OSError`.
        """
        with self._file.open("rb") as file:
            file.seek(self._position)
            *names, unfinished = file.read().split(b"\0")
            self._position = file.tell() - len(unfinished)
        entries = set(map(os.fsdecode, names))
        paths = {Path(entry) for entry in entries if entry.startswith("/")} - self._paths
        imports = (entry.partition(":") for entry in entries if not entry.startswith("/"))
        self.missing_modules.update((module, Path(importer)) for module, _, importer in imports)
        files = set(filter(is_file, paths))
        self.other_paths |= paths - files
        self._paths.update(file for file in files if not file.resolve().is_relative_to(_OWN_PACKAGE))
        return set(self._paths)


def install_in_virtualenv(virtualenv: Path) -> None:
    """Have this virtualenv's Python log its loads even under a command that sets its own PYTHONPATH."""
    for packages in virtualenv.glob("lib/python*/site-packages"):
        (packages / "_agentgate_loads.py").write_bytes((_SCRIPTS / "sitecustomize.py").read_bytes())
        (packages / "_agentgate_loads.pth").write_text("import _agentgate_loads\n")


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, for a name that may be any word of a command line."""
    return os.path.isfile(path)  # noqa: PTH113 - this one never raises


def is_installed(path: Path) -> bool:
    """Return whether the file belongs to an installed package."""
    return not _PACKAGE_FOLDERS.isdisjoint(path.parts)


class CopyFinder:
    """Recognises installed copies of a repository's files, by their name and content."""

    def __init__(self, repository: Path, paths: Iterable[str]) -> None:
        self._repository = repository
        self._paths_by_name: dict[str, list[str]] = {}
        for path in paths:
            self._paths_by_name.setdefault(path.rpartition("/")[2], []).append(path)

    def find_original(self, copy: Path) -> str | None:
        """Return the path in the repository of which this file is a copy. An empty file is a copy of none."""
        for path in self._paths_by_name.get(copy.name, ()):
            original = self._repository / path
            has_same_size = is_file(original) and original.stat().st_size == copy.stat().st_size > 0
            if has_same_size and original.read_bytes() == copy.read_bytes():
                return path
        return None

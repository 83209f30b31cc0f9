"""Shows that what runs as the base is the base commit, and all of it. Only then may it clear a change.

The evidence is the checkout itself, and the files that the base's processes really loaded.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path

from agentgate.errors import AgentgateError
from agentgate.record import keyword_record
from agentgate.runner.git import SOURCE_FILE, list_git_paths, run_git
from agentgate.runner.load_log import CopyFinder, LoadLog, is_file, is_installed

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\n")
_MAX_POINTER_BYTES = 1024
_SUBMODULE_MODE = "160000"
_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
_FIND_MODULES = "import sys, importlib.util as u; print(*filter(u.find_spec, sys.argv[1:]))"


class BaseNotIsolated(AgentgateError):
    """The base cannot be run apart from the head."""


@keyword_record
class BaseProof:
    """What is needed to tell, from the files that the base's agents load, whose code they run."""

    logs: Mapping[str, LoadLog]
    """By suite, the log of each agent of the base that runs in a process."""
    head: Path
    scratch: Path
    """The folder that holds the base's checkout and its virtualenv."""
    checkout: Path
    changed_files: Sequence[str]
    changed_packages: Sequence[Path]
    """If the change edits a dependency file, the folders in which the head's packages are installed."""
    head_environment: Mapping[str, str] = field(repr=False)

    def find_doubt(self, suites: Iterable[str], step_logs: Collection[LoadLog] = ()) -> str:
        """Return why the trials so far of these suites are not shown to be the base's, or else nothing.

        `step_logs` are those of the base's environments, whose steps may be shell scripts that load nothing.
        """
        copies = CopyFinder(self.head, self.changed_files)
        try:
            logs = {self.logs[suite] for suite in suites if suite in self.logs}
            loads = [log.read() for log in logs]
            logs.update(step_logs)
            for file in sorted({file for log in logs for file in log.read()}):
                if doubt := self._describe_foreign_file(file.resolve(), copies):
                    return doubt
            if removed := self._find_removed_file(logs):
                return f"it looked in the change's checkout for `{removed}`, which the change removes"
            if lacking := self._find_lacking_packages(logs):
                return f"it lacks `{lacking}`, which is installed for the change; give it a `setup`"
        except OSError as error:
            return f"the files that it loaded cannot be read: {error.strerror}"
        if all(any(map(self._is_own, files)) for files in loads):
            return ""
        return (
            "it was not seen to load its own code, which can be seen in Python and Node only;"
            " give the address of a running copy instead"
        )

    def _is_own(self, file: Path) -> bool:
        return file.is_relative_to(self.scratch) or file.resolve().is_relative_to(self.scratch)

    def _find_removed_file(self, logs: Iterable[LoadLog]) -> str | None:
        """Return a file that the base missed because it opened or listed the head's folder for it."""
        removed = [path for path in self.changed_files if not os.path.lexists(self.head / path)]
        if not removed:
            return None
        sought = {os.path.realpath(path) for log in logs for path in log.other_paths}
        for path in removed:
            file = self.head / path
            if str(file) in sought or str(file.parent) in sought:
                return path
        return None

    def _find_lacking_packages(self, logs: Collection[LoadLog]) -> str | None:
        """An agent that catches its tools' errors answers wrongly without a package, and does not crash."""
        for file in sorted({file for log in logs for file in log.read()}):
            if file.suffix in _NODE_SUFFIXES and self._is_own_source(file):
                for folder in file.relative_to(self.checkout).parents:
                    packages = folder / "node_modules"
                    if (self.head / packages).is_dir() and not (self.checkout / packages).exists():
                        return str(packages)
        missing = {name for log in logs for name, file in log.missing_modules if self._is_own_source(file)}
        if not missing:
            return None
        command = ["python3", "-E", "-c", _FIND_MODULES, *sorted(missing)]
        found = subprocess.run(
            command, cwd="/", env=self.head_environment, capture_output=True, text=True, check=False
        )
        return next(iter(found.stdout.split()), None)

    def _is_own_source(self, file: Path) -> bool:
        return file.is_relative_to(self.checkout) and not is_installed(file)

    def _names_head(self, file: Path) -> bool:
        """Code can hand such a path to a shell or a native library, whose reads are not seen."""
        if not SOURCE_FILE.fullmatch(file.name):
            return False
        head = re.escape(os.fsencode(self.head))
        return bool(re.search(rb"""(?:^|[\s"'`=:])%b[/"'`\s]""" % head, file.read_bytes()))

    def _describe_foreign_file(self, file: Path, copies: CopyFinder) -> str:
        if self._is_own_source(file):
            if self._names_head(file):
                return f"its `{file.relative_to(self.checkout)}` holds the path of the change's checkout"
            return ""
        if not file.is_relative_to(self.scratch):
            if file.is_relative_to(self.head) and not is_installed(file):
                return f"it loaded `{file.relative_to(self.head)}` from the change's checkout"
            if is_installed(file) and any(map(file.is_relative_to, self.changed_packages)):
                return f"the change edits its dependencies, and the base loaded the change's `{file.name}`"
        if original := copies.find_original(file):
            return f"it loaded an installed copy of the change's `{original}`"
        return ""


def complete_checkout(
    head: Path, base: Path, edited: Sequence[str], environment: Mapping[str, str]
) -> list[str]:
    """Fill in the base's Git LFS files, and return those of the `edited` files that really differ.

    `edited` lists the base's files that differ on disk in the head. Raises `BaseNotIsolated` if the base
    lacks something that the head's checkout has.
    """
    base_index = _read_index(base, environment)
    if any(entry.startswith(_SUBMODULE_MODE) for entry in base_index.values()):
        raise BaseNotIsolated("it has submodules")
    large_files = {path for path in base_index if _restore_large_file(path, head, base, environment)}
    differing = [path for path in edited if not _has_same_text(head / path, base / path)]

    head_index = _read_index(head, environment)
    modified = set(list_git_paths(head, environment, "ls-files", "--modified"))
    filtered = set(list_git_paths(base, environment, "ls-files", ":(exclude,attr:!filter)"))
    for path in differing:
        if path in large_files or not is_file(head / path):
            continue
        is_same_in_git = head_index.get(path) == base_index.get(path) and path not in modified
        if is_same_in_git or path in filtered:
            raise BaseNotIsolated(f"a checkout of it lacks what git's settings here put into `{path}`")
    return differing


def _read_index(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the mode and the hash of each tracked file, by its path."""
    entries = (entry.partition("\t") for entry in list_git_paths(folder, environment, "ls-files", "--stage"))
    return {path: description for description, _, path in entries}


def _restore_large_file(path: str, head: Path, base: Path, environment: Mapping[str, str]) -> bool:
    """If the base's file is a Git LFS pointer, replace it with its content. Return whether it was one."""
    file = base / path
    if file.is_symlink() or not is_file(file) or file.stat().st_size > _MAX_POINTER_BYTES:
        return False
    pointer = _LFS_POINTER.match(file.read_bytes())
    if pointer is None or _has_same_text(head / path, file):
        return False
    digest = pointer[1].decode()
    git_folder = head / (run_git(head, environment, "rev-parse", "--git-common-dir") or ".git")
    for source in (head / path, git_folder / "lfs/objects" / digest[:2] / digest[2:4] / digest):
        if is_file(source):
            with source.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() == digest:
                    shutil.copyfile(source, file)
                    return True
    raise BaseNotIsolated(f"its version of `{path}` is in Git LFS, and has not been fetched")


def _has_same_text(one: Path, other: Path) -> bool:
    """Return whether two files are equal but for their line endings."""
    if not (is_file(one) and is_file(other)):
        return False
    smaller, larger = sorted(file.stat().st_size for file in (one, other))
    if larger > 2 * smaller:
        return False
    return one.read_bytes().replace(b"\r\n", b"\n") == other.read_bytes().replace(b"\r\n", b"\n")

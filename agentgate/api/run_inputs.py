"""Digests of what a run depends on outside git: the environment variables, and untracked or ignored files.

They differ from machine to machine, so unlike the fingerprint they do not have to agree between shards.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agentgate import canonical, limits
from agentgate.records.run import LocalInputs
from agentgate.runner.git import REGENERATED, GitFailed, list_git_paths
from agentgate.runner.request import RunRequest

# These differ between two terminals, or between two attempts of one job, and mean nothing to an agent.
_SESSION_VARIABLE = re.compile(
    r"_|HOME|TMPDIR|PWD|OLDPWD|SHLVL|HOSTNAME|COLUMNS|LINES|DISPLAY|WINDOWID|STY|INVOCATION_ID"
    r"|JOURNAL_STREAM|SYSTEMD_EXEC_PID|ImageVersion|PYTEST_CURRENT_TEST|SECURITYSESSIONID|GPG_TTY"
    r"|(?:GITHUB|RUNNER|SSH|TERM|TMUX|ITERM|KITTY|WT|VSCODE|XDG_SESSION|DBUS|GNOME)(?:_.*)?"
)
# Files beyond this number are compared by size and time, as large files are.
_MAX_FILES_READ = 2000
# Outside git the config may lie in a home folder, which is far too large to walk whole.
_MAX_FILES_OUTSIDE_GIT = 2000
_MAX_FILES = 100_000
# Enough to notice a change, and too little to confirm a guess at a secret.
_DIGEST_LENGTH = 6
# Git tracks where these point, and not what is there.
_LINK_AND_SUBMODULE_MODES = ("120000", "160000")


def digest_local_inputs(request: RunRequest) -> LocalInputs:
    return LocalInputs(digest_variables(request), _digest_files(request))


def digest_variables(request: RunRequest) -> str:
    return hashlib.sha256(ascii(list_variables(request)).encode()).hexdigest()[:_DIGEST_LENGTH]


def list_variables(request: RunRequest) -> list[tuple[str, str]]:
    """Return the names and values of the variables that may mean something to an agent, in order."""
    return sorted(item for item in request.environment.items() if not _SESSION_VARIABLE.fullmatch(item[0]))


def _digest_files(request: RunRequest) -> str:
    project = request.project
    # The config and the cases are compared by meaning, and the command's own outputs are no inputs.
    named = {project.file, *map(Path, {case.place.file for case in project.cases}), *request.own_files}
    excluded = {file.resolve() for file in named}
    files = [file for file in islice(_list_files(request), _MAX_FILES) if file not in excluded]
    entries = []
    for number, file in enumerate(files):
        with suppress(OSError):
            status = file.stat()
            state = f"{status.st_size} {status.st_mtime_ns}"
            if file.is_file() and number < _MAX_FILES_READ and status.st_size < limits.MB:
                state = canonical.sha256(file.read_bytes())
            entries.append(f"{os.path.relpath(file, project.root)!a} {state}")
    return canonical.digest(entries)[:_DIGEST_LENGTH]


def _list_files(request: RunRequest) -> Iterator[Path]:
    root = request.project.root
    try:
        names = list_git_paths(root, request.environment, "ls-files", "--others", "--directory", "--", ":/")
        index = list_git_paths(root, request.environment, "ls-files", "--stage", "--", ":/")
    except GitFailed:
        yield from islice(walk_files(root), _MAX_FILES_OUTSIDE_GIT)
        return
    names += (entry.partition("\t")[2] for entry in index if entry.startswith(_LINK_AND_SUBMODULE_MODES))
    for name in names:
        path = Path(os.path.realpath(root / name))
        is_folder = os.path.isdir(path)  # noqa: PTH112 - this one never raises
        if REGENERATED.search(name) or (is_folder and REGENERATED.search(f"{name}/")):
            continue
        if is_folder:
            yield from walk_files(path)
        else:
            yield path


def walk_files(top: Path) -> Iterator[Path]:
    """Yield the files under a folder breadth first, without installed packages, caches and logs."""
    folders = [top]
    for folder in folders:
        _, subfolders, files = next(os.walk(folder), ("", [], []))
        if "pyvenv.cfg" not in files:
            yield from (folder / name for name in sorted(files) if not REGENERATED.search(name))
            folders += (folder / name for name in sorted(subfolders) if not REGENERATED.search(f"{name}/"))
        del folders[_MAX_FILES:]

"""The folders in which trials work, and the means to find those that a killed run left behind.

A run keeps its workspaces in one locked temporary folder. Beside each workspace is a note of how to tear it
down, so a later run of the same project can do that once the lock is free.
"""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from pydantic import TypeAdapter

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.record import record
from agentgate.records.environment import EnvironmentStep, UnreadFile
from agentgate.runner.scratch import claim_abandoned_folders, lock_folder

_NOTE = "trial.json"
_WORKSPACE = "workspace"
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG, errno.EACCES)


@record
class WorkspaceNote:
    """All that is needed to run a step of one trial, even in a later run."""

    trial: str
    case: str
    metadata: Json
    teardown: EnvironmentStep | None
    timeout: float


_NOTE_ADAPTER = TypeAdapter(WorkspaceNote)


class WorkspaceFolders:
    """The workspaces of one version of a project in one run. Its methods raise `OSError`."""

    def __init__(self, project: Path) -> None:
        self._prefix = f"agentgate-trials-{canonical.sha256(os.fsencode(project))[:8]}-"
        self._root: Path | None = None
        self._exits = ExitStack()

    def create(self, note: WorkspaceNote) -> Path:
        """Return a new, empty workspace, whose parent holds no other."""
        if self._root is None:
            self._root = Path(tempfile.mkdtemp(prefix=self._prefix)).resolve()
            self._exits.enter_context(lock_folder(self._root))
        holder = Path(tempfile.mkdtemp(prefix="", dir=self._root))
        (holder / _NOTE).write_bytes(_NOTE_ADAPTER.dump_json(note))
        (holder / _WORKSPACE).mkdir()
        return holder / _WORKSPACE

    def claim_abandoned(self) -> Iterator[tuple[Path, WorkspaceNote]]:
        """Yield each workspace of a killed run. It is removed when the next one is asked for."""
        for root in claim_abandoned_folders(self._prefix):
            for file in sorted(root.glob(f"*/{_NOTE}")):
                try:
                    note = _NOTE_ADAPTER.validate_json(file.read_bytes())
                except (OSError, ValueError):
                    # The run was killed while it wrote the note, and so before the trial's setup.
                    continue
                yield file.with_name(_WORKSPACE), note
                remove_tree(file.parent)
            remove_tree(root)

    def close(self, *, is_torn_down: bool) -> None:
        """Give up the lock. Workspaces that have not been torn down are left for the next run."""
        with self._exits:
            if self._root and is_torn_down:
                remove_tree(self._root)


def remove_tree(folder: Path) -> None:
    """Remove a folder, with any folders in it that were made read-only. No link is followed."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def read_workspace_file(workspace: Path, name: str) -> str | UnreadFile:
    """Return the text of a regular file that really is in the workspace. Raises `OSError`."""
    path = Path(os.path.realpath(workspace / name))
    if not path.is_relative_to(workspace):
        return UnreadFile.OUTSIDE
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return UnreadFile.MISSING
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            data = file.read(limits.MAX_REPLY_BYTES + 1)
    except OSError as error:
        if error.errno in _NOT_THERE:
            return UnreadFile.MISSING
        raise
    if len(data) > limits.MAX_REPLY_BYTES:
        return UnreadFile.TOO_LARGE
    return data.decode("utf-8-sig", errors="replace")

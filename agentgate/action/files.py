"""The files that the action leaves in the workspace for later steps."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agentgate.action.log import Log
from agentgate.errors import AgentgateError
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder


def keep_file(log: Log, output: str, config: Path, name: str, data: bytes) -> None:
    """Write beside the config and name the file in `output`. A failure must not cost the verdict."""
    state = StateFolder(config)
    path = state.folder / name
    try:
        state.prepare()
        write_file(path, data)
    except AgentgateError as error:
        log.warning(str(error))
        return
    log.output(output, os.path.relpath(path))
    hand_to_the_owner(state.folder, state.folder / ".gitignore", path)


def keep_folder(config: Path, name: str, files: Mapping[str, bytes]) -> Path:
    """A folder beside the config that holds just these files, as a path from the workspace."""
    state = StateFolder(config)
    folder = state.folder / name
    state.prepare()
    # A checkout can bring a folder or a link of this name, and what it holds would pass for ours.
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    for member, data in files.items():
        write_file(folder / member, data)
    hand_to_the_owner(state.folder, state.folder / ".gitignore", folder, *folder.rglob("*"))
    return Path(os.path.relpath(folder))


def hand_to_the_owner(*paths: Path) -> None:
    """The container runs as root, and later steps do not."""
    with suppress(OSError):
        owner = Path.cwd().stat()
        for written in paths:
            os.chown(written, owner.st_uid, owner.st_gid, follow_symlinks=False)

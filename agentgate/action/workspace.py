"""Saves files in the job's workspace, in the state folder beside the config, for later steps to use."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from agentgate.action.job import JobContext
from agentgate.errors import AgentgateError
from agentgate.files.spooled import Content
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder


def save_output_file(context: JobContext, output: str, name: str, data: bytes | Iterable[bytes]) -> None:
    """Save a file and set the action's `output` to its path. A failure is only a warning."""
    state = StateFolder(context.inputs.config_file)
    path = state.folder / name
    try:
        state.prepare()
        write_file(path, data)
    except AgentgateError as error:
        context.log.warning(str(error))
        return
    context.log.set_output(output, os.path.relpath(path))
    chown_to_workspace_owner(state.folder, state.folder / ".gitignore", path)


def save_folder(context: JobContext, name: str, files: Mapping[str, Content]) -> Path:
    """Save a folder that holds exactly these files, and return its path relative to the workspace."""
    state = StateFolder(context.inputs.config_file)
    folder = state.folder / name
    state.prepare()
    # The checkout may hold a folder or a link of this name, whose content would be taken for ours.
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    for member, data in files.items():
        write_file(folder / member, data)
    chown_to_workspace_owner(state.folder, state.folder / ".gitignore", folder, *folder.rglob("*"))
    return Path(os.path.relpath(folder))


def chown_to_workspace_owner(*paths: Path) -> None:
    """Let later steps change these files. The container runs as root, and they do not."""
    with suppress(OSError):
        workspace = Path.cwd().stat()
        for path in paths:
            os.chown(path, workspace.st_uid, workspace.st_gid, follow_symlinks=False)

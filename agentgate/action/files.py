"""The files that the action leaves in the workspace for later steps."""

import os
from contextlib import suppress
from pathlib import Path

from agentgate.action.log import Log
from agentgate.errors import AgentgateError
from agentgate.store.runs import State, write_file


def keep_file(log: Log, output: str, config: Path, name: str, data: bytes) -> None:
    """Write beside the config and name the file in `output`. A failure must not cost the verdict."""
    state = State(config)
    path = state.folder / name
    try:
        state.prepare()
        write_file(path, data)
    except AgentgateError as error:
        log.warning(str(error))
        return
    log.output(output, os.path.relpath(path))
    hand_to_the_owner(state.folder, state.folder / ".gitignore", path)


def hand_to_the_owner(*paths: Path) -> None:
    """The container runs as root, and later steps do not."""
    with suppress(OSError):
        owner = Path.cwd().stat()
        for written in paths:
            os.chown(written, owner.st_uid, owner.st_gid, follow_symlinks=False)

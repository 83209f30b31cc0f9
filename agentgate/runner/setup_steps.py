"""Running a command that prepares a run, such as the user's `setup` or the git fetch of the base commit."""

import errno
import os
from collections.abc import Sequence

from agentgate.agents.base import Outage
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.errors import AgentgateError
from agentgate.logs import get_logger

logger = get_logger(__name__)


class SetupStepFailed(AgentgateError):
    """The command could not start, or exited with an error. `log` is the end of its output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log

    @property
    def is_disk_full(self) -> bool:
        """git, pip and npm report a full disk only in their output, in the operating system's words."""
        return os.strerror(errno.ENOSPC) in self.log


def bash_command(script: str) -> list[str]:
    """Return a command that runs a script as a workflow's `run:` step does, stopping at its first failure."""
    return ["bash", "-e", "-o", "pipefail", "-c", script]


async def run_setup_step(name: str, command: Sequence[str], where: ProcessContext) -> str:
    """Run the command and return the end of its output. Raises `SetupStepFailed`."""
    logger.debug("Running %s in %s", name, where.folder)
    try:
        child = await ChildProcess.spawn(command, where, {})
    except Outage as outage:
        raise SetupStepFailed(f"{name} failed: {outage}") from None
    try:
        await child.exited.wait()
    finally:
        await child.terminate()
    if child.exit_code:
        raise SetupStepFailed(f"{name} {child.exit_description}", child.log)
    return child.log

"""Running a preparation step, such as the user's `setup`, so that it can be interrupted cleanly."""

from collections.abc import Sequence

from agentgate.agents.base import Outage, ProcessContext
from agentgate.agents.process import ChildProcess
from agentgate.errors import AgentgateError


class SetupStepFailed(AgentgateError):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def bash_command(text: str) -> list[str]:
    """Like a workflow's `run:` step, a script stops at its first failing line."""
    return ["bash", "-e", "-o", "pipefail", "-c", text]


async def run_setup_step(what: str, command: Sequence[str], where: ProcessContext) -> str:
    """The end of what the command printed. Raises `StepFailed`."""
    try:
        child = await ChildProcess.spawn(command, where, {})
    except Outage as outage:
        raise SetupStepFailed(f"{what} failed: {outage}") from None
    try:
        await child.exited.wait()
    finally:
        await child.terminate()
    if child.exit_code:
        raise SetupStepFailed(f"{what} {child.exit_description}", child.log)
    return child.log

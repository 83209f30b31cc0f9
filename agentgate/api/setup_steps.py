"""Running a preparation step, such as the user's `setup`, so that it can be interrupted cleanly."""

import asyncio
import signal
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from agentgate.agents.base import Outage, ProcessContext
from agentgate.agents.process import ChildProcess
from agentgate.errors import AgentgateError

_T = TypeVar("_T")
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StepFailed(AgentgateError):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def script(text: str) -> list[str]:
    """Like a workflow's `run:` step, a script stops at its first failing line."""
    return ["bash", "-e", "-o", "pipefail", "-c", text]


async def run_step(what: str, command: Sequence[str], where: ProcessContext) -> str:
    """The end of what the command printed. Raises `StepFailed`."""
    try:
        child = await ChildProcess.spawn(command, where, {})
    except Outage as outage:
        raise StepFailed(f"{what} failed: {outage}") from None
    try:
        await child.exited.wait()
    finally:
        await child.terminate()
    if child.exit_code:
        raise StepFailed(f"{what} {child.exit_description}", child.log)
    return child.log


def interruptible(work: Coroutine[Any, Any, _T]) -> _T:
    """Run `work`, cancelling it once when told to end, so that its clean-up is never cut short."""

    async def main() -> _T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        signalled = False

        def cancel() -> None:
            nonlocal signalled
            if not signalled:
                signalled = True
                task.cancel()

        def on_error(_: object, context: dict[str, Any]) -> None:
            if isinstance(context.get("exception"), MemoryError):
                # The loop would go on, and a reply that lost a piece would be checked as if whole.
                starved.append(context["exception"])
                cancel()
            else:
                loop.default_exception_handler(context)

        loop.set_exception_handler(on_error)
        for number in before:
            loop.add_signal_handler(number, cancel)
        return await work

    starved: list[MemoryError] = []
    before = {
        number: signal.getsignal(number)
        for number in _ENDINGS
        if signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if starved:
            raise starved[0]

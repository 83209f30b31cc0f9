"""Runs a child process in its own process group, so that nothing that it starts can outlive it.

Agents, the user's checkers and set-up steps are all run through `ChildProcess`.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import cast

from agentgate import limits, memory
from agentgate.agents.base import Outage
from agentgate.agents.watchdog import Watchdog
from agentgate.agents.worker_limit import WorkerLimit
from agentgate.logs import get_logger
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.case import CaseKey

logger = get_logger(__name__)

# This is much more than is ever shown, because the start, where a secret may be cut in two, is dropped.
_MAX_LOG_BYTES = 32 * 1024
# How long to wait for pipes that a process outside the group, such as a daemon, still holds open.
_DRAIN_SECONDS = 0.5
# Node prints a native stack of about half this length after it has said that it has no memory.
_LAST_WORDS_CHARACTERS = 8000
_STDIN = 0
_STDOUT = 1

UNSET = "\0"
"""A variable with this value is removed from a child's environment."""


@record
class ProcessContext:
    """The working folder and the environment for child processes. It belongs to one run and one thread."""

    folder: Path
    environment: Mapping[str, str]
    in_container: bool = False
    """Whether agentgate runs in the action's container, where hints about set-up differ."""
    withheld_variables: frozenset[str] = frozenset()
    """Those of `environment` that child processes do not inherit."""
    dotenv_variables: frozenset[str] = frozenset()
    """Those of `environment` that come from the project's `.env`."""
    watchdog: Watchdog = field(default_factory=Watchdog, compare=False, repr=False)
    workers: WorkerLimit = field(default_factory=WorkerLimit, compare=False, repr=False)
    earlier_cases: dict[CaseKey, tuple[CaseKey, ...]] = field(default_factory=dict, compare=False, repr=False)
    """Filled by pools of workers: the last cases that a worker had run when it was first given each case."""

    @property
    def inherited_variables(self) -> Mapping[str, str]:
        if not self.withheld_variables:
            return self.environment
        return {name: it for name, it in self.environment.items() if name not in self.withheld_variables}


class ChildProcess(asyncio.SubprocessProtocol):
    """A running process. It keeps stdout, up to the maximum size of a reply, and the end of stderr.

    Whoever calls `spawn` must also call `terminate`, even if the process has exited.
    """

    _transport: asyncio.SubprocessTransport

    def __init__(self, watchdog: Watchdog, *, replies_on_stdout: bool) -> None:
        self.stdout = bytearray()
        self.oversized = False
        """Whether the process was killed because it printed more than a reply may hold."""
        self.exited = asyncio.Event()
        self._watchdog = watchdog
        self._replies_on_stdout = replies_on_stdout
        self._log = bytearray()
        self._drained = asyncio.Event()

    @classmethod
    async def spawn(
        cls,
        command: Sequence[str],
        context: ProcessContext,
        variables: Mapping[str, str],
        *,
        stdin: bytes | None = None,
        pass_fds: Sequence[int] = (),
    ) -> "ChildProcess":
        """Start `command`, with `variables` added to its environment. Raises `Outage` if it cannot run.

        A process that is given no `stdin` is not expected to reply, so its stdout goes into `log`.
        """
        # Python trusts cached bytecode when a file has the same size and second, even if it was edited.
        environment = {**context.inherited_variables, "PYTHONDONTWRITEBYTECODE": "1", **variables}
        child = cls(context.watchdog, replies_on_stdout=stdin is not None)
        try:
            transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: child,
                *command,
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                cwd=context.folder,
                env={name: value for name, value in environment.items() if value != UNSET},
                start_new_session=True,
                pass_fds=pass_fds,
            )
        # Python 3.11 waits for each child in a thread, and raises RuntimeError when it cannot start one.
        except (OSError, ValueError, RuntimeError) as error:
            memory.raise_if_out_of_memory(error)
            cause = getattr(error, "strerror", None) or error
            raise Outage(ErrorKind.REFUSED, f"cannot run `{command[0]}`: {cause}") from None
        except asyncio.CancelledError:
            if hasattr(child, "_transport"):
                child._kill_group()
            raise
        # The arguments are left out, because they may hold the values of environment variables.
        logger.debug("Started `%s` as process %d in %s", command[0], transport.get_pid(), context.folder)
        if stdin is not None:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(_STDIN))
            pipe.write(stdin)
            pipe.close()
        return child

    @property
    def log(self) -> str:
        """The end of what the process printed, apart from its reply."""
        return self._log.decode(errors="replace")

    def clear_log(self) -> None:
        self._log.clear()

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    @property
    def exit_description(self) -> str:
        """How the process ended, in words that follow its name in a sentence."""
        code = self.exit_code or 0
        if code < 0:
            return f"was ended by signal {-code}"
        return f"exited with code {code}"

    def raise_if_out_of_memory(self, name: str) -> None:
        """Raise `MemoryError` if the process has failed, and the end of its log blames a lack of memory."""
        if self.exit_code and memory.mentions_allocation_failure(self.log[-_LAST_WORDS_CHARACTERS:]):
            raise memory.ChildOutOfMemory(f"{name} {self.exit_description}")

    async def terminate(self, grace: float = 0) -> None:
        """Kill the whole group and read its remaining output. With `grace` seconds, SIGTERM comes first."""
        try:
            if grace and not self.exited.is_set():
                self._signal_group(signal.SIGTERM)
                await _wait_at_most(grace, self.exited)
        finally:
            self._kill_group()
            await _wait_at_most(_DRAIN_SECONDS, self._drained)
            self._transport.close()

    # The event loop calls the next four methods.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._watchdog.watch(self._transport.get_pid())

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd != _STDOUT or not self._replies_on_stdout:
            self._log += data
            del self._log[:-_MAX_LOG_BYTES]
        elif len(self.stdout) + len(data) <= limits.MAX_REPLY_BYTES:
            self.stdout += data
        else:
            self.oversized = True
            self._kill_group()

    def process_exited(self) -> None:
        self._kill_group()
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    def _kill_group(self) -> None:
        if not self.exited.is_set():
            self._signal_group(signal.SIGKILL)
            self._watchdog.forget(self._transport.get_pid())

    def _signal_group(self, number: int) -> None:
        """Call this only until the process has exited. After that, its id may belong to another process."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), number)


async def _wait_at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

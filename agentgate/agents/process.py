"""A child process in a group of its own, so that nothing it starts can outlive it."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

from agentgate import limits
from agentgate.agents import watchdog
from agentgate.agents.base import Outage, ProcessContext
from agentgate.net.errors import ErrorKind

# Much more than is ever shown, since the front, where a secret may be cut in two, is thrown away.
_LOG_BYTES = 32 * 1024
# How long to wait for pipes that a process outside the group, such as a daemon, still holds open.
_DRAIN_SECONDS = 0.5


class ChildProcess(asyncio.SubprocessProtocol):
    """Keeps what the process prints: stdout whole, up to the size of a reply, and the end of stderr."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, *, answers: bool) -> None:
        self.stdout = bytearray()
        self.oversized = False
        self.exited = asyncio.Event()
        self._answers = answers
        self._log = bytearray()
        self._drained = asyncio.Event()

    @classmethod
    async def spawn(
        cls,
        command: Sequence[str],
        where: ProcessContext,
        extra: Mapping[str, str],
        *,
        stdin: bytes | None = None,
        pass_fds: Sequence[int] = (),
    ) -> "ChildProcess":
        """Without `stdin` the process has no answer to give on stdout, which then joins its log."""
        # Python trusts cached bytecode when a file has the same size and second, even if it was edited.
        environment = {**where.environment, "PYTHONDONTWRITEBYTECODE": "1", **extra}
        child = cls(answers=stdin is not None)
        try:
            transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: child,
                *command,
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                cwd=where.folder,
                env=environment,
                start_new_session=True,
                pass_fds=pass_fds,
            )
        # Python 3.11 waits for each child in a thread, and raises RuntimeError when it can have no more.
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Outage(ErrorKind.REFUSED, f"cannot run `{command[0]}`: {cause}") from None
        except asyncio.CancelledError:
            if hasattr(child, "_transport"):
                child._signal(signal.SIGKILL)
            raise
        if stdin is not None:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            pipe.write(stdin)
            pipe.close()
        return child

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        watchdog.watch(self._transport.get_pid())

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd != 1 or not self._answers:
            self._log += data
            del self._log[:-_LOG_BYTES]
        elif len(self.stdout) + len(data) <= limits.MAX_REPLY_BYTES:
            self.stdout += data
        else:
            self.oversized = True
            self._signal(signal.SIGKILL)

    def process_exited(self) -> None:
        self._signal(signal.SIGKILL)
        watchdog.forget(self._transport.get_pid())
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    @property
    def log(self) -> str:
        return self._log.decode(errors="replace")

    def forget_log(self) -> None:
        self._log.clear()

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    @property
    def exit_description(self) -> str:
        code = self.exit_code or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"

    async def terminate(self, grace: float = 0) -> None:
        """End the whole group, asking first if there is a grace period, and read what it left."""
        try:
            if grace and not self.exited.is_set():
                self._signal(signal.SIGTERM)
                await _within(grace, self.exited)
        finally:
            self._signal(signal.SIGKILL)
            await _within(_DRAIN_SECONDS, self._drained)
            self._transport.close()

    def _signal(self, number: int) -> None:
        # Once the group is gone its id may be given to a stranger.
        if not self.exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)


async def _within(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

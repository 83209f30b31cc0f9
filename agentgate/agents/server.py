"""Starts the server that `agent.start` names, waits until it listens, and stops it after the run."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from agentgate.agents.base import Outage
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.logs import get_logger
from agentgate.net.errors import ErrorKind

logger = get_logger(__name__)

_POLL_SECONDS = 0.02
_CONNECT_SECONDS = 1
_STOP_GRACE_SECONDS = 2


def parse_host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    default_port = 443 if parts.scheme == "https" else 80
    return parts.hostname or "", parts.port or default_port


class ServerProcess:
    """The process of an agent's server. Before `start` it has no log, and `stop` does nothing."""

    def __init__(self, processes: ProcessContext) -> None:
        self._processes = processes
        self._child: ChildProcess | None = None

    async def start(
        self, command: Sequence[str], url: str, variables: Mapping[str, str], timeout: float
    ) -> None:
        """Run `command`, and return when it listens on the port in `url`. Raises `Outage`."""
        host, port = parse_host_and_port(url)
        if await _is_listening(host, port):
            # It is most likely an old server, whose responses would say nothing about the present code.
            raise Outage(
                ErrorKind.REFUSED,
                f"something already listens on {host}:{port}, before `agent.start` has run",
                hint="Stop it, choose another port, or remove `start` to test the server that is running.",
            )
        variables = {"PORT": str(port), "PYTHONUNBUFFERED": "1", **variables}
        child = await ChildProcess.spawn(command, self._processes, variables)
        self._child = child
        deadline = time.monotonic() + timeout
        while not await _is_listening(host, port):
            if child.exited.is_set() or time.monotonic() > deadline:
                what_happened = self.exit_description or f"ran for {timeout:g} s"
                await child.terminate()
                self.raise_if_out_of_memory()
                raise Outage(
                    ErrorKind.REFUSED,
                    f"`agent.start` {what_happened} without listening on {host}:{port}",
                    stderr=child.log,
                    hint="It must stay in the foreground and serve the port in `agent.url`.",
                )
            await asyncio.sleep(_POLL_SECONDS)
        logger.debug("The agent's server is listening on port %d", port)

    @property
    def log(self) -> str:
        return self._child.log if self._child else ""

    @property
    def exit_description(self) -> str:
        """How the server ended, or "" if it has not."""
        if self._child and self._child.exited.is_set():
            return self._child.exit_description
        return ""

    def raise_if_out_of_memory(self) -> None:
        if self._child:
            self._child.raise_if_out_of_memory("the agent's server")

    async def stop(self) -> None:
        if self._child:
            await self._child.terminate(grace=_STOP_GRACE_SECONDS)


async def _is_listening(host: str, port: int) -> bool:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(host, port)
    except (OSError, UnicodeError):
        return False
    writer.close()
    return True

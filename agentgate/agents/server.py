"""The server that `agent.start` names: started, waited for and stopped."""

import asyncio
import time
from urllib.parse import urlsplit

from agentgate.agents.base import Outage, ProcessContext
from agentgate.agents.process import ChildProcess
from agentgate.net.errors import ErrorKind
from agentgate.records.agents import HttpAgent

_POLL_SECONDS = 0.02
_STOP_SECONDS = 2


def parse_host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


class Server:
    def __init__(self, settings: HttpAgent, where: ProcessContext) -> None:
        self._settings = settings
        self._where = where
        self._child: ChildProcess | None = None

    async def start(self) -> None:
        settings = self._settings
        if settings.start is None:
            return
        host, port = parse_host_and_port(settings.url)
        if await _listens(host, port):
            # Most likely yesterday's server, whose answers would say nothing about today's code.
            raise Outage(
                ErrorKind.REFUSED,
                f"something already listens on {host}:{port}, before `agent.start` has run",
                hint="Stop it, choose another port, or remove `start` to test the server that is running.",
            )
        environment = {"PORT": str(port), "PYTHONUNBUFFERED": "1", **settings.env}
        child = self._child = await ChildProcess.spawn(settings.start, self._where, environment)
        give_up = time.monotonic() + settings.start_timeout
        while not await _listens(host, port):
            if child.exited.is_set() or time.monotonic() > give_up:
                ran = not child.exited.is_set()
                await child.terminate()
                what = f"ran for {settings.start_timeout:g} s" if ran else child.exit_description
                raise Outage(
                    ErrorKind.REFUSED,
                    f"`agent.start` {what} without listening on {host}:{port}",
                    stderr=child.log,
                    hint="It must stay in the foreground and serve the port in `agent.url`.",
                )
            await asyncio.sleep(_POLL_SECONDS)

    @property
    def log(self) -> str:
        return self._child.log if self._child else ""

    @property
    def ending(self) -> str:
        """How the server ended, if it has."""
        return self._child.exit_description if self._child and self._child.exited.is_set() else ""

    async def stop(self) -> None:
        if self._child:
            await self._child.terminate(grace=_STOP_SECONDS)


async def _listens(host: str, port: int) -> bool:
    try:
        async with asyncio.timeout(1):
            _, writer = await asyncio.open_connection(host, port)
    except (OSError, UnicodeError):
        return False
    writer.close()
    return True

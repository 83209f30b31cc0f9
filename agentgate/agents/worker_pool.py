"""Long-lived worker processes that each run one call at a time, so a timeout can end just that call."""

import asyncio
import json
import socket
from collections.abc import Mapping, Sequence
from time import perf_counter

from agentgate import canonical, limits
from agentgate.agents import outages
from agentgate.agents.base import AgentError, AgentTimeout, Crash, Outage, ProcessContext
from agentgate.agents.envelope import OVERSIZED
from agentgate.agents.process import ChildProcess
from agentgate.canonical import Json
from agentgate.net.errors import ErrorKind
from agentgate.net.retry import parse_retry_after
from agentgate.record import record


@record
class Program:
    """How to start a worker. The socket's number and the `target` are added to the `command`."""

    command: Sequence[str]
    target: str
    environment: Mapping[str, str]
    start_timeout: float
    hint: str


@record
class _Worker:
    child: ChildProcess
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def receive(self, timeout: float) -> dict[str, Json]:
        try:
            async with asyncio.timeout(timeout):
                line = await self.reader.readuntil()
        except TimeoutError:
            raise AgentTimeout(timeout) from None
        except asyncio.LimitOverrunError:
            raise Crash(OVERSIZED) from None
        except (asyncio.IncompleteReadError, ConnectionError):
            await self.child.terminate(grace=1)
            if self.child.exit_code == outages.EXIT_TRY_AGAIN:
                raise Outage(ErrorKind.UNAVAILABLE, outages.TRY_AGAIN.format("the agent")) from None
            raise Crash(f"the agent's process {self.child.exit_description}") from None
        try:
            return dict(canonical.parse(line.decode()))
        except ValueError as error:
            raise Crash(f"the reply cannot be read: {error}") from None

    async def end(self) -> None:
        self.writer.close()
        await self.child.terminate()


class WorkerPool:
    """Grows by one worker whenever all are busy, so the callers' concurrency is its size."""

    def __init__(self, program: Program, where: ProcessContext) -> None:
        self._program = program
        self._where = where
        self._idle: list[_Worker] = []

    async def start(self) -> None:
        """Does nothing while a worker is waiting."""
        self._idle.append(await self._take())

    async def call(self, request: Json, timeout: float) -> tuple[Json, float]:
        """What the function returned, and the milliseconds that it took."""
        worker = await self._take()
        worker.child.forget_log()
        began = perf_counter()
        try:
            worker.writer.write(json.dumps(request).encode() + b"\n")
            message = await worker.receive(timeout)
        except BaseException as failure:
            await worker.end()
            if isinstance(failure, AgentError):
                failure.stderr = worker.child.log
            raise
        self._idle.append(worker)
        if "raised" in message:
            raise _failure(message, worker.child.log + message["traceback"])
        return message.get("returned"), (perf_counter() - began) * 1000

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(worker.end() for worker in idle))

    async def _take(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if not worker.child.exited.is_set():
                return worker
            await worker.end()
        return await self._new_worker()

    async def _new_worker(self) -> _Worker:
        program = self._program
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_connection(sock=ours, limit=limits.MAX_REPLY_BYTES)
            command = [*program.command, str(theirs.fileno()), program.target]
            try:
                child = await ChildProcess.spawn(
                    command, self._where, program.environment, pass_fds=[theirs.fileno()]
                )
            except BaseException:
                writer.close()
                raise
        worker = _Worker(child, reader, writer)
        try:
            greeting = await worker.receive(program.start_timeout)
            if "raised" in greeting:
                raise Crash(greeting["raised"], stderr=greeting["traceback"])
        except BaseException as failure:
            await worker.end()
            if not isinstance(failure, AgentError):
                raise
            message = f"cannot load `{program.target}`: {failure}"
            raise Outage(
                ErrorKind.REFUSED, message, stderr=child.log + failure.stderr, hint=program.hint
            ) from None
        return worker


def _failure(message: dict[str, Json], stderr: str) -> AgentError:
    if message["exit_code"] == outages.EXIT_TRY_AGAIN:
        return Outage(ErrorKind.UNAVAILABLE, outages.TRY_AGAIN.format("the agent"), stderr=stderr)
    if found := outages.trouble_of_exceptions(outages.Raised(**raised) for raised in message["chain"]):
        trouble, raised = found
        text = f"the agent's provider failed with {message['raised']}"
        return Outage(trouble, text, retry_after=parse_retry_after(raised.retry_after), stderr=stderr)
    return Crash(message["raised"], stderr=stderr)

"""A pool of long-lived processes that call one of the user's Python or JavaScript functions.

Each worker runs a script from `workers/`, and exchanges JSON lines with the pool over a socket. It runs one
call at a time, so a timeout can kill that call without harming any other. `FunctionAgent` is the agent that
answers through such a pool.
"""

import asyncio
import json
import socket
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from time import perf_counter

from agentgate import canonical, limits
from agentgate.agents import outages
from agentgate.agents.base import Agent, AgentError, AgentRequest, AgentResponse, AgentTimeout, Crash, Outage
from agentgate.agents.envelope import OversizedReply, parse_response
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.canonical import Json
from agentgate.logs import get_logger
from agentgate.net.errors import ErrorKind
from agentgate.net.retry import parse_retry_after
from agentgate.record import record
from agentgate.records.case import CaseKey

logger = get_logger(__name__)

WORKER_SCRIPTS = Path(__file__).with_name("workers")
_MAX_REMEMBERED_CASES = 20


class FunctionRaised(Crash):
    """The user's function raised an exception, which `summary` gives as "Class: message"."""

    def __init__(self, summary: str, *, stderr: str) -> None:
        super().__init__(summary, stderr=stderr)
        self.exception_name, _, self.exception_message = summary.partition(": ")


@record
class WorkerProgram:
    """How to start a worker."""

    command: Sequence[str]
    """The socket's file descriptor and `target` are appended to it."""
    target: str
    """The function to call, as the user named it."""
    variables: Mapping[str, str]
    start_timeout: float
    hint: str
    """What to tell the user when `target` cannot be loaded."""


@record
class _Worker:
    child: ChildProcess
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    recent_cases: deque[CaseKey] = field(default_factory=lambda: deque(maxlen=_MAX_REMEMBERED_CASES))

    async def receive(self, timeout: float) -> dict[str, Json]:
        """Return the worker's next message. Raises `AgentError`."""
        try:
            async with asyncio.timeout(timeout):
                line = await self.reader.readuntil()
        except TimeoutError:
            raise AgentTimeout(timeout) from None
        except asyncio.LimitOverrunError:
            raise OversizedReply from None
        except (asyncio.IncompleteReadError, ConnectionError):
            await self.child.terminate(grace=1)
            if self.child.exit_code == outages.EXIT_PROVIDER_DOWN:
                raise outages.make_provider_down_outage("the agent") from None
            raise Crash(f"the agent's process {self.child.exit_description}") from None
        try:
            return dict(canonical.parse(line.decode()))
        except ValueError as error:
            raise Crash(f"the reply cannot be read: {error}") from None

    async def terminate(self) -> None:
        self.writer.close()
        await self.child.terminate()


class WorkerPool:
    """Starts another worker whenever all are busy, so it grows to the number of concurrent callers."""

    def __init__(self, program: WorkerProgram, processes: ProcessContext) -> None:
        self._program = program
        self._processes = processes
        self._idle: list[_Worker] = []

    async def start(self) -> None:
        """Make sure that a live worker is waiting. Raises `Outage` if the function cannot be loaded."""
        self._idle.append(await self._acquire_worker())

    async def call(self, request: Json, timeout: float, case: CaseKey | None = None) -> tuple[Json, float]:
        """Return the function's result and the milliseconds that it took. Raises `AgentError`."""
        worker = await self._acquire_worker()
        if case:
            self._note_case(worker, case)
        worker.child.clear_log()
        started = perf_counter()
        try:
            worker.writer.write(json.dumps(request).encode() + b"\n")
            message = await worker.receive(timeout)
        except BaseException as error:
            logger.debug("Ending a worker for `%s` after %s", self._program.target, type(error).__name__)
            await worker.terminate()
            if isinstance(error, AgentError):
                error.stderr = worker.child.log
            raise
        self._idle.append(worker)
        if "raised" in message:
            raise _classify_exception(message, worker.child.log + message["traceback"])
        return message.get("returned"), (perf_counter() - started) * 1000

    async def close(self) -> None:
        workers = self._idle
        self._idle = []
        await asyncio.gather(*(worker.terminate() for worker in workers))

    def _note_case(self, worker: _Worker, case: CaseKey) -> None:
        recent = worker.recent_cases
        if case not in self._processes.earlier_cases:
            self._processes.earlier_cases[case] = tuple(recent)
        if not recent or recent[-1] != case:
            recent.append(case)

    async def _acquire_worker(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if not worker.child.exited.is_set():
                return worker
            await worker.terminate()
        worker = await self._spawn_worker()
        await self._wait_until_loaded(worker)
        return worker

    async def _spawn_worker(self) -> _Worker:
        program = self._program
        pool_socket, worker_socket = socket.socketpair()
        with worker_socket:
            reader, writer = await asyncio.open_connection(sock=pool_socket, limit=limits.MAX_REPLY_BYTES)
            descriptor = worker_socket.fileno()
            command = [*program.command, str(descriptor), program.target]
            try:
                child = await ChildProcess.spawn(
                    command, self._processes, program.variables, pass_fds=[descriptor]
                )
            except BaseException:
                writer.close()
                raise
        return _Worker(child, reader, writer)

    async def _wait_until_loaded(self, worker: _Worker) -> None:
        """Read the worker's first message, which says whether it could import the function."""
        program = self._program
        try:
            message = await worker.receive(program.start_timeout)
            if "raised" in message:
                raise Crash(message["raised"], stderr=message["traceback"])
        except BaseException as error:
            await worker.terminate()
            if not isinstance(error, AgentError):
                raise
            raise Outage(
                ErrorKind.REFUSED,
                f"cannot load `{program.target}`: {error}",
                stderr=worker.child.log + error.stderr,
                hint=program.hint,
            ) from None


def _classify_exception(message: dict[str, Json], stderr: str) -> AgentError:
    """Return the outage or the crash behind the exception that a worker's message describes."""
    if message["exit_code"] == outages.EXIT_PROVIDER_DOWN:
        return outages.make_provider_down_outage("the agent", stderr)
    chain = (outages.RemoteException(**fields) for fields in message["chain"])
    if failure := outages.find_provider_failure(chain):
        kind, exception = failure
        return Outage(
            kind,
            f"the agent's provider failed with {message['raised']}",
            retry_after=parse_retry_after(exception.retry_after),
            stderr=stderr,
        )
    return FunctionRaised(message["raised"], stderr=stderr)


class FunctionAgent(Agent):
    """An agent that is a function in a pool of workers. The `python` and `node` types both build one."""

    def __init__(self, pool: WorkerPool, timeout: float) -> None:
        self._pool = pool
        self._timeout = timeout

    async def start(self) -> None:
        await self._pool.start()

    async def call(self, request: AgentRequest) -> AgentResponse:
        history = request.history() if request.in_conversation else None
        timeout = request.case.timeout or self._timeout
        result, latency_ms = await self._pool.call(
            {"input": request.input, "history": history}, timeout, request.case.key
        )
        return parse_response(result, latency_ms)

    async def close(self) -> None:
        await self._pool.close()

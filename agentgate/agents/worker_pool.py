"""A pool of long-lived processes that call one of the user's Python or JavaScript functions.

Each worker runs a script from `workers/`, and exchanges JSON lines with the pool over a socket. It runs one
call at a time, so a timeout can kill that call without harming any other. `FunctionAgent` is the agent that
answers through such a pool.

An agent may keep replies in its process, as `functools.cache` does. Repeats of a case are independent only if
each goes to a worker that has not run the case.
"""

import asyncio
import json
import socket
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

from agentgate import canonical, limits, memory
from agentgate.agents import outages
from agentgate.agents.base import Agent, AgentError, AgentRequest, AgentResponse, AgentTimeout, Crash, Outage
from agentgate.agents.envelope import OversizedReply, parse_response
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.canonical import Json
from agentgate.logs import get_logger
from agentgate.net.errors import ErrorKind
from agentgate.net.retry import parse_retry_after
from agentgate.record import record
from agentgate.records.case import Case, CaseKey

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
    max_reply_bytes: int = limits.MAX_REPLY_BYTES
    process_name: str = "the agent's process"
    """What a message calls a worker that has ended."""


class _Worker:
    def __init__(
        self,
        pool: "WorkerPool",
        child: ChildProcess,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.child = child
        self.reader = reader
        self.writer = writer
        self.function = pool.function
        self.start_seconds = 0.0
        self.idle_since = 0.0
        self.recent_cases: deque[CaseKey] = deque(maxlen=_MAX_REMEMBERED_CASES)
        self.conversations: dict[CaseKey, str] = {}
        """For each case that it has been given, the id of that conversation."""
        self.reserved_for: str | None = None
        """The conversation that is between two of its turns, and must find this worker as it left it."""
        self._pool = pool

    @property
    def is_evictable(self) -> bool:
        return self in self._pool.idle and not self._pool.is_held and self.reserved_for is None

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
            self.child.raise_if_out_of_memory("a worker")
            if self.child.exit_code == outages.EXIT_PROVIDER_DOWN:
                raise outages.make_provider_down_outage("the agent") from None
            raise Crash(f"{self._pool.program.process_name} {self.child.exit_description}") from None
        try:
            message = dict(canonical.parse(line.decode()))
        except ValueError as error:
            raise Crash(f"the reply cannot be read: {error}") from None
        if "raised" in message and _reports_lack_of_memory(message):
            raise memory.ChildOutOfMemory("a worker could not allocate it")
        return message

    async def terminate(self) -> None:
        self._pool.idle.pop(self, None)
        self.writer.close()
        try:
            await self.child.terminate()
        finally:
            self._pool.limit.remove(self)


class WorkerPool:
    """Starts another worker whenever no idle one can take a call, within the limit of its context."""

    def __init__(self, program: WorkerProgram, processes: ProcessContext) -> None:
        self.program = program
        self._processes = processes
        self.limit = processes.workers
        self.function: Hashable = (processes.folder, program.target)
        self.idle: dict[_Worker, None] = {}
        self.is_held = False
        """While this is set, its idle workers are not ended to make room for others."""

    async def start(self) -> None:
        """Make sure that a live worker is waiting. Raises `Outage` if the function cannot be loaded."""
        self._release_worker(await self._acquire_worker(None, ""))

    def release(self) -> None:
        """Clear `is_held`."""
        self.is_held = False
        for worker in self.idle:
            self.limit.note_idle(worker)

    def is_ready_for(self, case: CaseKey) -> bool:
        """Return whether an idle worker has not been given the case."""
        return any(case not in worker.conversations and worker.reserved_for is None for worker in self.idle)

    def has_conversation(self, case: CaseKey, conversation_id: str) -> bool:
        """Return whether an idle worker was given an earlier turn or attempt of the conversation."""
        return any(conversation_id in (it.conversations.get(case), it.reserved_for) for it in self.idle)

    async def call(
        self,
        request: Json,
        timeout: float,
        case: CaseKey | None = None,
        conversation_id: str = "",
        on_trial_end: list[Callable[[], None]] | None = None,
    ) -> tuple[Json, float]:
        """Return the function's result and the milliseconds that it took. Raises `AgentError`.

        Given `on_trial_end`, the worker serves no other trial until what is added to that list is called.
        """
        worker = await self._acquire_worker(case, conversation_id)
        if on_trial_end is not None and worker.reserved_for is None:
            worker.reserved_for = conversation_id
            on_trial_end.append(partial(self._end_reservation, worker))
        if case:
            self._note_case(worker, case, conversation_id)
        worker.child.clear_log()
        started = perf_counter()
        try:
            worker.writer.write(json.dumps(request).encode() + b"\n")
            message = await worker.receive(timeout)
        except BaseException as error:
            logger.debug("Ending a worker for `%s` after %s", self.program.target, type(error).__name__)
            await worker.terminate()
            if isinstance(error, AgentError):
                error.stderr = worker.child.log
            raise
        self._release_worker(worker)
        if "raised" in message:
            raise _classify_exception(message, worker.child.log + message["traceback"])
        return message.get("returned"), (perf_counter() - started) * 1000

    async def close(self) -> None:
        await asyncio.gather(*(worker.terminate() for worker in self.idle))

    def _note_case(self, worker: _Worker, case: CaseKey, conversation_id: str) -> None:
        if self.limit.spreads_repeats:
            worker.conversations[case] = conversation_id
        recent = worker.recent_cases
        if case not in self._processes.earlier_cases:
            self._processes.earlier_cases[case] = tuple(recent)
        if not recent or recent[-1] != case:
            recent.append(case)

    def _end_reservation(self, worker: _Worker) -> None:
        worker.reserved_for = None
        if worker in self.idle:
            self.limit.note_idle(worker)

    def _release_worker(self, worker: _Worker) -> None:
        self.idle[worker] = None
        self.limit.note_idle(worker)

    async def _acquire_worker(self, case: CaseKey | None, conversation_id: str) -> _Worker:
        while True:
            worker = self._find_idle_worker(case, conversation_id)
            if worker is None:
                if await self.limit.reserve(self.function):
                    return await self._start_reserved_worker()
            elif worker.child.exited.is_set():
                await worker.terminate()
            else:
                del self.idle[worker]
                return worker

    def _find_idle_worker(self, case: CaseKey | None, conversation_id: str) -> _Worker | None:
        """Return the worker that has the conversation, or else the latest that has not had the case."""
        found = None
        for worker in self.idle:
            if case is not None and worker.reserved_for is not None:
                if worker.reserved_for == conversation_id:
                    return worker
            elif case is None or case not in worker.conversations:
                found = worker
            elif worker.conversations[case] == conversation_id:
                return worker
        return found

    async def _start_reserved_worker(self) -> _Worker:
        started = perf_counter()
        try:
            worker = await self._spawn_worker()
            await self._wait_until_loaded(worker)
        except BaseException:
            self.limit.end_reservation(self.function)
            raise
        worker.start_seconds = perf_counter() - started
        self.limit.end_reservation(self.function, worker)
        return worker

    async def _spawn_worker(self) -> _Worker:
        program = self.program
        pool_socket, worker_socket = socket.socketpair()
        with worker_socket:
            reader, writer = await asyncio.open_connection(sock=pool_socket, limit=program.max_reply_bytes)
            descriptor = worker_socket.fileno()
            command = [*program.command, str(descriptor), program.target]
            try:
                child = await ChildProcess.spawn(
                    command, self._processes, program.variables, pass_fds=[descriptor]
                )
            except BaseException:
                writer.close()
                raise
        return _Worker(self, child, reader, writer)

    async def _wait_until_loaded(self, worker: _Worker) -> None:
        """Read the worker's first message, which says whether it could import the function."""
        program = self.program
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


def _reports_lack_of_memory(message: dict[str, Json]) -> bool:
    """A server's lack of memory is not ours. It comes with an HTTP status, or in a quoted traceback."""
    if any(cause["status"] for cause in message["chain"]):
        return False
    # This line names the class without the module, which tells a library's `MemoryError` from Python's.
    first_line = message["raised"].partition("\n")[0].split(": ", 1)[-1]
    summaries = [first_line, *(cause["name"] for cause in message["chain"])]
    return any(map(memory.mentions_allocation_failure, summaries))


def _classify_exception(message: dict[str, Json], stderr: str) -> AgentError:
    """Return the outage or the crash behind the exception that a worker's message describes."""
    if message["exit_code"] == outages.EXIT_PROVIDER_DOWN:
        return outages.make_provider_down_outage("the agent", stderr)
    if any(cause["name"].endswith("AttachmentsNotTaken") for cause in message["chain"]):
        return Outage(
            ErrorKind.REFUSED,
            "the case has attachments, and the function has no `trial` parameter to take them",
            hint="Add one, and read `trial.attachments`.",
        )
    if message["chain"][0]["name"] == "agentgate_frameworks.adapter.CaseNotTaken":
        hint = "Change the case, or name a function that runs the agent."
        return Outage(ErrorKind.REFUSED, message["chain"][0]["message"], hint=hint)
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
        self.pool = pool
        self._timeout = timeout

    async def start(self) -> None:
        await self.pool.start()

    def is_ready_for(self, case: Case) -> bool:
        return self.pool.is_ready_for(case.key)

    async def call(self, request: AgentRequest) -> AgentResponse:
        history = request.history() if request.in_conversation else None
        timeout = request.case.timeout or self._timeout
        trial = request.describe_trial()
        trial["attachments"] = (
            request.describe_attachments("path", "data") if request.case.attachments else []
        )
        message = {"input": request.input, "history": history, "trial": trial}
        if request.case.mocks:
            message["mocks"] = list(request.case.mocks)
        result, latency_ms = await self.pool.call(
            message,
            timeout,
            request.case.key,
            request.conversation_id,
            request.on_trial_end if request.in_conversation else None,
        )
        return parse_response(result, latency_ms)

    async def close(self) -> None:
        await self.pool.close()

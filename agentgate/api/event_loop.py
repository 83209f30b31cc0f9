"""Running a use case on an event loop of its own, so that the caller's loop and signals are left alone.

On a shared loop, the caller's other tasks would count towards the agent's latency, and loading or
grading a large suite would stall them in turn.
"""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from concurrent import futures
from contextlib import suppress
from typing import Any, Generic, TypeVar

from agentgate.errors import OutOfMemory
from agentgate.memory import explain_lack_of_memory, report_lack_of_memory

_T = TypeVar("_T")


class CancellableWork(Generic[_T]):
    """A coroutine that any thread may cancel. Only the first request counts, so clean-up is not cut short."""

    def __init__(self, coroutine: Coroutine[Any, Any, _T]) -> None:
        self._coroutine = coroutine
        self._lock = threading.Lock()
        self._task: asyncio.Task[Any] | None = None
        self._cancelled = False
        self._memory_error: OutOfMemory | None = None

    async def run(self) -> _T:
        """Await the coroutine. This takes over the exception handler of the loop, which must be ours."""
        asyncio.get_running_loop().set_exception_handler(self._on_loop_error)
        with self._lock:
            if self._cancelled:
                self._coroutine.close()
                raise asyncio.CancelledError
            self._task = asyncio.current_task()
        try:
            with report_lack_of_memory():
                return await self._coroutine
        except OutOfMemory as error:
            self._memory_error = error
            raise
        finally:
            with self._lock:
                self._task = None
            if self._memory_error:
                raise self._memory_error

    def cancel(self) -> None:
        with self._lock:
            if self._task and not self._cancelled:
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
            self._cancelled = True

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = explain_lack_of_memory(context.get("exception"))
        if error is None:
            loop.default_exception_handler(context)
            return
        # The loop would carry on, and a reply that lost a piece would be checked as if it were whole.
        self._memory_error = self._memory_error or error
        with self._lock:
            if self._task and not self._cancelled:
                self._task.cancel(error)
            self._cancelled = True


def run_blocking(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Run the coroutine in a new thread and wait for it. On Ctrl-C it is stopped cleanly first."""
    work = CancellableWork(coroutine)
    outcome = _start_thread(work)
    try:
        futures.wait([outcome])
    except BaseException:
        work.cancel()
        futures.wait([outcome])
        raise
    return outcome.result()


async def run_in_background(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Run the coroutine in a new thread and await it. If the caller is cancelled, it is stopped first."""
    work = CancellableWork(coroutine)
    outcome = asyncio.wrap_future(_start_thread(work))
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        work.cancel()
        with suppress(Exception, asyncio.CancelledError):
            await asyncio.shield(outcome)
        raise


def _start_thread(work: CancellableWork[_T]) -> futures.Future[_T]:
    """Not an executor's thread, which cannot be started once the main thread has finished."""
    outcome: futures.Future[_T] = futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(work.run()))
        except BaseException as error:
            outcome.set_exception(_unwrap(error))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="agentgate").start()
    return outcome


def _unwrap(error: BaseException) -> BaseException:
    """The trials run in a task group, which wraps an error such as that of the caller's own callback."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error

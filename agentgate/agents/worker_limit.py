"""Bounds the number of worker processes that several pools keep alive together.

A pool that needs another process when the limit is reached takes the place of an idle one, which is ended
before the new one starts.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Hashable
from typing import Protocol

from agentgate.records.case import CaseKey

# Ending a worker that has been idle for this many times its own start wastes a tenth of the time at most.
_IDLE_STARTS_BEFORE_UNUSED = 10


class LimitedWorker(Protocol):
    """What the limit needs to know of a worker."""

    function: Hashable
    """Equal for workers that run the same function from the same folder."""
    start_seconds: float
    idle_since: float
    conversations: dict[CaseKey, str]
    """The cases that it must not be given again, each with the id of the conversation that it had."""

    @property
    def is_evictable(self) -> bool:
        """Whether it is idle, and nobody expects more of it."""

    async def terminate(self) -> None:
        """End the process, and take it out of its pool."""


class WorkerLimit:
    """The workers of a run's agents. No more than `size` callers use them at once, so one is always idle."""

    def __init__(self, size: float = math.inf, *, spreads_repeats: bool = True) -> None:
        self.size = size
        self.spreads_repeats = spreads_repeats
        """Whether a worker gets only one trial of a case, so that it cannot repeat a reply from memory."""
        self._workers: dict[LimitedWorker, None] = {}
        self._starting: Counter[Hashable] = Counter()
        self._changed = asyncio.Event()

    @property
    def has_idle_worker(self) -> bool:
        return any(worker.is_evictable for worker in reversed(self._workers))

    def find_worker(self, case: CaseKey, conversation_id: str) -> LimitedWorker | None:
        """Return a live worker that was given this conversation."""
        return next((it for it in self._workers if it.conversations.get(case) == conversation_id), None)

    async def reserve(self, function: Hashable) -> bool:
        """Make room for one more worker, and return True; `end_reservation` must follow.

        If there is none to be had, wait for a change and return False. The caller's own worker may be idle.
        """
        victim = None
        if len(self._workers) + self._starting.total() >= self.size:
            victim = self._choose_victim(function, [it for it in self._workers if it.is_evictable])
            if victim is None:
                self._changed.clear()
                await self._changed.wait()
                return False
            del self._workers[victim]
        self._starting[function] += 1
        if victim:
            try:
                await victim.terminate()
            except BaseException:
                self.end_reservation(function)
                raise
        return True

    def end_reservation(self, function: Hashable, worker: LimitedWorker | None = None) -> None:
        """Give the reserved place to the worker that has started, or give it up."""
        self._starting[function] -= 1
        if worker:
            self._workers[worker] = None
        else:
            self._changed.set()

    def note_idle(self, worker: LimitedWorker) -> None:
        """Move the worker to the end of the order in which workers are ended."""
        worker.idle_since = time.monotonic()
        self._workers[worker] = self._workers.pop(worker, None)
        self._changed.set()

    def remove(self, worker: LimitedWorker) -> None:
        self._workers.pop(worker, None)
        self._changed.set()

    async def end_idle_workers(self) -> None:
        await asyncio.gather(*(worker.terminate() for worker in self._workers if worker.is_evictable))

    def _choose_victim(self, function: Hashable, idle: list[LimitedWorker]) -> LimitedWorker | None:
        """An idle worker of the same function was passed over, so it has run the cases that are left."""
        used_up = [worker for worker in idle if worker.function == function]
        return next(iter(used_up or idle), None)


class CheckerWorkerLimit(WorkerLimit):
    """The workers of a run's checkers.

    A trial may call several checkers in turn, so a worker that is idle now may be needed in a moment. A
    checker that has a worker therefore waits for it, unless another worker has long been unused.
    """

    def _choose_victim(self, function: Hashable, idle: list[LimitedWorker]) -> LimitedWorker | None:
        counts = Counter(worker.function for worker in self._workers) + self._starting
        now = time.monotonic()
        unused = [it for it in idle if now - it.idle_since > _IDLE_STARTS_BEFORE_UNUSED * it.start_seconds]
        if counts[function]:
            return next(iter(unused), None)
        spare = [worker for worker in idle if counts[worker.function] > 1]
        return next(iter(unused or spare or idle), None)

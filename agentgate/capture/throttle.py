"""Limits how many worker processes a replay uses when it does not reproduce the recorded timing.

Such a replay never waits for a model, so one worker for each core is nearly enough. One more fills the
moments in which they wait for agentgate, and any beyond that would only import its SDK again. But an agent
may wait for other things. Then agentgate's own process is mostly idle, and the limit is raised.
"""

import asyncio
import os
import time

_CHECK_SECONDS = 0.5
# The share of a core that this process uses. It is about half while the workers are busy.
_IDLE_BELOW = 0.1


class WorkerThrottle:
    """An async context manager, inside which at most `size` trials run at once."""

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.size = cores + (cores > 1)
        self._slots = asyncio.Semaphore(self.size)
        self._waiting = 0
        self._check_is_scheduled = False

    async def __aenter__(self) -> None:
        if self._slots.locked() and not self._check_is_scheduled:
            self._schedule_check()
        self._waiting += 1
        try:
            await self._slots.acquire()
        finally:
            self._waiting -= 1

    async def __aexit__(self, *exception: object) -> None:
        self._slots.release()

    def _schedule_check(self) -> None:
        self._check_is_scheduled = True
        asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._grow_if_idle, time.process_time())

    def _grow_if_idle(self, cpu_before: float) -> None:
        self._check_is_scheduled = False
        if not self._waiting:
            return
        if time.process_time() - cpu_before < _IDLE_BELOW * _CHECK_SECONDS:
            for _ in range(more := min(3 * self.size, self._waiting)):
                self._slots.release()
            self.size += more
        self._schedule_check()

"""Limits how many worker processes a replay uses when it does not reproduce the recorded timing.

Such a replay never waits for a model, so one worker for each core is nearly enough. One more fills the
moments in which they wait for agentgate, and any beyond that would only import its SDK again. But an agent
may wait for other things. Then agentgate's own process is mostly idle, and the limit is raised.
"""

import asyncio
import os
import time

_LOOK_SECONDS = 0.5
# The share of a core that this process uses. It is about half while the workers are busy.
_IDLE_BELOW = 0.1


class WorkerThrottle:
    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.size = cores + (cores > 1)
        self._room = asyncio.Semaphore(self.size)
        self._waiting = 0
        self._looking = False

    async def __aenter__(self) -> None:
        if self._room.locked() and not self._looking:
            self._look_later()
        self._waiting += 1
        try:
            await self._room.acquire()
        finally:
            self._waiting -= 1

    async def __aexit__(self, *exception: object) -> None:
        self._room.release()

    def _look_later(self) -> None:
        self._looking = True
        asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look, time.process_time())

    def _look(self, used: float) -> None:
        self._looking = False
        if not self._waiting:
            return
        if time.process_time() - used < _IDLE_BELOW * _LOOK_SECONDS:
            for _ in range(more := min(3 * self.size, self._waiting)):
                self._room.release()
            self.size += more
        self._look_later()

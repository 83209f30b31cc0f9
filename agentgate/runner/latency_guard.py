"""Keeps the masking and storing of a very large reply out of the latency of other calls.

That work is done on the event loop, so a reply that arrives meanwhile is noticed late. In a project that
limits latency, it therefore waits until no call is in flight. New calls wait for it.
"""

import asyncio
from collections.abc import Sequence

from agentgate.agents.base import AgentResponse

# Masking and storing this much text takes about ten milliseconds.
_LARGE_REPLY_CHARACTERS = 500_000


class LatencyGuard:
    """Each `begin_call` must be followed by `end_call`."""

    def __init__(self) -> None:
        self._calls_in_flight = 0
        self._graders_waiting = 0
        self._no_calls = asyncio.Event()
        self._no_graders = asyncio.Event()

    async def begin_call(self) -> None:
        while self._graders_waiting:
            self._no_graders.clear()
            await self._no_graders.wait()
        self._calls_in_flight += 1

    def end_call(self) -> None:
        self._calls_in_flight -= 1
        if not self._calls_in_flight:
            self._no_calls.set()

    async def wait_if_large(self, responses: Sequence[AgentResponse]) -> None:
        """If these responses are large, return only when no call is in flight."""
        if sum(len(repr(response.reply)) for response in responses) <= _LARGE_REPLY_CHARACTERS:
            return
        self._graders_waiting += 1
        try:
            while self._calls_in_flight:
                self._no_calls.clear()
                await self._no_calls.wait()
        finally:
            self._graders_waiting -= 1
            if not self._graders_waiting:
                self._no_graders.set()

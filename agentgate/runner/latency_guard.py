"""Keeps agentgate's own slow work out of the agent's measured latency.

Calls and checks share one event loop, so a reply that arrives during a slow check is noticed late. In a
project that limits latency, slow grading therefore waits until no call is in flight. New calls wait for it.
"""

import asyncio
from collections.abc import Iterable, Sequence

from agentgate.agents.base import AgentResponse
from agentgate.checks.base import Check

# Comparing, searching or redacting this much text takes a few milliseconds.
_SLOW_REPLY_CHARACTERS = 20_000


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

    async def wait_if_slow(self, checks: Iterable[Check], responses: Sequence[AgentResponse]) -> None:
        """If grading these responses may be slow, return only when no call is in flight."""
        is_large = sum(len(repr(response.reply)) for response in responses) > _SLOW_REPLY_CHARACTERS
        if not is_large and not any(check.may_be_slow for check in checks):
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

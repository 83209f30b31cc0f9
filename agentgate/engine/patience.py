"""How long to wait out an outage, and when to conclude that the agent is down."""

import asyncio
import time
from dataclasses import dataclass

from agentgate.agents.base import Outage, Trouble

# With one call in ten lost, eight attempts lose one trial in a hundred million.
_ATTEMPTS = 8
_FIRST_PAUSE = 0.1
_FIRST_PAUSE_AT_A_RATE_LIMIT = 0.25
# No trial waits longer than this in all, whatever Retry-After says.
_LONGEST_WAIT = 120.0
# An agent that shows no sign of life for this long is down; one more connection attempt stays under 10 s.
_DOWN_AFTER = 5.0
# A few hopeless cases in a row, with no answer in between, are the agent's trouble and not their own.
_SILENT_TRIALS = 3


@dataclass(slots=True)
class Attempts:
    """One trial's struggle."""

    answers_before: int
    began: float
    made: int = 0
    waited: float = 0.0


class Patience:
    """Shared by all the trials of one agent."""

    def __init__(self) -> None:
        self._answers = 0
        self._silent = 0
        self._not_before = 0.0

    def begin(self) -> Attempts:
        return Attempts(self._answers, time.monotonic())

    def answered(self) -> None:
        self._answers += 1
        self._silent = 0

    async def turn(self) -> None:
        """Wait for a Retry-After that any trial was given, since it is the agent that asked."""
        while self._not_before and (rest := self._not_before - time.monotonic()) > 0:
            await asyncio.sleep(rest)

    def pause(self, outage: Outage, attempts: Attempts) -> float | None:
        """Seconds until the next attempt, or None to give up."""
        attempts.made += 1
        if outage.trouble is Trouble.REFUSED or attempts.made >= _ATTEMPTS or self._silent:
            return None
        limited = outage.trouble is Trouble.RATE_LIMITED
        growing = (_FIRST_PAUSE_AT_A_RATE_LIMIT if limited else _FIRST_PAUSE) * 2.0 ** (attempts.made - 1)
        pause = growing if outage.retry_after is None else max(outage.retry_after, _FIRST_PAUSE)
        attempts.waited += pause
        if attempts.waited > _LONGEST_WAIT:
            return None
        now = time.monotonic()
        if outage.retry_after is not None:
            self._not_before = max(self._not_before, now + pause)
        elif outage.trouble is Trouble.UNREACHABLE:
            if self._answers == attempts.answers_before and now + pause - attempts.began > _DOWN_AFTER:
                return None
        elif not limited and not self._answers and attempts.waited > _DOWN_AFTER:
            return None
        return pause

    def is_down(self, outage: Outage, attempts: Attempts) -> bool:
        """Whether a trial that was given up on shows that the others need not be tried."""
        if self._answers > attempts.answers_before:
            return False
        self._silent += 1
        return outage.trouble is Trouble.UNREACHABLE or self._silent >= _SILENT_TRIALS

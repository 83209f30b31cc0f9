"""How long to wait out an outage, and when to conclude that the agent is down."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from agentgate.agents.base import Outage
from agentgate.net.errors import ErrorKind
from agentgate.records.case import CaseKey

# With one call in ten lost, eight attempts lose one trial in a hundred million.
_ATTEMPTS = 8
_FIRST_PAUSE = 0.1
_FIRST_PAUSE_AT_A_RATE_LIMIT = 0.25
# No trial waits longer than this in all, whatever Retry-After says.
_LONGEST_WAIT = 120.0
# An agent that shows no sign of life for this long is down; one more connection attempt stays under 10 s.
_DOWN_AFTER = 5.0
# A slow agent uses up that time in one attempt, which may just have been unlucky.
_FEWEST_ATTEMPTS = 4
# A few hopeless cases in a row, with no answer in between, are the agent's trouble and not their own.
_SILENT_TRIALS = 3
# The same for timeouts. More are needed, because a timeout is evidence and a few slow cases are common.
_HUNG_CASES = 8


@dataclass(slots=True, eq=False)
class Attempts:
    """One trial's struggle."""

    answers_before: int
    """How many answers the agent had given when the present run of lost calls began."""
    began: float
    lost: int = 0
    in_a_row: int = 0
    """Calls lost while the agent answered nobody."""
    waited: float = 0.0
    not_before: float = 0.0


class Patience:
    """Shared by all the trials of one agent. It decides whose turn it is during an outage:

    - While the agent answers nobody, one trial retries for all, so a dead agent gets few calls.
    - While it answers some, trials that were turned away twice go before new ones. Otherwise the
      lucky workers would keep all of a limited agent's capacity and the others would starve.
    """

    def __init__(self) -> None:
        self._answers = 0
        self._silent = 0
        self._hung = 0
        self._timed_out: set[CaseKey] = set()
        self._not_before = 0.0
        self._scout: Attempts | None = None
        self._starving: set[Attempts] = set()
        self._lost_a_trial = False
        self._over = False
        self._changed = asyncio.Event()

    def begin(self) -> Attempts:
        return Attempts(self._answers, time.monotonic())

    def end(self, attempts: Attempts) -> None:
        if attempts.lost:
            self._starving.discard(attempts)
            if self._scout is attempts:
                self._scout = None
            self._wake()

    def answered(self) -> None:
        self._answers += 1
        self._silent = self._hung = 0
        if self._scout:
            self._scout = None
            self._wake()

    def give_up(self) -> None:
        """End every wait."""
        self._over = True
        self._wake()

    async def turn(self, attempts: Attempts) -> None:
        """A Retry-After holds back every trial, since it is the agent that asked."""
        while not self._over:
            rest = max(self._not_before, attempts.not_before) - time.monotonic()
            if rest <= 0 and self._take_turn(attempts):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(rest if rest > 0 else None):
                    await self._changed.wait()

    def will_retry(self, outage: Outage, attempts: Attempts) -> bool:
        """Count a lost call, and set the time of the next attempt if there is to be one."""
        now = time.monotonic()
        if self._answers > attempts.answers_before and not self._lost_a_trial:
            attempts.answers_before, attempts.began, attempts.in_a_row = self._answers, now, 0
        attempts.lost += 1
        attempts.in_a_row += 1
        told = outage.retry_after
        blind = told is None and outage.trouble is ErrorKind.RATE_LIMITED
        first = _FIRST_PAUSE_AT_A_RATE_LIMIT if blind else _FIRST_PAUSE
        pause = max(told or 0, first * 2.0 ** (attempts.in_a_row - 1))
        attempts.waited += pause
        attempts.not_before = now + pause
        if self._is_hopeless(outage, attempts):
            self._lost_a_trial = True
            return False
        self._not_before = max(self._not_before, now + (told or 0))
        if attempts.lost > 1:
            self._starving.add(attempts)
        return True

    def is_down(self, outage: Outage, attempts: Attempts) -> bool:
        """Whether a trial that was given up on shows that the others need not be tried."""
        if self._answers > attempts.answers_before:
            return False
        # An agent that has answered before is judged on fresh cases, not on those that were stuck together.
        if not self._silent or not self._answers or attempts.lost == 1:
            self._silent += 1
        return outage.trouble is ErrorKind.UNREACHABLE or self._silent >= _SILENT_TRIALS

    def is_hung(self, case: CaseKey, attempts: Attempts) -> bool:
        """The same for a timeout. A case counts once, so confirming slow cases never looks like a hang."""
        if case not in self._timed_out and self._answers == attempts.answers_before:
            self._hung += 1
        self._timed_out.add(case)
        return self._hung >= _HUNG_CASES

    def _take_turn(self, attempts: Attempts) -> bool:
        if not attempts.lost:
            # Once a trial is lost the run cannot pass, and hopeless cases must not hold up the rest.
            return self._lost_a_trial or not self._starving
        if self._answers > attempts.answers_before:
            return True
        self._scout = self._scout or attempts
        return self._scout is attempts

    def _is_hopeless(self, outage: Outage, attempts: Attempts) -> bool:
        if outage.trouble is ErrorKind.REFUSED or self._silent:
            return True
        if attempts.in_a_row >= _ATTEMPTS or attempts.waited > _LONGEST_WAIT:
            return True
        if self._answers > attempts.answers_before or attempts.not_before - attempts.began <= _DOWN_AFTER:
            return False
        if outage.trouble is ErrorKind.UNREACHABLE:
            return True
        never_up = outage.trouble is ErrorKind.UNAVAILABLE and not self._answers
        return never_up and attempts.in_a_row >= _FEWEST_ATTEMPTS

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()

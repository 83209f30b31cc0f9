"""Decides when a call that met an outage is retried, and when the agent is considered to be down."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from agentgate.agents.base import Outage
from agentgate.net.errors import ErrorKind
from agentgate.net.retry import RetryPolicy
from agentgate.records.case import CaseKey

_POLICY = RetryPolicy(
    first_backoff=0.1,
    first_rate_limit_backoff=0.25,
    always_backs_off=True,
    # If one call in ten fails, eight attempts lose one trial in a hundred million.
    max_attempts=8,
    max_attempts_by_kind={ErrorKind.REFUSED: 1},
    max_total_wait=120.0,
)
# An agent that shows no sign of life for this long is down. One more connection attempt stays under 10 s.
_DOWN_AFTER_SECONDS = 5.0
# A slow agent uses up that time in a single attempt, which may just have been unlucky.
_MIN_ATTEMPTS_BEFORE_DOWN = 4
# When this many trials in a row are abandoned with no response between them, the agent is at fault.
_MAX_ABANDONED_TRIALS = 3
# The same for timeouts. It is higher, because a timeout is a real result and a few slow cases are common.
_MAX_TIMED_OUT_CASES = 8


@dataclass(slots=True, eq=False)
class RetryState:
    """The attempts so far at one turn of one trial.

    A *streak* is a series of this turn's failed calls during which the agent responded to no other trial.
    """

    responses_before_streak: int
    """How many responses the agent had given when the present streak began."""
    streak_started: float
    failures: int = 0
    streak_failures: int = 0
    total_wait: float = 0.0
    retry_at: float = 0.0


class RetryCoordinator:
    """Schedules the retries of all trials of one agent.

    - While the agent responds to no trial, one trial probes it for all, so a dead agent gets few calls.
    - While it responds to some, trials that have failed twice go before new ones. Otherwise the lucky
      workers would keep all the capacity of a rate-limited agent, and the others would starve.
    - A `Retry-After` holds back every trial, since it is the agent that asked for the wait.
    """

    def __init__(self) -> None:
        self._responses = 0
        self._abandoned_since_response = 0
        self._timeouts_since_response = 0
        self._timed_out_cases: set[CaseKey] = set()
        self._paused_until = 0.0
        self._probe: RetryState | None = None
        self._starving: set[RetryState] = set()
        self._has_abandoned_trial = False
        self._stopped = False
        self._changed = asyncio.Event()

    def begin(self) -> RetryState:
        """Return the state for a new turn. Pass it to `end` when the turn is over."""
        return RetryState(self._responses, time.monotonic())

    def end(self, state: RetryState) -> None:
        if state.failures:
            self._starving.discard(state)
            if self._probe is state:
                self._probe = None
            self._wake_waiters()

    def note_response(self) -> None:
        """Note that the agent is up. A crash shows that too."""
        self._responses += 1
        self._abandoned_since_response = 0
        self._timeouts_since_response = 0
        if self._probe:
            self._probe = None
            self._wake_waiters()

    def stop(self) -> None:
        """End every wait, now and in future."""
        self._stopped = True
        self._wake_waiters()

    async def wait_until_allowed(self, state: RetryState) -> None:
        """Return when this trial may call the agent, or when `stop` has been called."""
        while not self._stopped:
            delay = max(self._paused_until, state.retry_at) - time.monotonic()
            if delay <= 0 and self._try_to_proceed(state):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(delay if delay > 0 else None):
                    await self._changed.wait()

    def schedule_retry(self, outage: Outage, state: RetryState) -> bool:
        """Count a failed call and set the time of the next attempt. Return False if there is to be none."""
        now = time.monotonic()
        if self._has_responded_during_streak(state) and not self._has_abandoned_trial:
            state.responses_before_streak = self._responses
            state.streak_started = now
            state.streak_failures = 0
        state.failures += 1
        state.streak_failures += 1
        wait = _POLICY.compute_wait(outage.kind, state.streak_failures, outage.retry_after)
        state.total_wait += wait
        state.retry_at = now + wait
        if self._should_abandon(outage, state):
            self._has_abandoned_trial = True
            return False
        self._paused_until = max(self._paused_until, now + (outage.retry_after or 0))
        if state.failures > 1:
            self._starving.add(state)
        return True

    def note_abandoned_trial(self, outage: Outage, state: RetryState) -> bool:
        """Count a trial that will not be retried. Return True if the agent is down, so the rest can stop."""
        if self._has_responded_during_streak(state):
            return False
        # If the agent has responded before, trials that were stuck at the same time count only once.
        if not self._abandoned_since_response or not self._responses or state.failures == 1:
            self._abandoned_since_response += 1
        return outage.kind is ErrorKind.UNREACHABLE or self._abandoned_since_response >= _MAX_ABANDONED_TRIALS

    def note_timeout(self, case: CaseKey, state: RetryState) -> bool:
        """Count a timeout, and return True if the agent hangs.

        A case counts once, so that repeating a few slow cases never looks like a hang.
        """
        if case not in self._timed_out_cases and not self._has_responded_during_streak(state):
            self._timeouts_since_response += 1
        self._timed_out_cases.add(case)
        return self._timeouts_since_response >= _MAX_TIMED_OUT_CASES

    def _has_responded_during_streak(self, state: RetryState) -> bool:
        return self._responses > state.responses_before_streak

    def _try_to_proceed(self, state: RetryState) -> bool:
        """Whether this trial may call now. It becomes the probe if one is needed and there is none."""
        if not state.failures:
            # Once a trial is abandoned the run cannot pass, and hopeless cases must not hold up the rest.
            return self._has_abandoned_trial or not self._starving
        if self._has_responded_during_streak(state):
            return True
        if self._probe is None:
            self._probe = state
        return self._probe is state

    def _should_abandon(self, outage: Outage, state: RetryState) -> bool:
        if self._abandoned_since_response:
            return True
        if _POLICY.is_exhausted(outage.kind, state.streak_failures, state.total_wait):
            return True
        if self._has_responded_during_streak(state):
            return False
        if state.retry_at - state.streak_started <= _DOWN_AFTER_SECONDS:
            return False
        if outage.kind is ErrorKind.UNREACHABLE:
            return True
        was_never_up = outage.kind is ErrorKind.UNAVAILABLE and not self._responses
        return was_never_up and state.streak_failures >= _MIN_ATTEMPTS_BEFORE_DOWN

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()

"""When to call one provider again, and when to stop calling it."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.record import record

_T = TypeVar("_T")

_ATTEMPTS = {
    ErrorKind.RATE_LIMITED: 9,
    ErrorKind.UNAVAILABLE: 4,
    ErrorKind.UNREACHABLE: 3,
    ErrorKind.TIMED_OUT: 2,
}
_FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 30.0
_TOTAL_WAIT = 120.0
# A refused connection is cheap to try again. One that hung for this long is not.
_SLOW_TO_FAIL = 1.0
_UNREACHABLE_FOR = 15.0


@record
class Clock:
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep


@dataclass(slots=True)
class _Progress:
    """One call's attempts so far."""

    faults: Counter[ErrorKind] = field(default_factory=Counter)
    sent_at: float = 0.0


class Pacer:
    """What one call learns about a provider holds for all the others."""

    def __init__(self, max_concurrency: int | None, clock: Clock) -> None:
        self._clock = clock
        self._slots: AbstractAsyncContextManager[None] = (
            asyncio.Semaphore(max_concurrency) if max_concurrency else nullcontext()
        )
        self._paused_until = -math.inf
        self._stopped_until = -math.inf
        self._stopped_by: ProviderError | None = None

    async def run(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        progress = _Progress()
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(ProviderError),
            wait=_wait,
            stop=lambda state: self._gives_up(state, progress),
            sleep=self._clock.sleep,
            reraise=True,
        )
        return await retrying(self._in_turn, attempt, progress)

    async def _in_turn(self, attempt: Callable[[], Awaitable[_T]], progress: _Progress) -> _T:
        async with self._slots:
            if not self._stopped() and (pause := self._paused_until - self._clock.now()) > 0:
                await self._clock.sleep(_spread(pause))
            if error := self._stopped():
                raise ProviderError(error.kind, error.message, error.hint)
            progress.sent_at = self._clock.now()
            result = await attempt()
        if self._stopped_by and self._stopped_by.kind is ErrorKind.UNREACHABLE:
            self._stopped_by = None  # This answer shows that it is there after all.
        return result

    def _stopped(self) -> ProviderError | None:
        return self._stopped_by if self._clock.now() < self._stopped_until else None

    def _stop(self, error: ProviderError, seconds: float) -> None:
        self._stopped_by, self._stopped_until = error, self._clock.now() + seconds

    def _gives_up(self, state: RetryCallState, progress: _Progress) -> bool:
        error, wait, now = _error(state), state.upcoming_sleep, self._clock.now()
        if error.kind in (ErrorKind.QUOTA, ErrorKind.AUTH):
            self._stop(error, math.inf)
        if self._stopped():
            return True
        progress.faults[error.kind] += 1
        tries = progress.faults[error.kind]
        spent = tries >= _ATTEMPTS.get(error.kind, 1) or state.idle_for + wait > _TOTAL_WAIT
        if error.kind is ErrorKind.UNREACHABLE and (spent or now - progress.sent_at > _SLOW_TO_FAIL):
            self._stop(error, _UNREACHABLE_FOR)
        elif error.kind in _ATTEMPTS and (error.retry_after or 0) > _TOTAL_WAIT:
            self._stop(error, wait)
        elif error.kind is ErrorKind.RATE_LIMITED and not spent:
            self._paused_until = max(self._paused_until, now + wait)
        return spent or self._stopped() is not None


def _error(state: RetryCallState) -> ProviderError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ProviderError)
    return error


def _wait(state: RetryCallState) -> float:
    asked = _error(state).retry_after
    backoff = min(_FIRST_WAIT * 2 ** (state.attempt_number - 1), _LONGEST_BACKOFF)
    return _spread(backoff if asked is None else asked)


def _spread(seconds: float) -> float:
    """Never sooner than asked, and not all callers in the same instant."""
    return seconds + random.uniform(0, min(seconds / 4, 1))

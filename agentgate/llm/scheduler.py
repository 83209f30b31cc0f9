"""Schedules the calls to one model provider: limits their concurrency, retries them, and stops them."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

from agentgate.llm.types import ProviderError
from agentgate.logs import get_logger
from agentgate.net.errors import ACCOUNT_ERRORS, ErrorKind
from agentgate.net.retry import RetryPolicy
from agentgate.record import record

_T = TypeVar("_T")

logger = get_logger(__name__)

_RETRY_POLICY = RetryPolicy(
    first_backoff=0.5,
    max_backoff=30.0,
    jitter=True,
    max_attempts=1,
    max_attempts_by_kind={
        ErrorKind.RATE_LIMITED: 9,
        ErrorKind.UNAVAILABLE: 4,
        ErrorKind.UNREACHABLE: 3,
        ErrorKind.TIMED_OUT: 2,
    },
    max_total_wait=120.0,
)
# A refused connection is cheap to try again. One that hung for this long is not.
_SLOW_CONNECT_SECONDS = 1.0
_UNREACHABLE_STOP_SECONDS = 15.0


@record
class Clock:
    """The source of time, which tests replace so that waiting takes none."""

    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep


@dataclass(slots=True)
class _CallProgress:
    """The attempts that one call has made so far."""

    failures: Counter[ErrorKind] = field(default_factory=Counter)
    total_wait: float = 0.0
    last_sent_at: float = 0.0


class CallScheduler:
    """Runs calls to one provider, and applies what one call learns to all the others.

    A rate limit pauses every call. A bad key, a spent quota or an unreachable server makes every call fail
    at once, as a circuit breaker does.
    """

    def __init__(self, max_concurrency: int | None, clock: Clock) -> None:
        self._clock = clock
        self._slots: AbstractAsyncContextManager[None] = nullcontext()
        if max_concurrency:
            self._slots = asyncio.Semaphore(max_concurrency)
        self._paused_until = -math.inf
        self._stopped_until = -math.inf
        self._stopped_by: ProviderError | None = None

    async def run(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Return the result of `attempt`, retrying it as the policy allows. Raises `ProviderError`."""
        progress = _CallProgress()
        while True:
            try:
                return await self._attempt_when_allowed(attempt, progress)
            except ProviderError as error:
                wait = self._record_failure(error, progress)
                if wait is None:
                    raise
                logger.debug("A model call failed (%s); retrying in %.1f s", error.kind, wait)
            await self._clock.sleep(wait)

    async def _attempt_when_allowed(
        self, attempt: Callable[[], Awaitable[_T]], progress: _CallProgress
    ) -> _T:
        async with self._slots:
            pause = self._paused_until - self._clock.now()
            if pause > 0 and not self._get_stop_error():
                await self._clock.sleep(_RETRY_POLICY.add_jitter(pause))
            if error := self._get_stop_error():
                raise ProviderError(error.kind, error.message, error.hint)
            progress.last_sent_at = self._clock.now()
            result = await attempt()
        if self._stopped_by and self._stopped_by.kind is ErrorKind.UNREACHABLE:
            self._stopped_by = None  # This answer shows that the provider can be reached after all.
        return result

    def _record_failure(self, error: ProviderError, progress: _CallProgress) -> float | None:
        """Count a failed attempt. Return the seconds to wait before the next one, or None to give up."""
        kind = error.kind
        if kind in ACCOUNT_ERRORS:
            self._stop_calls(error, math.inf)
        if self._get_stop_error():
            return None

        # The backoff grows with every failure, while the limit on attempts is counted for each kind.
        progress.failures[kind] += 1
        wait = _RETRY_POLICY.compute_wait(kind, progress.failures.total(), error.retry_after)
        progress.total_wait += wait
        is_exhausted = _RETRY_POLICY.is_exhausted(kind, progress.failures[kind], progress.total_wait)

        now = self._clock.now()
        was_slow = now - progress.last_sent_at > _SLOW_CONNECT_SECONDS
        is_retryable = kind in _RETRY_POLICY.max_attempts_by_kind
        if kind is ErrorKind.UNREACHABLE and (is_exhausted or was_slow):
            self._stop_calls(error, _UNREACHABLE_STOP_SECONDS)
        elif is_retryable and (error.retry_after or 0) > _RETRY_POLICY.max_total_wait:
            self._stop_calls(error, wait)
        elif kind is ErrorKind.RATE_LIMITED and not is_exhausted:
            self._paused_until = max(self._paused_until, now + wait)

        if is_exhausted or self._get_stop_error():
            return None
        return wait

    def _get_stop_error(self) -> ProviderError | None:
        """Return the error with which all calls fail at present, if there is one."""
        if self._clock.now() < self._stopped_until:
            return self._stopped_by
        return None

    def _stop_calls(self, error: ProviderError, seconds: float) -> None:
        logger.debug("Calls to a provider fail at once for %.0f s (%s)", seconds, error.kind)
        self._stopped_by = error
        self._stopped_until = self._clock.now() + seconds

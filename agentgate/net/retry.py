"""The retry policy: how long to wait before trying a failed call again, and when to give up.

Calls to model providers, to GitHub and to agents each use a `RetryPolicy` with their own parameters.
"""

import math
import random
import time
from collections.abc import Mapping
from dataclasses import field
from datetime import UTC
from email.utils import parsedate_to_datetime

from agentgate.net.errors import ErrorKind
from agentgate.record import keyword_record


@keyword_record
class RetryPolicy:
    """Exponential backoff that honours `Retry-After`. It keeps no state, and all times are in seconds."""

    first_backoff: float
    """The wait after the first failure. It doubles with each further one."""
    first_rate_limit_backoff: float | None = None
    """Replaces `first_backoff` at a rate limit for which the server named no wait."""
    max_backoff: float = math.inf
    min_wait: float = 0.0
    always_backs_off: bool = False
    """If set, `Retry-After` can only lengthen the backoff. Otherwise it replaces the backoff."""
    jitter: bool = False
    max_attempts: int
    max_attempts_by_kind: Mapping[ErrorKind, int] = field(default_factory=dict)
    """Overrides `max_attempts` for these kinds of error."""
    max_total_wait: float
    """No call waits longer than this in all, whatever `Retry-After` says."""

    def compute_wait(self, kind: ErrorKind, attempts: int, retry_after: float | None) -> float:
        """Return the wait that follows `attempts` failed attempts, the last of which failed with `kind`."""
        first_backoff = self.first_backoff
        if kind is ErrorKind.RATE_LIMITED and retry_after is None:
            first_backoff = self.first_rate_limit_backoff or first_backoff
        backoff = min(first_backoff * 2.0 ** (attempts - 1), self.max_backoff)
        if retry_after is None:
            wait = backoff
        elif self.always_backs_off:
            wait = max(retry_after, backoff)
        else:
            wait = retry_after
        return self.add_jitter(max(wait, self.min_wait))

    def add_jitter(self, wait: float) -> float:
        """Lengthen a wait a little at random, so that callers do not all return in the same instant."""
        if not self.jitter:
            return wait
        return wait + random.uniform(0, min(wait / 4, 1))

    def is_exhausted(self, kind: ErrorKind, attempts: int, total_wait: float) -> bool:
        """Whether to give up after `attempts` failed attempts. `total_wait` includes the next wait."""
        max_attempts = self.max_attempts_by_kind.get(kind, self.max_attempts)
        return attempts >= max_attempts or total_wait > self.max_total_wait


def parse_retry_after(header: str | None) -> float | None:
    """Return the seconds that a `Retry-After` header asks for, whether it holds a number or a date."""
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = parsedate_to_datetime(header)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    if not math.isfinite(seconds):
        return None
    return max(seconds, 0.0)

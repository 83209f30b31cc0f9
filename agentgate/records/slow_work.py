"""Lets code that is about to compute for long say so, if it would hold up the calls in flight.

The runner sets `MUST_BE_QUICK` while it applies a check on its event loop. If the check raises `SlowWork`,
the runner applies it again in another process.
"""

from contextvars import ContextVar

MUST_BE_QUICK: ContextVar[bool] = ContextVar("must_be_quick", default=False)

QUICK_SECONDS = 0.005
"""How long a search may take while `MUST_BE_QUICK` is set."""


class SlowWork(Exception):
    """The work was given up, and must be done where it holds up nothing else."""


def announce_slow_work() -> None:
    """Raise `SlowWork` if the caller must be quick."""
    if MUST_BE_QUICK.get():
        raise SlowWork


def choose_time_limit(seconds: float) -> float:
    """Return the limit for a search that may take `seconds`. If it is reached, call `announce_slow_work`."""
    return min(seconds, QUICK_SECONDS) if MUST_BE_QUICK.get() else seconds

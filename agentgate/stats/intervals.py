"""Comparisons of a pull request with its baseline, case by case.

Pairing removes the differences between cases, which are usually far larger than the change. The
intervals treat the cases as a sample and use Student's t. They are for the reader and decide nothing:
on a few cases with very skewed values they cover the truth less often than they state.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from agentgate.record import record
from agentgate.stats.distributions import hypergeometric_tail, student_critical
from agentgate.stats.tally import Tally

# Fisher's test is looked at after every trial, which gives luck more chances. Enumerating every path
# shows that a quarter of the rate at each look keeps the whole within it, up to 50 trials on each side.
_LOOKS_ALLOWANCE = 4


@record
class Interval:
    estimate: float
    low: float
    high: float


def estimate_difference(
    before: Sequence[float], after: Sequence[float], *, confidence: float = 0.95
) -> Interval | None:
    """The mean of after - before, or None with fewer than two cases."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    if len(changes) < 2:
        return None
    mean = fmean(changes)
    margin = _margin([change - mean for change in changes], confidence)
    return Interval(mean, mean - margin, mean + margin)


def estimate_relative_change(
    before: Sequence[float], after: Sequence[float], *, confidence: float = 0.95
) -> Interval | None:
    """sum(after) / sum(before) - 1 for non-negative values; None under two cases or from a total of zero."""
    total = math.fsum(before)
    if len(before) < 2 or total <= 0:
        return None
    ratio = math.fsum(after) / total
    residuals = [new - ratio * old for old, new in zip(before, after, strict=True)]
    margin = _margin(residuals, confidence) * len(before) / total
    return Interval(ratio - 1, max(ratio - margin, 0) - 1, ratio + margin - 1)


def wilson_interval(tally: Tally, *, confidence: float = 0.95) -> Interval:
    """Wilson's interval for a pass rate, which stays honest at no passes and at no failures."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (tally.passes + z * z / 2) / (tally.trials + z * z)
    margin = z * math.sqrt(tally.rate * tally.failures + z * z / 4) / (tally.trials + z * z)
    return Interval(
        tally.rate, centre - margin if tally.passes else 0.0, centre + margin if tally.failures else 1.0
    )


def more_often(before: Tally, now: Tally, *, rate: float, most: int = 12) -> tuple[bool, int]:
    """Whether the event that `passes` counts is clearly more frequent now, and how many trials to add.

    Trials are wanted only while `most` of them, at the frequency seen so far, would settle it.
    """

    def clear(tally: Tally) -> bool:
        both = before.plus(tally)
        chance = hypergeometric_tail(tally.passes, tally.trials, both.passes, both.trials)
        return chance <= rate / _LOOKS_ALLOWANCE

    if clear(now):
        return True, 0
    frequency = now.rate if now.trials else 1.0
    for more in range(1, most - now.trials + 1):
        if clear(now.plus(Tally(math.ceil(frequency * more), more))):
            # At most doubling the trials lets a run of luck end cheaply.
            return False, min(more, max(now.trials, 1))
    return False, 0


def _margin(residuals: Sequence[float], confidence: float) -> float:
    """The half-width of the interval for a mean, given each case's distance from it."""
    freedom = len(residuals) - 1
    variance = math.fsum(residual * residual for residual in residuals) / freedom
    return student_critical(confidence, freedom) * math.sqrt(variance / len(residuals))

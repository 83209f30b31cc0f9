"""Confidence intervals for reports: for a pass rate, and for a change that is paired by case.

Pairing removes the differences between cases, which are usually far larger than the change. The paired
intervals treat the cases as a random sample and use Student's t. They inform the reader and never decide the
gate's verdict: on a few cases with very skewed values, they cover the truth less often than they state.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from agentgate.record import record
from agentgate.stats.distributions import student_t_critical_value
from agentgate.stats.tally import Tally


@record
class Interval:
    """A point estimate with the bounds of its confidence interval."""

    estimate: float
    low: float
    high: float


def estimate_difference(
    before: Sequence[float], after: Sequence[float], *, confidence: float = 0.95
) -> Interval | None:
    """Return the paired t interval (Student 1908) for the mean of after - before.

    Returns None if there are fewer than two cases.
    """
    changes = [new - old for old, new in zip(before, after, strict=True)]
    if len(changes) < 2:
        return None
    mean = fmean(changes)
    margin = _compute_margin([change - mean for change in changes], confidence)
    return Interval(mean, mean - margin, mean + margin)


def estimate_relative_change(
    before: Sequence[float], after: Sequence[float], *, confidence: float = 0.95
) -> Interval | None:
    """Return an interval for sum(after) / sum(before) - 1, where all values are non-negative.

    This is the ratio estimator with its linearized standard error (Cochran 1977). Returns None if there are
    fewer than two cases or the total before is zero.
    """
    total = math.fsum(before)
    if len(before) < 2 or total <= 0:
        return None
    ratio = math.fsum(after) / total
    residuals = [new - ratio * old for old, new in zip(before, after, strict=True)]
    margin = _compute_margin(residuals, confidence) * len(before) / total
    return Interval(ratio - 1, max(ratio - margin, 0) - 1, ratio + margin - 1)


def wilson_interval(tally: Tally, *, confidence: float = 0.95) -> Interval:
    """Return the Wilson score interval (Wilson 1927) for a pass rate.

    Unlike the normal approximation, it does not shrink to a point when there are no passes or no failures.
    """
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    center = (tally.passes + z * z / 2) / (tally.trials + z * z)
    margin = z * math.sqrt(tally.rate * tally.failures + z * z / 4) / (tally.trials + z * z)
    low = center - margin if tally.passes else 0.0
    high = center + margin if tally.failures else 1.0
    return Interval(tally.rate, low, high)


def _compute_margin(residuals: Sequence[float], confidence: float) -> float:
    """Return the half-width of the t interval for a mean, given each case's distance from that mean."""
    degrees_of_freedom = len(residuals) - 1
    variance = math.fsum(residual * residual for residual in residuals) / degrees_of_freedom
    return student_t_critical_value(confidence, degrees_of_freedom) * math.sqrt(variance / len(residuals))

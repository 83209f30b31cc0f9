"""Compares several candidates, such as models, on the same cases to find those clearly worse than the best.

Each candidate's gap to the best is a paired t interval, with a Bonferroni correction (Dunn 1961).
"""

import math
from collections.abc import Sequence
from statistics import fmean

from agentgate.record import record
from agentgate.stats.intervals import Interval, estimate_difference, wilson_interval
from agentgate.stats.tally import Tally


@record
class RankedRate:
    """One candidate's pass rate, and how it compares with the best candidate's."""

    interval: Interval
    """The pass rate. Repeats of a case are not new cases, so only more cases narrow the interval."""
    gap_to_best: Interval
    """The pass rate minus that of the best candidate, paired by case."""

    @property
    def is_worse(self) -> bool:
        return self.gap_to_best.high < 0


def compare_with_best(candidates: Sequence[Sequence[float]], *, confidence: float = 0.95) -> list[RankedRate]:
    """Compare each candidate with the best one. Each has a pass rate for every case, in the same order."""
    best = max(candidates, key=fmean)
    # The best is chosen after seeing the results, so the confidence must cover every pair of candidates.
    pair_confidence = 1 - (1 - confidence) / max(1, math.comb(len(candidates), 2))
    return [
        RankedRate(
            estimate_mean_rate(rates, confidence=confidence), _estimate_gap(best, rates, pair_confidence)
        )
        for rates in candidates
    ]


def estimate_mean_rate(rates: Sequence[float], *, confidence: float = 0.95) -> Interval:
    """Return the mean of the cases' rates, with a Wilson interval that counts each case once."""
    total = math.fsum(rates)
    # The total may be fractional, so it is rounded outwards for each bound.
    low = wilson_interval(Tally(math.floor(total), len(rates)), confidence=confidence).low
    high = wilson_interval(Tally(math.ceil(total), len(rates)), confidence=confidence).high
    return Interval(total / len(rates), low, high)


def _estimate_gap(best: Sequence[float], rates: Sequence[float], confidence: float) -> Interval:
    # Each side wins one pseudo-case, so that a few cases with no difference do not look like proof.
    smoothed = estimate_difference([*best, 0, 1], [*rates, 1, 0], confidence=confidence)
    assert smoothed is not None
    estimate = fmean(rates) - fmean(best)
    low = max(-1.0, min(smoothed.low, estimate))
    high = min(1.0, max(smoothed.high, estimate))
    return Interval(estimate, low, high)

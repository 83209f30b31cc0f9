"""Several contenders on the same cases: which of them can be told from the best."""

import math
from collections.abc import Sequence
from statistics import fmean

from agentgate.record import record
from agentgate.stats.intervals import Interval, estimate_difference, wilson_interval
from agentgate.stats.tally import Tally


@record
class RankedRate:
    interval: Interval
    """The pass rate. Repeats of a case are not new cases, so only the cases narrow it."""
    gap_to_best: Interval
    """Its pass rate less the best one's, paired by case."""

    @property
    def is_worse(self) -> bool:
        return self.gap_to_best.high < 0


def compare_with_best(contenders: Sequence[Sequence[float]], *, confidence: float = 0.95) -> list[RankedRate]:
    """Each contender has one pass rate for each case, in the same order."""
    best = max(contenders, key=fmean)
    # The best is picked after the fact, so the confidence must cover every pair.
    each = 1 - (1 - confidence) / max(1, math.comb(len(contenders), 2))
    return [RankedRate(_rate(rates, confidence), _behind(best, rates, each)) for rates in contenders]


def _rate(rates: Sequence[float], confidence: float) -> Interval:
    total = math.fsum(rates)
    low, high = (
        wilson_interval(Tally(rounded(total), len(rates)), confidence=confidence)
        for rounded in (math.floor, math.ceil)
    )
    return Interval(total / len(rates), low.low, high.high)


def _behind(best: Sequence[float], rates: Sequence[float], confidence: float) -> Interval:
    # One imagined case won by each side, so that a few cases without a difference do not look like proof.
    padded = estimate_difference([*best, 0, 1], [*rates, 1, 0], confidence=confidence)
    assert padded is not None
    estimate = fmean(rates) - fmean(best)
    return Interval(estimate, max(-1.0, min(padded.low, estimate)), min(1.0, max(padded.high, estimate)))

"""Whether a series of runs is rising or falling: the Mann-Kendall test and Sen's slope.

The p-values of the test (Mann 1945) are exact, also when values are tied. The slope is the Theil-Sen
estimator (Sen 1968).
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import median

from agentgate.record import record


@record
class TrendEstimate:
    """The slope of a series, with a one-sided p-value for each direction."""

    per_run: float
    """The median of the slopes between every two runs, so that one outlier cannot set it."""
    p_falling: float
    """The probability that the same values in a random order would fall at least as consistently."""
    p_rising: float
    """The same for rising."""


def estimate_trend(values: Sequence[float]) -> TrendEstimate:
    """Estimate the trend of two or more values, given oldest first."""
    slopes = [(new - old) / (end - start) for (start, old), (end, new) in combinations(enumerate(values), 2)]
    inversions = sum(slope < 0 for slope in slopes)
    orderings = _count_orderings_by_inversions(Counter(values).values())
    total = sum(orderings)
    return TrendEstimate(
        per_run=median(slopes),
        p_falling=sum(orderings[inversions:]) / total,
        p_rising=sum(orderings[: inversions + 1]) / total,
    )


def _count_orderings_by_inversions(tie_sizes: Iterable[int]) -> list[int]:
    """Return how many orderings of the values have 0, 1, 2, ... inversions (pairs in falling order).

    These are the coefficients of the Gaussian multinomial, a polynomial in q that is built value by value.
    """
    counts = [1]
    placed = 0
    for size in tie_sizes:
        for tied in range(1, size + 1):
            placed += 1
            counts += [0] * (placed - tied)
            # Multiply by (1 - q^placed).
            counts[placed:] = [count - lower for count, lower in zip(counts[placed:], counts, strict=False)]
            # Divide by (1 - q^tied).
            for power in range(tied, len(counts)):
                counts[power] += counts[power - tied]
    return counts

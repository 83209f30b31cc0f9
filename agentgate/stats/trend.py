"""Whether a series of runs climbs or falls: Mann and Kendall's test, exact with ties, and Sen's slope."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import median

from agentgate.record import record


@record
class TrendEstimate:
    per_run: float
    """The median over every two runs, so that one wild run cannot set it."""
    chance_of_fall: float
    chance_of_rise: float
    """How often the same values in a random order would fall, or rise, at least as steadily."""


def estimate_trend(values: Sequence[float]) -> TrendEstimate:
    """Of two values or more."""
    steps = [(new - old) / (to - at) for (at, old), (to, new) in combinations(enumerate(values), 2)]
    falls = sum(step < 0 for step in steps)
    orders = _orders_by_falls(Counter(values).values())
    total = sum(orders)
    return TrendEstimate(median(steps), sum(orders[falls:]) / total, sum(orders[: falls + 1]) / total)


def _orders_by_falls(ties: Iterable[int]) -> list[int]:
    """How many orders have each number of falling pairs: the coefficients of a Gaussian multinomial."""
    orders, placed = [1], 0
    for size in ties:
        for alike in range(1, size + 1):
            placed += 1
            # Times (1 - q^placed), over (1 - q^alike).
            orders += [0] * (placed - alike)
            orders[placed:] = [ways - lower for ways, lower in zip(orders[placed:], orders, strict=False)]
            for at in range(alike, len(orders)):
                orders[at] += orders[at - alike]
    return orders

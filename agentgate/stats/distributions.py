"""The few distributions that the standard library lacks."""

import math
from collections.abc import Sequence

# A hundred halvings take any bracket below the precision of a float.
_HALVINGS = 100
# The continued fraction needs about the square root of its larger shape in terms; this is far more.
_MOST_TERMS = 10_000
_CONVERGED = 1e-15


def student_tail(t: float, freedom: int) -> float:
    """The chance that Student's t is above `t`."""
    both_tails = _beta_cdf(freedom / (freedom + t * t), freedom / 2, 0.5)
    return both_tails / 2 if t >= 0 else 1 - both_tails / 2


def student_critical(confidence: float, freedom: int) -> float:
    """The half-width, in standard errors, of a two-sided interval."""
    tail = (1 - confidence) / 2
    low, high = 0.0, 1.0
    while student_tail(high, freedom) > tail:
        low, high = high, 2 * high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if student_tail(middle, freedom) > tail else (low, middle)
    return high


def hypergeometric_tail(hits: int, drawn: int, marked: int, total: int) -> float:
    """The chance of at least `hits` marked items when `drawn` are taken from `total` without replacement."""
    ways = sum(
        math.comb(marked, count) * math.comb(total - marked, drawn - count)
        for count in range(hits, min(drawn, marked) + 1)
    )
    return ways / math.comb(total, drawn)


def subset_sum_cumulant(values: Sequence[float], drawn: int, tilt: float) -> float:
    """The log of the mean of exp(tilt * sum), over every way to draw `drawn` of the values; tilt >= 0."""
    ranked = sorted(values, reverse=True)
    # Each sum is held relative to the largest subset of its size, so nothing overflows or vanishes.
    sums = [1.0] + [0.0] * drawn
    for seen, value in enumerate(ranked, 1):
        for size in range(min(seen, drawn), 0, -1):
            sums[size] += sums[size - 1] * math.exp(tilt * (value - ranked[size - 1]))
    return tilt * sum(ranked[:drawn]) + math.log(sums[drawn] / math.comb(len(ranked), drawn))


def _beta_cdf(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function, by its continued fraction."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):
        return 1 - _beta_cdf(1 - x, b, a)
    fraction, upper, lower = 1.0, 1.0, 0.0
    for index in range(1, _MOST_TERMS):
        half = index // 2
        term = -(a + half) * (a + b + half) if index % 2 else half * (b - half)
        term *= x / ((a + index - 1) * (a + index))
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        fraction *= upper * lower
        if abs(upper * lower - 1) < _CONVERGED:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)

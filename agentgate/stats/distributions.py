"""Probability functions that the standard library lacks, written here so that SciPy is not a dependency."""

import math
from collections.abc import Sequence
from functools import lru_cache

# A hundred bisections narrow any bracket to below the precision of a float.
_BISECTION_STEPS = 100
# The continued fraction needs about as many terms as the square root of its larger shape parameter, so
# this limit is generous.
_MAX_FRACTION_TERMS = 10_000
# The continued fraction has converged when a term changes it by less than this share.
_FRACTION_TOLERANCE = 1e-15


def student_t_tail(t: float, degrees_of_freedom: int) -> float:
    """Return the probability that a variable with Student's t distribution is above `t`."""
    both_tails = _beta_cdf(degrees_of_freedom / (degrees_of_freedom + t * t), degrees_of_freedom / 2, 0.5)
    if t >= 0:
        return both_tails / 2
    return 1 - both_tails / 2


@lru_cache(maxsize=64)
def student_t_critical_value(confidence: float, degrees_of_freedom: int) -> float:
    """Return the half-width of a two-sided t interval, in standard errors."""
    tail = (1 - confidence) / 2
    low, high = 0.0, 1.0
    while student_t_tail(high, degrees_of_freedom) > tail:
        low, high = high, 2 * high
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if student_t_tail(middle, degrees_of_freedom) > tail:
            low = middle
        else:
            high = middle
    return high


def hypergeometric_tail(hits: int, drawn: int, marked: int, total: int) -> float:
    """Return the probability of at least `hits` marked items among `drawn` taken without replacement.

    The population has `total` items, of which `marked` are marked.
    """
    ways = sum(
        math.comb(marked, count) * math.comb(total - marked, drawn - count)
        for count in range(hits, min(drawn, marked) + 1)
    )
    return ways / math.comb(total, drawn)


def subset_sum_cumulant(values: Sequence[float], drawn: int, tilt: float) -> float:
    """Return the cumulant generating function of the sum of `drawn` values taken without replacement.

    That is the log of the mean of exp(tilt * sum) over every such subset, for a `tilt` of zero or more.
    The permutation tests need it for the Chernoff bound (Chernoff 1952), which says that for every tilt

        P(sum >= observed) <= exp(cumulant - tilt * observed).
    """
    descending = sorted(values, reverse=True)
    # sums[size] adds up exp(tilt * sum) over the subsets of that size. It is held relative to the subset
    # with the largest sum, so that nothing overflows or underflows.
    sums = [1.0] + [0.0] * drawn
    for included, value in enumerate(descending, 1):
        for size in range(min(included, drawn), 0, -1):
            sums[size] += sums[size - 1] * math.exp(tilt * (value - descending[size - 1]))
    return tilt * sum(descending[:drawn]) + math.log(sums[drawn] / math.comb(len(descending), drawn))


def _beta_cdf(x: float, a: float, b: float) -> float:
    """Return the regularized incomplete beta function, by its continued fraction (NIST DLMF 8.17.22)."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):
        # The fraction converges slowly here, so use the function's symmetry.
        return 1 - _beta_cdf(1 - x, b, a)

    # Lentz's method tracks the ratios of successive numerators and of successive denominators.
    fraction = 1.0
    numerator_ratio = 1.0
    denominator_ratio = 0.0
    for index in range(1, _MAX_FRACTION_TERMS):
        half = index // 2
        term = -(a + half) * (a + b + half) if index % 2 else half * (b - half)
        term *= x / ((a + index - 1) * (a + index))
        numerator_ratio = 1 + term / numerator_ratio
        denominator_ratio = 1 / (1 + term * denominator_ratio)
        step = numerator_ratio * denominator_ratio
        fraction *= step
        if abs(step - 1) < _FRACTION_TOLERANCE:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


def log_sum_exp(logs: Sequence[float]) -> float:
    """Return the logarithm of a sum, given the logarithms of its terms, without overflow."""
    largest = max(logs, default=-math.inf)
    if largest == -math.inf:
        return largest
    return largest + math.log(sum([math.exp(value - largest) for value in logs]))

"""A sign-flip permutation test (Ernst 2004) of whether paired changes are positive more than by chance.

The prompt optimizer uses it to tell a better prompt from a lucky one.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

# The size of each change is rounded to an integer from 1 to this, so that the null distribution can be
# counted. The rounding ignores the sign, which keeps the test exact.
_SIZE_STEPS = 12
# With more changes than this, a normal approximation replaces the exact count.
_MAX_EXACT_CHANGES = 300
# A smaller change is floating-point error, and counts as no change.
_ZERO_TOLERANCE = 1e-9


def sign_flip_p_value(changes: Sequence[float]) -> float:
    """Return the probability of a sum this high if each change were equally likely to have the other sign.

    A change counts once, however often it was measured. A model that always answers one prompt in one way,
    and another prompt in another way, gives repeatable changes that are still only luck.
    """
    nonzero = [change for change in changes if abs(change) > _ZERO_TOLERANCE]
    if not nonzero:
        return 1.0
    largest = max(map(abs, nonzero))
    sizes = [max(1, round(_SIZE_STEPS * abs(change) / largest)) for change in nonzero]
    gained = sum(size for size, change in zip(sizes, nonzero, strict=True) if change > 0)

    if len(sizes) > _MAX_EXACT_CHANGES:
        standard_deviation = math.sqrt(sum(size * size for size in sizes)) / 2
        continuity_correction = math.gcd(*sizes) / 2
        return NormalDist().cdf((sum(sizes) / 2 - gained + continuity_correction) / standard_deviation)

    # ways[total] counts the assignments of signs in which the positive sizes add up to `total`.
    ways = [1]
    for size in sizes:
        if_negative = ways + [0] * size
        if_positive = [0] * size + ways
        ways = [negative + positive for negative, positive in zip(if_negative, if_positive, strict=True)]
    return sum(ways[gained:]) / (1 << len(sizes))


def count_gains_needed(alpha: float) -> int:
    """Return how many changes, all of them gains, it takes for the p-value to be as low as `alpha`."""
    return math.ceil(-math.log2(alpha))

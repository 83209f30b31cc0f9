"""Whether paired changes lean upwards more than chance allows."""

import math
from collections.abc import Sequence
from statistics import NormalDist

# Sizes are rounded to this many steps of the largest. Rounding that ignores the sign keeps it exact.
_STEPS = 12
_MOST_EXACT = 300
_NO_CHANGE = 1e-9


def sign_flip_p_value(changes: Sequence[float]) -> float:
    """The chance of a sum this high if each change were as likely to have the other sign.

    One change counts once, however often it was measured: a model that answers the same prompt the same
    way every time, and another prompt in some other way, gives steady changes that are still only luck.
    """
    moved = [change for change in changes if abs(change) > _NO_CHANGE]
    if not moved:
        return 1.0
    largest = max(map(abs, moved))
    sizes = [max(1, round(_STEPS * abs(change) / largest)) for change in moved]
    gained = sum(size for size, change in zip(sizes, moved, strict=True) if change > 0)
    if len(sizes) > _MOST_EXACT:
        spread = math.sqrt(sum(size * size for size in sizes)) / 2
        return NormalDist().cdf((sum(sizes) / 2 - gained + math.gcd(*sizes) / 2) / spread)
    ways = [1]
    for size in sizes:
        ways = [down + up for down, up in zip(ways + [0] * size, [0] * size + ways, strict=True)]
    return sum(ways[gained:]) / (1 << len(sizes))


def count_gains_needed(rate: float) -> int:
    """How many changes, all of them gains, it takes for the chance to be as low as `rate`."""
    return math.ceil(-math.log2(rate))

"""The paired test: whether the head is worse than the base, from trials that were run side by side.

Each pair gives a difference from -1 to 1, which is positive if the head did worse. If the two commits are
the same agent, a difference is as likely as its negative, whatever the provider does that hour. A bet on its
sign is then fair, so by Ville's inequality the bettor's wealth reaches 1 / alpha with a probability of at
most alpha, however often it is looked at (Waudby-Smith and Ramdas 2024). This needs no baseline and no prior.

A second bet, against "the mean difference is at least `effect`", ends the test when the head is no worse.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from agentgate.stats.distributions import log_sum_exp

# The wealth is split evenly among several stakes. The largest suits a head that loses every pair. Each
# further one is smaller by this factor, down to the size of the effect.
_LARGEST_STAKE = 0.95
_STAKE_FACTOR = 1.8
# The highest probability of clearing a head that is worse by exactly `effect`.
MISS_RATE = 0.04
# A batch adds at least this share of the pairs so far, which keeps the number of rounds small.
_MIN_GROWTH = 0.3
# Successive multiples of this number are spread evenly between 0 and 1, modulo 1.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class PairedStatus(Enum):
    """What the pairs so far show."""

    WORSE = auto()
    NOT_WORSE = auto()
    """The head is not worse by as much as the effect."""
    UNDECIDED = auto()


class PairedResult(NamedTuple):
    """The status of the test, and the size of the next batch of pairs while it is undecided."""

    status: PairedStatus
    wanted: int = 0


def evaluate_pairs(differences: Iterable[float], *, effect: float, alpha: float) -> PairedResult:
    """Test the differences so far. `effect`, between 0 and 1, is the smallest mean that must be caught."""
    counts = Counter(differences)
    stakes = _list_stakes(effect)
    to_confirm = -math.log(alpha) - _compute_log_wealth(counts, stakes)
    if to_confirm <= 0:
        return PairedResult(PairedStatus.WORSE)
    shortfalls = {(effect - difference) / (1 - effect): count for difference, count in counts.items()}
    to_clear = -math.log(MISS_RATE) - _compute_log_wealth(shortfalls, stakes)
    if to_clear <= 0:
        return PairedResult(PairedStatus.NOT_WORSE)
    # The next batch could just decide: either the head loses all of its pairs, or they are all ties.
    if_all_lost = _count_pairs_to_reach(counts, stakes, 1.0, -math.log(alpha))
    if_all_tied = _count_pairs_to_reach(shortfalls, stakes, effect / (1 - effect), -math.log(MISS_RATE))
    wanted = max(min(if_all_lost, if_all_tied), math.ceil(_MIN_GROWTH * counts.total()))
    return PairedResult(PairedStatus.UNDECIDED, wanted)


def estimate_pairs_needed(variance: float, *, effect: float, alpha: float) -> int:
    """Estimate the pairs within which a mean difference of `effect` is nearly always confirmed."""
    log_wealth = math.log(len(_list_stakes(effect)) / alpha)
    # At the best stake, the log wealth grows by about effect² / (2 * variance) a pair, and at most by
    # about `effect`. Three times the mean number of pairs covers the slow runs.
    growth = min(effect**2 / (2 * variance), effect / 2)
    return math.ceil(3 * log_wealth / growth)


def order_evenly(count: int) -> list[int]:
    """Return the positions up to `count`, so that the first few are always a fair sample of all.

    Taking every nth would not do, since generated cases often repeat a pattern, such as one a language.
    """
    return sorted(range(count), key=lambda position: position * _GOLDEN_RATIO % 1)


def _list_stakes(effect: float) -> list[float]:
    stakes = [_LARGEST_STAKE]
    while stakes[-1] / _STAKE_FACTOR >= effect:
        stakes.append(stakes[-1] / _STAKE_FACTOR)
    return stakes


def _compute_log_wealths(payoffs: Mapping[float, int], stakes: list[float]) -> list[float]:
    """Return the log wealth at each stake, given how often each payoff occurred."""
    share = -math.log(len(stakes))
    return [
        share + math.fsum([count * math.log1p(stake * payoff) for payoff, count in payoffs.items()])
        for stake in stakes
    ]


def _compute_log_wealth(payoffs: Mapping[float, int], stakes: list[float]) -> float:
    return log_sum_exp(_compute_log_wealths(payoffs, stakes))


def _count_pairs_to_reach(
    payoffs: Mapping[float, int], stakes: list[float], next_payoff: float, log_goal: float
) -> int:
    """Return how many more pairs with `next_payoff` would take the wealth at some stake to the goal."""
    wealths = zip(stakes, _compute_log_wealths(payoffs, stakes), strict=True)
    return min(math.ceil((log_goal - wealth) / math.log1p(stake * next_payoff)) for stake, wealth in wealths)

"""Whether an agent's replies have moved away from a reference, or only vary as they always did.

It assumes that an unchanged case's old and new trials are interchangeable, and nothing else. Each trial
gets an *oddness*: its mean distance from the other trials of its case, old and new alike. Without drift
the side with fewer trials is a random draw from each case's pool, and Chernoff's bound gives the chance
that such draws are, in sum, as odd as these. It needs no random shuffling and errs towards "noise".
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from statistics import fmean

from agentgate.record import record
from agentgate.stats.distributions import subset_sum_cumulant

Features = frozenset[Hashable]
"""What one trial said, such as its words. The distance of two is 1 minus their Jaccard index."""

MOST_TRIALS = 10
_TILTS = tuple(2.0**power for power in range(-6, 13))
_DIGITS = 9


@record
class ReplyDrift:
    likeness: float
    """Between a new trial and an old one of the same case, from 0 to 1."""
    usual: float | None
    """Between two old trials of the same case. None if no case has two."""
    chance: float
    """At most this often would chance alone look like this."""
    least_chance: float
    """The same for the clearest drift that these trials could have shown."""
    excess: tuple[float, ...]
    """For each case, how much less its new trials are like the old than those are like each other."""


def measure_reply_drift(
    before: Sequence[Sequence[Features]], after: Sequence[Sequence[Features]]
) -> ReplyDrift:
    pools: Counter[tuple[tuple[float, ...], int]] = Counter()
    across, within, excess, observed = [], [], [], 0.0
    for old, new in zip(before, after, strict=True):
        cross, own, oddness, drawn = _case(old[-MOST_TRIALS:], new[:MOST_TRIALS])
        across.append(cross)
        within += [] if own is None else [own]
        excess.append(cross - (own or 0.0))
        if len(set(oddness)) > 1:
            pools[tuple(sorted(oddness)), drawn] += 1
            observed += sum(oddness[:drawn])
    evidence = 0.0
    for tilt in _TILTS:
        spread = sum(n * subset_sum_cumulant(pool, drawn, tilt) for (pool, drawn), n in pools.items())
        if tilt * observed - spread <= evidence and tilt >= 1:
            break  # The bound is concave in the tilt.
        evidence = max(evidence, tilt * observed - spread)
    utmost = sum(n * _surprise_at_most(pool, drawn) for (pool, drawn), n in pools.items())
    usual = 1 - fmean(within) if within else None
    return ReplyDrift(1 - fmean(across), usual, math.exp(-evidence), math.exp(-utmost), tuple(excess))


def _case(old: Sequence[Features], new: Sequence[Features]) -> tuple[float, float | None, list[float], int]:
    """The mean distance across and among the old, the pool's oddness, and how many of its first are drawn."""
    trials = [*old, *new]
    if len(set(trials)) == 1:
        return 0.0, 0.0 if len(old) > 1 else None, [], 0
    apart = [[0.0] * len(trials) for _ in trials]
    for one, other in combinations(range(len(trials)), 2):
        shared = len(trials[one] & trials[other])
        apart[one][other] = apart[other][one] = 1 - shared / (len(trials[one]) + len(trials[other]) - shared)
    olds, news = range(len(old)), range(len(old), len(trials))
    cross = sum(sum(apart[at][len(old) :]) for at in olds) / (len(old) * len(new))
    own = sum(sum(apart[at][: len(old)]) for at in olds) / math.perm(len(old), 2) if len(old) > 1 else None
    few, many = sorted((news, olds), key=len)
    # Of two sides of one size, each would be as odd as the other however far apart they were.
    pool = [*few[: max(1, (len(many) - 1) // 2)], *many]
    oddness = [round(sum(apart[at][other] for other in pool) / (len(pool) - 1), _DIGITS) for at in pool]
    return cross, own, oddness, len(pool) - len(many)


def _surprise_at_most(pool: Sequence[float], drawn: int) -> float:
    """Minus the log of the chance of drawing the oddest of a sorted pool."""
    last = pool[-drawn]
    return math.log(math.comb(len(pool), drawn) / math.comb(pool.count(last), pool[-drawn:].count(last)))

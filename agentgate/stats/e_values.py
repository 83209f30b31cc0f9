"""How strongly one case's trials speak for each way of getting worse.

Evidence is a likelihood ratio against "nothing changed", kept as a logarithm. Under no change such a
ratio, or any weighted mean of them, ever reaches 1/a with probability at most a, however trials are chosen
and however often it is looked at (Ville's inequality).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from agentgate.stats.prior import Belief, OneRate, log_sum
from agentgate.stats.tally import Tally

# Trials a case in a full baseline.
DEPTH = 10
# The most trials spent on one suspect. Past this, the baseline's depth limits the evidence, not the PR's.
CASE_LIMIT = 50

# Ways to get worse, as (share of passes kept, weight). One case mostly dies, and sometimes turns flaky.
DEAD = 0.002
BREAKS = ((DEAD, 0.8), (0.4, 0.2))
# Many cases at once mostly lose a little. Large drops need little weight: their evidence grows fast.
DROPS = ((0.88, 0.55), (0.78, 0.33), (0.6, 0.1), (0.15, 0.02))
SMALL_DROP = 1 - DROPS[0][0]


class Evidence(NamedTuple):
    """What one case's trials say. `broke` and `drops` are log likelihood ratios."""

    seen: Tally
    same: float  # the log probability of `seen` if nothing changed
    broke: float
    drops: tuple[float, ...]  # one for each of DROPS
    # The variance that the case adds to a test of a small drop: as its belief has it, and at the least
    # what the baseline's own sampling error implies.
    believed: float
    sampled: float


class Expectation:
    """What to expect of the cases that share one baseline tally."""

    def __init__(self, baseline: Tally, prior: Belief) -> None:
        self.baseline = baseline
        self.belief = prior.after(baseline)
        self._known: dict[Tally, Evidence] = {}

    def evidence(self, seen: Tally) -> Evidence:
        if seen not in self._known:
            chance = self.belief.log_chance
            same = chance(seen)
            drops = tuple([chance(seen, kept) - same for kept, _ in DROPS])
            self._known[seen] = Evidence(seen, same, self._broke(seen), drops, *self._variances(seen.trials))
        return self._known[seen]

    def failures_to_reach(self, bar: float, seen: Tally) -> int | None:
        """How many more failures in a row bring the evidence of a break to `bar`; None past the limit."""
        low, high = 0, CASE_LIMIT - seen.trials
        if high < 0 or self._broke(Tally(seen.passes, CASE_LIMIT)) < bar:
            return None
        while low < high:
            middle = (low + high) // 2
            if self._broke(Tally(seen.passes, seen.trials + middle)) >= bar:
                high = middle
            else:
                low = middle + 1
        return low

    def _variances(self, trials: int) -> tuple[float, float]:
        mean, doubt = self.belief.mean, self.belief.variance
        noise = mean * (1 - mean) - doubt
        believed = noise / trials + doubt
        sampled = noise / trials + max(doubt, noise / self.baseline.trials)
        weight = (mean / (believed + SMALL_DROP * mean / trials)) ** 2
        return weight * believed, weight * sampled

    def _broke(self, seen: Tally) -> float:
        chance = self.belief.log_chance
        return log_sum([chance(seen, kept) + math.log(weight) for kept, weight in BREAKS]) - chance(seen)


def trust_in(cases: Sequence[tuple[Evidence, float]]) -> float:
    """How much of the evidence of a drop to count.

    The prior is fitted to the baseline, so a baseline that was lucky overall raises every case's belief at
    once. Multiplying the cases' ratios overlooks that shared error, most of all when the cases are alike.
    """
    sampled = sum([e.sampled * count for e, count in cases])
    return sum([e.believed * count for e, count in cases]) / sampled if sampled else 1.0


def drop_terms(cases: Sequence[tuple[Evidence, float]], rival: OneRate) -> list[float]:
    """The weighted evidence for each of `DROPS`, from each kind of case and how many there are of it."""
    trust = trust_in(cases)
    same = sum([e.same * count for e, count in cases])
    passes = sum([e.seen.passes * count for e, count in cases])
    failures = sum([e.seen.failures * count for e, count in cases])
    unchanged = log_sum([same, rival.log_unchanged(passes, failures)])
    terms = []
    for size, (kept, weight) in enumerate(DROPS):
        fitted = same + sum([e.drops[size] * count for e, count in cases])
        dropped = log_sum([fitted, rival.log_dropped(passes, failures, kept)])
        terms.append(trust * (dropped - unchanged) + math.log(weight))
    return terms

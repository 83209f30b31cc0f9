"""How strongly one case's trials speak for each way of getting worse.

Evidence is a likelihood ratio against "nothing changed", kept as a logarithm. Under no change such a
ratio, or any weighted mean of them, ever reaches 1/a with probability at most a, however trials are chosen
and however often it is looked at (Ville's inequality).
"""

import math
from typing import NamedTuple

from agentgate.stats.prior import Belief, log_sum
from agentgate.stats.tally import Tally

# Trials a case in a full baseline.
DEPTH = 10
# The most trials spent on one suspect. Past this, the baseline's depth limits the evidence, not the PR's.
CASE_LIMIT = 30

# Ways to get worse, as (share of passes kept, weight). One case mostly dies, and sometimes turns flaky.
DEAD = 0.002
BREAKS = ((DEAD, 0.8), (0.4, 0.2))
# Many cases at once mostly lose a little. Large drops need little weight: their evidence grows fast.
DROPS = ((0.89, 0.4), (0.8, 0.35), (0.62, 0.2), (0.15, 0.05))


class Evidence(NamedTuple):
    """Log likelihood ratios for one case."""

    broke: float
    drops: tuple[float, ...]  # one for each of DROPS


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
            self._known[seen] = Evidence(self._broke(seen), drops)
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

    def _broke(self, seen: Tally) -> float:
        chance = self.belief.log_chance
        return log_sum([chance(seen, kept) + math.log(weight) for kept, weight in BREAKS]) - chance(seen)


def drop_evidence(drops: list[float]) -> float:
    """The evidence of a drop of any size, from the evidence for each of `DROPS`."""
    return log_sum([value + math.log(weight) for value, (_, weight) in zip(drops, DROPS, strict=True)])

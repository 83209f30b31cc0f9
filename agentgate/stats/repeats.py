"""What repeated trials of one case say. Each is unbiased if their number was fixed beforehand."""

from math import comb

from agentgate.stats.tally import Tally


def all_pass(seen: Tally, k: int) -> float:
    """The chance that `k` trials all pass. It needs at least that many."""
    return comb(seen.passes, k) / comb(seen.trials, k)


def two_agree(seen: Tally) -> float:
    """The chance that two trials both pass or both do not. It needs at least two."""
    return (comb(seen.passes, 2) + comb(seen.failures, 2)) / comb(seen.trials, 2)

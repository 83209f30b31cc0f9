"""`Tally`, the count of passes and trials that every test of a pass rate works on, and estimates from it."""

from math import comb
from typing import NamedTuple


class Tally(NamedTuple):
    """How many of a case's completed trials passed."""

    passes: int
    trials: int

    @property
    def failures(self) -> int:
        return self.trials - self.passes

    @property
    def rate(self) -> float:
        return self.passes / self.trials

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.passes + other.passes, self.trials + other.trials)


def estimate_pass_k(tally: Tally, k: int) -> float:
    """Estimate pass^k, the probability that `k` trials of a case all pass (Yao et al. 2024).

    The tally needs at least `k` trials. The estimate is unbiased if their number was fixed in advance.
    """
    return comb(tally.passes, k) / comb(tally.trials, k)


def estimate_stability(tally: Tally) -> float:
    """Estimate the probability that two trials of a case both pass or both fail.

    The tally needs at least two trials. The estimate is unbiased if their number was fixed in advance.
    """
    return (comb(tally.passes, 2) + comb(tally.failures, 2)) / comb(tally.trials, 2)

"""The fixed rules that the gate is compared with. Each says whether it blocks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from benchmarks.simulation.agents import Rates
from benchmarks.simulation.pulls import RATE

REPEATS = 10
_PASSES = np.arange(REPEATS + 1)
# Fisher's one-sided p-value, by passes before and passes after.
_FISHER = stats.hypergeom.cdf(_PASSES, 2 * REPEATS, _PASSES[:, None] + _PASSES, REPEATS)


class Rule(NamedTuple):
    blocks: Callable[[Rates, Rates, Generator], bool]
    calls: int


def _score_fell(before: Rates, after: Rates, rng: Generator) -> bool:
    return np.mean(rng.binomial(1, before) - rng.binomial(1, after)) > 0.05


def _majority_flipped(trials: int) -> Rule:
    def blocks(before: Rates, after: Rates, rng: Generator) -> bool:
        old, new = (2 * rng.binomial(trials, rates) > trials for rates in (before, after))
        return np.any(old > new)

    return Rule(blocks, trials)


def _significant(before: Rates, after: Rates, rng: Generator) -> bool:
    """A paired t-test on the suite and Fisher's test on each case, with half of the rate each."""
    old, new = rng.binomial(REPEATS, [before, after])
    change = new - old
    error = change.std(ddof=1) / np.sqrt(len(change))
    suite_fell = error > 0 and special.stdtr(len(change) - 1, change.mean() / error) < RATE / 2
    return suite_fell or _FISHER[old, new].min() * len(change) < RATE / 2


RULES = {
    "any case went from pass to fail": _majority_flipped(1),
    "the same, best of three": _majority_flipped(3),
    "the score fell by 0.05": Rule(_score_fell, 1),
    "ten trials a case, significance tests": Rule(_significant, REPEATS),
}

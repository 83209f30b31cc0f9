"""The simple rules, each with a fixed number of trials per case, that the gate is compared with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from benchmarks.simulation.agents import Rates
from benchmarks.simulation.pull_requests import FALSE_BLOCK_RATE

# The trials per case of the rule that uses significance tests.
_REPEATS = 10
_PASSES = np.arange(_REPEATS + 1)
# The one-sided p-value of Fisher's exact test, indexed by the passes before and the passes after.
_FISHER_P_VALUES = stats.hypergeom.cdf(_PASSES, 2 * _REPEATS, _PASSES[:, None] + _PASSES, _REPEATS)


class FixedRule(NamedTuple):
    blocks: Callable[[Rates, Rates, Generator], bool]
    """Simulates the trials before and after a change, and returns whether the rule blocks it."""
    calls_per_case: int


def _block_if_score_fell(before: Rates, after: Rates, rng: Generator) -> bool:
    return np.mean(rng.binomial(1, before) - rng.binomial(1, after)) > 0.05


def _make_majority_rule(trials: int) -> FixedRule:
    """Return the rule that blocks if any case passed most of its trials before, and does not after."""

    def blocks(before: Rates, after: Rates, rng: Generator) -> bool:
        passed_before = 2 * rng.binomial(trials, before) > trials
        passed_after = 2 * rng.binomial(trials, after) > trials
        return np.any(passed_before > passed_after)

    return FixedRule(blocks, trials)


def _block_if_significant(before: Rates, after: Rates, rng: Generator) -> bool:
    """Apply a paired t-test to the suite and Fisher's exact test to each case, with half of alpha each."""
    old, new = rng.binomial(_REPEATS, [before, after])
    change = new - old
    alpha = FALSE_BLOCK_RATE / 2
    standard_error = change.std(ddof=1) / np.sqrt(len(change))
    suite_fell = standard_error > 0 and special.stdtr(len(change) - 1, change.mean() / standard_error) < alpha
    return suite_fell or _FISHER_P_VALUES[old, new].min() * len(change) < alpha


FIXED_RULES = {
    "any case went from pass to fail": _make_majority_rule(1),
    "the same, best of three": _make_majority_rule(3),
    "the score fell by 0.05": FixedRule(_block_if_score_fell, 1),
    "ten trials a case, significance tests": FixedRule(_block_if_significant, _REPEATS),
}

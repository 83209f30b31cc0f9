"""Simulates a default branch that updates its baseline merge after merge."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agentgate.stats.baseline_update import (
    WINDOW_TRIALS,
    BaselineUpdate,
    Decay,
    detect_decay,
    plan_baseline_update,
    plan_first_baseline,
)
from agentgate.stats.regression import RegressionTest
from agentgate.stats.tally import Tally
from benchmarks.simulation.agents import Rates, break_cases
from benchmarks.simulation.pull_requests import FALSE_BLOCK_RATE, NO_TRIALS, SimulatedRun, run_until_decided

MERGES = 200
# In the eventful history one case is fixed, then one breaks and is accepted, and then the whole suite decays
# too slowly for any one merge to show it. These are the merges at which each begins.
FIX_MERGE = 20
BREAK_MERGE = 40
DECAY_MERGE = 60
# The pass rate of the fixed case, and the share of its passes that the suite has lost by the last merge.
FIXED_PASS_RATE = 0.95
TOTAL_DECAY = 0.15


class SimulatedBranch:
    """A default branch with its baseline: a pinned reference, and each case's recent outcomes."""

    def __init__(self, rates: Rates, rng: Generator) -> None:
        self._rng = rng
        first = SimulatedRun(rates, rng).run(
            plan_first_baseline([NO_TRIALS] * len(rates), replies_varied=True)
        )
        self.reference = first.tallies
        self.history = first.outcomes
        self.calls = 0

    def tally_history(self) -> list[Tally]:
        return [Tally(sum(outcomes), len(outcomes)) for outcomes in self.history]

    def fit_test(self) -> RegressionTest:
        return RegressionTest(self.tally_history(), false_block_rate=FALSE_BLOCK_RATE)

    def find_decay(self) -> Decay | None:
        return detect_decay(self.reference, self.tally_history(), alpha=FALSE_BLOCK_RATE)

    def merge(self, rates: Rates) -> BaselineUpdate:
        """Update the baseline for a merge after which the agent has these pass rates."""
        run = SimulatedRun(rates, self._rng).sweep()
        while True:
            update = plan_baseline_update(
                self.history, run.outcomes, false_block_rate=FALSE_BLOCK_RATE, deterministic=False
            )
            if not update.wanted:
                break
            run.run(update.wanted)
        self.history = [
            (old + new)[-update.keep.get(index, WINDOW_TRIALS) :]
            for index, (old, new) in enumerate(zip(self.history, run.outcomes, strict=True))
        ]
        self.calls += run.calls
        return update


@dataclass(frozen=True)
class QuietHistory:
    """The results of a history in which the agent never changes."""

    calls: float
    """The calls per case and merge."""
    false_drops: float
    """The share of merges that reported a drop."""
    false_decay: bool
    """Whether any merge reported decay."""


@dataclass(frozen=True)
class EventfulHistory:
    """The results of a history with a fix, a break and a slow decay."""

    calls: float
    """The calls per case and merge."""
    fix_protected: bool
    """Three merges after the fix, a pull request that breaks the case again is blocked."""
    break_reported: bool
    break_forgiven: bool
    """The next pull request is not blamed for the break."""
    decay_reported: bool


def simulate_quiet_history(rates: Rates, rng: Generator, merges: int = MERGES) -> QuietHistory:
    branch = SimulatedBranch(rates, rng)
    alarms = [(bool(branch.merge(rates).dropped), bool(branch.find_decay())) for _ in range(merges)]
    drop_share, decay_share = np.mean(alarms, axis=0)
    return QuietHistory(branch.calls / merges / len(rates), drop_share, decay_share > 0)


def simulate_eventful_history(rates: Rates, rng: Generator) -> EventfulHistory:
    rates = rates.copy()
    fixed_case = int(rates.argmin())
    rates[fixed_case] = 0
    broken_case = int(np.argmax(rates - break_cases(1)(rates, rng)))
    branch = SimulatedBranch(rates, rng)

    def merge(times: int) -> list[BaselineUpdate]:
        return [branch.merge(rates) for _ in range(times)]

    def find_regressed(head: Rates) -> tuple[int, ...]:
        result, _ = run_until_decided(branch.fit_test(), SimulatedRun(head, rng).sweep())
        return result.regressed

    merge(FIX_MERGE)
    rates[fixed_case] = FIXED_PASS_RATE
    merge(3)
    fix_protected = fixed_case in find_regressed(np.where(np.arange(len(rates)) == fixed_case, 0, rates))
    merge(BREAK_MERGE - FIX_MERGE - 3)

    rates[broken_case] = 0
    break_reported = broken_case in merge(1)[0].dropped
    break_forgiven = broken_case not in find_regressed(rates)
    merge(DECAY_MERGE - BREAK_MERGE - 1)

    # Accepting a break takes the case out of the reference. It would otherwise be reported as decay.
    branch.reference[broken_case] = NO_TRIALS
    for _ in range(MERGES - DECAY_MERGE):
        rates *= (1 - TOTAL_DECAY) ** (1 / (MERGES - DECAY_MERGE))
        merge(1)
    calls = branch.calls / MERGES / len(rates)
    return EventfulHistory(
        calls, fix_protected, break_reported, break_forgiven, branch.find_decay() is not None
    )

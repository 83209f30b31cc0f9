"""A default branch that keeps its baseline up to date, merge after merge."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agentgate.stats.baseline_update import WINDOW, Decay, Upkeep, decay, first_measure, upkeep
from agentgate.stats.regression import RegressionTest
from agentgate.stats.tally import Tally
from benchmarks.simulation.agents import Rates, breaks
from benchmarks.simulation.pulls import NOTHING, RATE, Trials, judge

MERGES = 200
# The eventful history: a fix, an accepted break, and then a decay too slow for any one merge to show.
FIXED_AT, BROKEN_AT, DECAY_FROM = 20, 40, 60
FIXED_RATE = 0.95
DECAY = 0.15


class Branch:
    def __init__(self, rates: Rates, rng: Generator) -> None:
        self._rng = rng
        first = Trials(rates, rng).run(first_measure([NOTHING] * len(rates), varied=True))
        self.reference, self.history = first.tallies, first.results
        self.calls = 0

    def tallies(self) -> list[Tally]:
        return [Tally(sum(results), len(results)) for results in self.history]

    def test(self) -> RegressionTest:
        return RegressionTest(self.tallies(), rate=RATE)

    def decay(self) -> Decay | None:
        return decay(self.reference, self.tallies(), rate=RATE)

    def merge(self, rates: Rates) -> Upkeep:
        fresh = Trials(rates, self._rng).once()
        while (result := upkeep(self.history, fresh.results, rate=RATE, steady=False)).wanted:
            fresh.run(result.wanted)
        pairs = enumerate(zip(self.history, fresh.results, strict=True))
        self.history = [(old + new)[-result.keep.get(index, WINDOW) :] for index, (old, new) in pairs]
        self.calls += fresh.calls
        return result


@dataclass(frozen=True)
class QuietHistory:
    calls: float  # a case and merge
    false_drops: float  # the share of merges
    false_decay: bool  # at any merge


@dataclass(frozen=True)
class EventfulHistory:
    calls: float
    fix_protected: bool  # three merges later, a pull request that breaks the case again is blocked
    break_reported: bool
    break_forgiven: bool  # the next pull request is not blamed for it
    decay_reported: bool


def quiet_history(rates: Rates, rng: Generator, merges: int = MERGES) -> QuietHistory:
    branch = Branch(rates, rng)
    alarms = [(bool(branch.merge(rates).dropped), bool(branch.decay())) for _ in range(merges)]
    drops, decays = np.mean(alarms, axis=0)
    return QuietHistory(branch.calls / merges / len(rates), drops, decays > 0)


def eventful_history(rates: Rates, rng: Generator) -> EventfulHistory:
    rates = rates.copy()
    fixed = int(rates.argmin())
    rates[fixed] = 0
    broken = int(np.argmax(rates - breaks(1)(rates, rng)))
    branch = Branch(rates, rng)

    def merge(times: int) -> list[Upkeep]:
        return [branch.merge(rates) for _ in range(times)]

    def named(after: Rates) -> tuple[int, ...]:
        return judge(branch.test(), Trials(after, rng).once())[0].regressed

    merge(FIXED_AT)
    rates[fixed] = FIXED_RATE
    merge(3)
    protected = fixed in named(np.where(np.arange(len(rates)) == fixed, 0, rates))
    merge(BROKEN_AT - FIXED_AT - 3)
    rates[broken] = 0
    reported = broken in merge(1)[0].dropped
    forgiven = broken not in named(rates)
    merge(DECAY_FROM - BROKEN_AT - 1)
    # Whoever accepts a break takes the case out of the reference; it would be reported as decay otherwise.
    branch.reference[broken] = NOTHING
    for _ in range(MERGES - DECAY_FROM):
        rates *= (1 - DECAY) ** (1 / (MERGES - DECAY_FROM))
        merge(1)
    calls = branch.calls / MERGES / len(rates)
    return EventfulHistory(calls, protected, reported, forgiven, branch.decay() is not None)

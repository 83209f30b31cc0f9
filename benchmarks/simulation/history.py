"""Simulates a default branch: its first baseline, and the updates of that baseline merge after merge."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agentgate.stats.baseline_update import WINDOW_TRIALS, BaselineUpdate, plan_baseline_update
from agentgate.stats.decay import Decay, detect_decay, extend_series
from agentgate.stats.regression import RegressionTest
from agentgate.stats.tally import Tally
from benchmarks.simulation.agents import AgentSampler, Rates, break_cases
from benchmarks.simulation.pull_requests import FALSE_BLOCK_RATE, SimulatedRun, run_until_decided

MERGES = 200
# In the eventful history one case is fixed, then one breaks and is accepted, and then the whole suite decays
# too slowly for any one merge to show it. These are the merges at which each begins.
FIX_MERGE = 20
BREAK_MERGE = 40
DECAY_MERGE = 60
# The pass rate of the fixed case, and the share of its passes that the suite has lost by the last merge.
FIXED_PASS_RATE = 0.95
TOTAL_DECAY = 0.15
# The merges after which the cases that a first baseline wrongly stopped are counted again.
REPAIR_MERGES = 3


class SimulatedBranch:
    """A default branch with its baseline: each case's recent outcomes, and its first one at every merge."""

    def __init__(self, rates: Rates, rng: Generator) -> None:
        self._rng = rng
        first = SimulatedRun(rates, rng).measure_first_baseline()
        self.series = extend_series([""] * len(rates), [outcomes[0] for outcomes in first.outcomes])
        self.history = first.outcomes
        self.calls = 0

    def tally_history(self) -> list[Tally]:
        return [Tally(sum(outcomes), len(outcomes)) for outcomes in self.history]

    def fit_test(self) -> RegressionTest:
        return RegressionTest(self.tally_history(), false_block_rate=FALSE_BLOCK_RATE)

    def find_decay(self) -> Decay | None:
        return detect_decay(self.series, alpha=FALSE_BLOCK_RATE)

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
        for index in update.fixed:
            self.series[index] = ""
        self.series = extend_series(self.series, [outcomes[0] for outcomes in run.outcomes])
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

    # Accepting a break starts the case's series afresh. It would otherwise be reported as decay.
    branch.series[broken_case] = ""
    for _ in range(MERGES - DECAY_MERGE):
        rates *= (1 - TOTAL_DECAY) ** (1 / (MERGES - DECAY_MERGE))
        merge(1)
    calls = branch.calls / MERGES / len(rates)
    return EventfulHistory(
        calls, fix_protected, break_reported, break_forgiven, branch.find_decay() is not None
    )


@dataclass(frozen=True)
class Share:
    """How many of the simulated histories or cases had some result."""

    count: int
    total: int

    @property
    def rate(self) -> float:
        return self.count / self.total

    @property
    def standard_error(self) -> float:
        return (self.rate * (1 - self.rate) / self.total) ** 0.5


@dataclass(frozen=True)
class FirstBaselines:
    """What first baselines cost, and what stopping cases early loses."""

    calls: float
    """The mean calls per case."""
    calls_standard_error: float
    unprotected: Share
    """Of the cases that pass more than half the time, those with no pass in the first baseline."""
    still_unprotected: Share
    """The same after `REPAIR_MERGES` merges."""


def measure_first_baselines(agent: AgentSampler, count: int, rng: Generator) -> FirstBaselines:
    """Measure `count` first baselines, each of its own draw of the agent."""
    calls = []
    usual = unprotected = still_unprotected = 0
    for _ in range(count):
        rates = agent(rng)
        branch = SimulatedBranch(rates, rng)
        calls.append(sum(map(len, branch.history)) / len(rates))
        usual += int(np.sum(rates > 0.5))
        lost = [index for index in np.flatnonzero(rates > 0.5) if not any(branch.history[index])]
        unprotected += len(lost)
        if lost:
            for _ in range(REPAIR_MERGES):
                branch.merge(rates)
            still_unprotected += sum(not any(branch.history[index]) for index in lost)
    standard_error = float(np.std(calls)) / count**0.5
    return FirstBaselines(
        float(np.mean(calls)), standard_error, Share(unprotected, usual), Share(still_unprotected, usual)
    )


def measure_false_decay(
    agent: AgentSampler, count: int, rng: Generator, *, shift_sd: float = 0.0, live_share: float = 1.0
) -> Share:
    """Return the share of `count` histories of an unchanged agent in which any merge reports decay.

    `shift_sd` is the standard deviation of a shift in log odds that all trials of a merge share. `live_share`
    is the mean share of cases that a merge runs live; the others are replayed, and add nothing.
    """
    reported = 0
    for _ in range(count):
        merges = _draw_first_trials(agent(rng), rng, 0.0, shift_sd, live_share)
        series = [""] * len(merges[0])
        for outcomes in merges:
            series = extend_series(series, outcomes)
            if detect_decay(series, alpha=FALSE_BLOCK_RATE):
                reported += 1
                break
    return Share(reported, count)


def measure_found_decay(
    agent: AgentSampler, count: int, rng: Generator, *, shift_sd: float = 0.0, live_share: float = 1.0
) -> Share:
    """Return the share of `count` histories with a decay of `TOTAL_DECAY` whose last merge reports it."""
    reported = 0
    for _ in range(count):
        merges = _draw_first_trials(agent(rng), rng, TOTAL_DECAY, shift_sd, live_share)
        series = [""] * len(merges[0])
        for outcomes in merges:
            series = extend_series(series, outcomes)
        reported += detect_decay(series, alpha=FALSE_BLOCK_RATE) is not None
    return Share(reported, count)


def _draw_first_trials(
    rates: Rates, rng: Generator, decay: float, shift_sd: float, live_share: float
) -> list[list[bool | None]]:
    """Return each case's first outcome in a first baseline and at every merge, or None if it was replayed.

    The test for decay reads nothing else, so leaving out a merge's further trials makes a history cheap.
    """
    progress = np.maximum(np.arange(MERGES + 1) - DECAY_MERGE, 0) / (MERGES - DECAY_MERGE)
    decayed = np.outer((1 - decay) ** progress, rates)
    shifted = decayed * np.exp(rng.normal(0, shift_sd, (MERGES + 1, 1)))
    passed = rng.random(decayed.shape) < shifted / (shifted + 1 - decayed)
    live = np.ones(decayed.shape, dtype=bool)
    if live_share < 1:
        # Most merges touch few cases or none, and some touch nearly all.
        live[1:] = rng.random((MERGES, len(rates))) < rng.beta(live_share, 1 - live_share, (MERGES, 1))
    return np.where(live, passed.astype(object), None).tolist()

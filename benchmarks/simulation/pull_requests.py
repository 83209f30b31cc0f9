"""Takes simulated pull requests through the tests against the stored baseline alone, on bare counts.

This is several times faster than `whole_gate`, so it is what covers many shapes of agent.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agentgate.stats.baseline_update import plan_first_baseline
from agentgate.stats.error_budget import THRESHOLDS_SHARE
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally
from agentgate.stats.threshold import LimitStatus, evaluate_threshold
from benchmarks.simulation.agents import AgentSampler, RateChange, Rates, leave_unchanged

FALSE_BLOCK_RATE = 0.01
NO_TRIALS = Tally(0, 0)


class SimulatedRun:
    """The outcomes of every case so far, each drawn at the case's true pass rate."""

    def __init__(self, rates: Rates, rng: Generator) -> None:
        self._rates = rates.tolist()
        self._rng = rng
        self.outcomes: list[list[bool]] = [[] for _ in self._rates]
        self.tallies = [NO_TRIALS] * len(rates)
        self.calls = 0
        self.rounds = 0

    def run(self, wanted: Mapping[int, int]) -> "SimulatedRun":
        """Make one round of trials, given how many each case gets."""
        calls = sum(wanted.values())
        draws = iter(self._rng.random(calls).tolist())
        for index, count in wanted.items():
            outcomes = self.outcomes[index]
            rate = self._rates[index]
            for _ in range(count):
                outcomes.append(next(draws) < rate)
            self.tallies[index] = Tally(sum(outcomes), len(outcomes))
        self.calls += calls
        self.rounds += 1
        return self

    def measure_first_baseline(self, *, replies_varied: bool = True) -> "SimulatedRun":
        """Make all the trials that a first baseline asks for."""
        while wanted := plan_first_baseline(self.tallies, replies_varied=replies_varied):
            self.run(wanted)
        return self

    def sweep(self, outage_share: float = 0.0) -> "SimulatedRun":
        """Make one trial of every case, except for the share of cases that an outage hits."""
        reached = np.flatnonzero(self._rng.random(len(self._rates)) >= outage_share)
        return self.run(dict.fromkeys(reached.tolist(), 1))


@dataclass(frozen=True)
class Scenario:
    """How a simulated project is set up."""

    suites: int = 1
    baseline_trials: int | None = None
    """The baseline's trials per case. By default it has as many as a first baseline takes."""
    fixed_replies: bool = False
    """Replies vary only when the outcome does, so the baseline may look deterministic."""
    thresholds: bool = False
    """Every suite has a threshold at its true pass rate."""
    outage_share: float = 0.0
    """The share of cases that an outage leaves without a trial."""


DEFAULT_SCENARIO = Scenario()


@dataclass(frozen=True)
class PullRequestOutcome:
    """What the gate made of one simulated pull request."""

    result: RegressionResult
    blocked: bool
    calls_per_case: float
    rounds: int
    changed: frozenset[int]
    """The cases whose true pass rate the pull request changed."""


def simulate_first_baseline(
    rates: Rates, rng: Generator, scenario: Scenario = DEFAULT_SCENARIO
) -> RegressionTest:
    """Measure a first baseline, and return the regression test fitted to it."""
    suites = [index % scenario.suites for index in range(len(rates))]
    if scenario.baseline_trials:
        run = SimulatedRun(rates, rng).run(dict.fromkeys(range(len(rates)), scenario.baseline_trials))
    else:
        run = SimulatedRun(rates, rng).measure_first_baseline(replies_varied=not scenario.fixed_replies)
    baseline = run.tallies
    deterministic = scenario.fixed_replies and not any(tally.passes and tally.failures for tally in baseline)
    return RegressionTest(
        baseline, false_block_rate=FALSE_BLOCK_RATE, deterministic=deterministic, suites=suites
    )


def run_until_decided(
    test: RegressionTest, run: SimulatedRun, thresholds: Mapping[int, float] = {}
) -> tuple[RegressionResult, bool]:
    """Make the trials that the tests ask for. Return the result, and whether a suite missed its threshold."""
    while True:
        result = test.evaluate(run.tallies)
        wanted = dict(result.wanted)
        missed = False
        for suite, threshold in thresholds.items():
            cases = [index for index, number in enumerate(test.suites) if number == suite]
            alpha = FALSE_BLOCK_RATE * THRESHOLDS_SHARE / len(thresholds)
            limit = evaluate_threshold([run.outcomes[index] for index in cases], threshold, alpha=alpha)
            missed |= limit.status is LimitStatus.VIOLATED
            for position, trials in limit.wanted.items():
                wanted[cases[position]] = max(trials, wanted.get(cases[position], 0))
        if not wanted:
            return result, missed
        run.run(wanted)


def simulate_pull_requests(
    agent: AgentSampler,
    count: int,
    rng: Generator,
    change: RateChange = leave_unchanged,
    scenario: Scenario = DEFAULT_SCENARIO,
) -> Iterator[PullRequestOutcome]:
    """Simulate `count` pull requests, each with its own draw of the agent and its own baseline."""
    while count:
        before = agent(rng)
        after = change(before, rng)
        changed = frozenset(np.flatnonzero(after != before).tolist())
        if change is not leave_unchanged and not changed:
            # This draw has no case that the change applies to.
            continue
        count -= 1
        thresholds = {}
        if scenario.thresholds:
            thresholds = {
                suite: float(before[suite :: scenario.suites].mean()) for suite in range(scenario.suites)
            }
        run = SimulatedRun(after, rng).sweep(scenario.outage_share)
        result, missed = run_until_decided(simulate_first_baseline(before, rng, scenario), run, thresholds)
        yield PullRequestOutcome(result, result.worse or missed, run.calls / len(before), run.rounds, changed)


def measure_false_blocks(test: RegressionTest, rates: Rates, rng: Generator, count: int = 100) -> float:
    """Return the share blocked among unchanged pull requests that are all compared with one baseline."""
    results = (run_until_decided(test, SimulatedRun(rates, rng).sweep())[0] for _ in range(count))
    return sum(result.worse for result in results) / count

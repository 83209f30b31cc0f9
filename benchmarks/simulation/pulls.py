"""Pull requests taken through the gate round by round, as the pipeline does, with coins for an agent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agentgate.stats import error_budget
from agentgate.stats.attribution import Attribution, Sides, attribute
from agentgate.stats.baseline_update import first_measure
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally
from agentgate.stats.threshold import LimitStatus, weigh_threshold
from benchmarks.simulation.agents import Agent, Change, Rates, unchanged

RATE = 0.01
NOTHING = Tally(0, 0)


class Trials:
    """The results of every case so far, in order."""

    def __init__(self, rates: Rates, rng: Generator) -> None:
        self._rates, self._rng = rates.tolist(), rng
        self.results: list[list[bool]] = [[] for _ in self._rates]
        self.tallies = [NOTHING] * len(rates)
        self.calls = self.rounds = 0

    def run(self, wanted: Mapping[int, int]) -> "Trials":
        calls = sum(wanted.values())
        coins = iter(self._rng.random(calls).tolist())
        for index, count in wanted.items():
            results, rate = self.results[index], self._rates[index]
            for _ in range(count):
                results.append(next(coins) < rate)
            self.tallies[index] = Tally(sum(results), len(results))
        self.calls += calls
        self.rounds += 1
        return self

    def once(self, lost: float = 0.0) -> "Trials":
        """One trial of every case, but for the share `lost` to an outage."""
        return self.run(dict.fromkeys(np.flatnonzero(self._rng.random(len(self._rates)) >= lost).tolist(), 1))


@dataclass(frozen=True)
class Setting:
    suites: int = 1
    depth: int | None = None  # baseline trials a case; by default, what a first measurement takes
    same_replies: bool = False  # replies vary only when the outcome does, so the baseline may be steady
    thresholds: bool = False  # every suite has a threshold at its true pass rate
    lost: float = 0.0  # the share of cases that an outage leaves without a trial


PLAIN = Setting()


@dataclass(frozen=True)
class Outcome:
    finding: RegressionResult
    blocked: bool
    calls: float  # a case
    rounds: int
    changed: frozenset[int]


def first_baseline(rates: Rates, rng: Generator, setting: Setting = PLAIN) -> RegressionTest:
    groups = [index % setting.suites for index in range(len(rates))]
    depth = setting.depth or first_measure([NOTHING] * len(rates), varied=not setting.same_replies)[0]
    passes = rng.binomial(depth, rates)
    steady = setting.same_replies and bool(np.all(passes % depth == 0))
    if setting.same_replies and not steady and not setting.depth:
        more = first_measure([Tally(0, depth)], varied=True).get(0, 0)
        passes, depth = passes + rng.binomial(more, rates), depth + more
    tallies = [Tally(count, depth) for count in range(depth + 1)]
    return RegressionTest([tallies[n] for n in passes.tolist()], rate=RATE, steady=steady, groups=groups)


def judge(
    test: RegressionTest, trials: Trials, floors: Mapping[int, float] = {}
) -> tuple[RegressionResult, bool]:
    """Run what the tests ask for until they decide. Also says whether a suite missed its floor."""
    while True:
        finding = test.weigh(trials.tallies)
        wanted, missed = dict(finding.wanted), False
        for suite, floor in floors.items():
            cases = [index for index, group in enumerate(test.groups) if group == suite]
            scores = [trials.results[index] for index in cases]
            ruling = weigh_threshold(scores, floor, rate=RATE * error_budget.THRESHOLDS / len(floors))
            missed |= ruling.standing is LimitStatus.MISSED
            wanted |= {cases[i]: max(n, wanted.get(cases[i], 0)) for i, n in ruling.wanted.items()}
        if not wanted:
            return finding, missed
        trials.run(wanted)


def pull_requests(
    agent: Agent, count: int, rng: Generator, change: Change = unchanged, setting: Setting = PLAIN
) -> Iterator[Outcome]:
    """Each with its own draw of the agent and its own baseline."""
    while count:
        before = agent(rng)
        after = change(before, rng)
        changed = frozenset(np.flatnonzero(after != before).tolist())
        if change is not unchanged and not changed:
            continue
        count -= 1
        suites = range(setting.suites if setting.thresholds else 0)
        floors = {suite: float(before[suite :: setting.suites].mean()) for suite in suites}
        trials = Trials(after, rng).once(setting.lost)
        finding, missed = judge(first_baseline(before, rng, setting), trials, floors)
        yield Outcome(finding, finding.worse or missed, trials.calls / len(before), trials.rounds, changed)


def shared_baseline(test: RegressionTest, rates: Rates, rng: Generator, count: int = 100) -> float:
    """The share blocked among unchanged pull requests that all meet one baseline."""
    return sum(judge(test, Trials(rates, rng).once())[0].worse for _ in range(count)) / count


def blame(test: RegressionTest, base: Rates, head: Rates, rng: Generator) -> tuple[Attribution | None, int]:
    """Judge a pull request and, if it is worse, ask the base commit. Also gives the calls that took."""
    trials = Trials(head, rng).once()
    finding, _ = judge(test, trials)
    if not finding.worse:
        return None, 0
    on_base, on_head = Trials(base, rng), Trials(head, rng)
    sides: dict[int, Sides] = {}
    while (attribution := attribute(test, trials.tallies, finding, sides)).wanted:
        on_base.run(attribution.wanted)
        on_head.run(attribution.wanted)
        sides |= {i: Sides(on_base.tallies[i], on_head.tallies[i]) for i in attribution.wanted}
    return attribution, on_base.calls + on_head.calls

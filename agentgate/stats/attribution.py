"""Decides whether a regression was caused by the pull request, or by drift outside it such as a provider's.

The suspect cases are run again in pairs of trials, one on the base commit and one on the head. Three
hypotheses compete: both sides dropped alike (drift), the head is worse than the base, or neither dropped.
Each is scored by its highest likelihood over a grid of effect sizes, and pairs are added until a ratio of
these likelihoods crosses a fixed bound. This is a sequential generalized likelihood-ratio test, with bounds
on the ratio as in Wald 1945. Drift must beat both other hypotheses, so in doubt the regression stands.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import Enum, auto
from typing import NamedTuple

from agentgate.record import record
from agentgate.stats.e_values import TOTAL_BREAK_RETENTION
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally

# How much better drift must explain the pairs to clear the pull request, and how much worse to blame it.
_LOG_RATIO_TO_CLEAR = math.log(30)
_LOG_RATIO_TO_BLAME = math.log(30)
# One suite overrules the pooled answer only at this higher ratio, because every suite gets a chance to.
_LOG_RATIO_TO_BLAME_SUITE = math.log(200)

# A suspect starts with this many pairs. Two passes on the base settle the usual case, where the head is
# at fault.
_FIRST_PAIRS = 2
# No case gets more pairs than this.
MAX_PAIRS = 40
# This many suspects are tried first. If the head is to blame for one, the others cannot change the verdict.
_FIRST_SUSPECTS = 20
# Clearing more suspects than this, one by one, costs too much, so the regression stands.
_MAX_SUSPECTS = 2500
# A broad drop is attributed on a sample of cases, the panel. These are its size, the pairs in its first
# round, and the most pairs in all.
_PANEL_CASES = 200
_PANEL_FIRST_PAIRS = 30
_PANEL_MAX_PAIRS = 1000
# Cases with a lower expected pass rate say too little to join the panel, unless there are no others.
_PANEL_MIN_PASS_RATE = 0.6


class _RetentionGrid(NamedTuple):
    """The effect sizes over which the likelihood of each hypothesis is maximized."""

    drift: tuple[float, ...]
    """Under drift: the share of the baseline's passes that both sides keep."""
    base: tuple[float, ...]
    """If the head is worse: the share of the baseline's passes that the base keeps."""
    head: tuple[float, ...]
    """If the head is worse: the share of the base's passes that the head keeps."""


# A single case is cleared unless the head lost most of the base's passes.
_CASE_GRID = _RetentionGrid(
    drift=(0.7, 0.55, 0.4, 0.25, 0.12, TOTAL_BREAK_RETENTION),
    base=(1.0, 0.7, 0.4),
    head=(0.3, TOTAL_BREAK_RETENTION),
)
# A panel is cleared unless the head lost 15% of them or more.
_PANEL_DRIFT = (0.92, 0.86, 0.8, 0.74, 0.68, 0.6, 0.52, 0.44, 0.36, 0.28, 0.2, 0.12)
_PANEL_GRID = _RetentionGrid(
    drift=(*_PANEL_DRIFT, 0.05, TOTAL_BREAK_RETENTION),
    base=(1.0, *_PANEL_DRIFT),
    head=(0.85, 0.6, 0.1),
)


class PairedTallies(NamedTuple):
    """One case's trials on the base and on the head, made side by side after the regression was found."""

    base: Tally
    head: Tally

    @property
    def pairs(self) -> int:
        return max(self.base.trials, self.head.trials)


_NO_PAIRS = PairedTallies(Tally(0, 0), Tally(0, 0))


@record
class Attribution:
    """Who is to blame for a regression, so far. Cases are given as indices into the baseline."""

    blocks: bool
    """The regression still stands against the pull request. This is final once nothing is wanted."""
    regressed: tuple[int, ...] = ()
    """Cases still blamed on the pull request."""
    drifted: tuple[int, ...] = ()
    """Cases in which the base is worse than its baseline, and the head is no worse than the base."""
    wanted: Mapping[int, int] = field(default_factory=dict)
    """Extra pairs of trials to run, by case."""


class _Blame(Enum):
    DRIFT = auto()
    PULL_REQUEST = auto()
    UNDECIDED = auto()


class _LogLikelihoods(NamedTuple):
    """The highest log likelihood of each hypothesis."""

    drift: float
    head_worse: float
    unchanged: float

    def assign_blame(self, *, drift_proved: bool = False) -> _Blame:
        """Apply the bounds. Once the panel has proved drift, it is enough that the head is no worse."""
        if drift_proved:
            log_ratio = max(self.drift, self.unchanged) - self.head_worse
        else:
            log_ratio = self.drift - max(self.head_worse, self.unchanged)
        if log_ratio >= _LOG_RATIO_TO_CLEAR:
            return _Blame.DRIFT
        if log_ratio <= -_LOG_RATIO_TO_BLAME:
            return _Blame.PULL_REQUEST
        return _Blame.UNDECIDED


def attribute_regression(
    test: RegressionTest,
    observed: Sequence[Tally],
    result: RegressionResult,
    paired: Mapping[int, PairedTallies],
) -> Attribution:
    """Say what caused the regression that `test` found in `observed`, or ask for more pairs."""
    suspects = list(result.regressed)
    # In a mass failure most suspects are never confirmed, and the pull request's own could be among them.
    suspects += [
        index for index in result.doubtful if test.assess_case(test.baseline[index], observed[index]).wanted
    ]
    if len(suspects) > _MAX_SUSPECTS:
        return Attribution(blocks=True, regressed=result.regressed)
    if result.broad:
        panel = _select_panel(test, observed, result)
        blame = _attribute_panel(test, panel, paired)
        if blame is _Blame.PULL_REQUEST:
            return Attribution(blocks=True, regressed=result.regressed)
        if blame is _Blame.UNDECIDED:
            return Attribution(
                blocks=True, regressed=result.regressed, wanted=_plan_panel_pairs(panel, paired)
            )
    return _attribute_suspects(test, suspects, result, paired)


def _attribute_suspects(
    test: RegressionTest, suspects: list[int], result: RegressionResult, paired: Mapping[int, PairedTallies]
) -> Attribution:
    """Attribute each suspect on its own. The pull request is cleared only if all of them drifted."""
    tallies = {index: (test.baseline[index], paired.get(index, _NO_PAIRS)) for index in suspects}
    likelihoods = {key: _maximize_likelihoods(test, {key: 1}, _CASE_GRID) for key in set(tallies.values())}
    blames = {
        index: likelihoods[key].assign_blame(drift_proved=result.broad) for index, key in tallies.items()
    }
    pairs = {index: paired.get(index, _NO_PAIRS).pairs for index in suspects}
    undecided = {
        index for index in suspects if blames[index] is _Blame.UNDECIDED and pairs[index] < MAX_PAIRS
    }
    drifted = {index for index in suspects if blames[index] is _Blame.DRIFT}

    to_rerun = [index for index in suspects[:_FIRST_SUSPECTS] if index in undecided]
    could_all_drift = len(drifted) + len(undecided) == len(suspects)
    if not to_rerun and could_all_drift:
        to_rerun = sorted(undecided)

    confirmed = set(result.regressed)
    regressed = tuple(
        index
        for index in suspects
        if index not in drifted and (index in confirmed or blames[index] is _Blame.PULL_REQUEST)
    )
    return Attribution(
        blocks=len(drifted) < len(suspects),
        regressed=regressed,
        drifted=tuple(index for index in suspects if index in drifted),
        wanted={index: min(max(_FIRST_PAIRS, pairs[index]), MAX_PAIRS - pairs[index]) for index in to_rerun},
    )


def _select_panel(test: RegressionTest, observed: Sequence[Tally], result: RegressionResult) -> list[int]:
    """Return a systematic sample of the cases in the suites that dropped."""
    dropped_suites = set(result.suites)
    cases = [
        index
        for index, tally in enumerate(test.baseline)
        if tally.passes and observed[index].trials and test.suites[index] in dropped_suites
    ]
    informative = [
        index
        for index in cases
        if test.predictors[test.baseline[index]].posterior.mean >= _PANEL_MIN_PASS_RATE
    ]
    if informative:
        cases = informative
    # Regressed cases are attributed one by one, so they are left out while they are a minority.
    regressed = set(result.regressed)
    others = [index for index in cases if index not in regressed]
    if 2 * len(others) > len(cases):
        cases = others
    return _sample_evenly(cases, min(len(cases), _PANEL_CASES))


def _attribute_panel(test: RegressionTest, panel: list[int], paired: Mapping[int, PairedTallies]) -> _Blame:
    """Attribute a broad drop. A head that is worse in one suite cannot hide behind drift in all of them."""
    by_suite: defaultdict[int, Counter[tuple[Tally, PairedTallies]]] = defaultdict(Counter)
    for index in panel:
        by_suite[test.suites[index]][test.baseline[index], paired.get(index, _NO_PAIRS)] += 1
    blame = _maximize_likelihoods(test, sum(by_suite.values(), Counter()), _PANEL_GRID).assign_blame()
    if blame is _Blame.DRIFT and len(by_suite) > 1:
        for case_counts in by_suite.values():
            suite = _maximize_likelihoods(test, case_counts, _PANEL_GRID)
            if suite.head_worse - max(suite.drift, suite.unchanged) >= _LOG_RATIO_TO_BLAME_SUITE:
                return _Blame.PULL_REQUEST
    return blame


def _plan_panel_pairs(panel: list[int], paired: Mapping[int, PairedTallies]) -> dict[int, int]:
    """Return the panel's next batch of pairs, which go first to the cases that have had the fewest."""
    pairs = {index: paired.get(index, _NO_PAIRS).pairs for index in panel}
    done = sum(pairs.values())
    remaining = min(_PANEL_MAX_PAIRS, MAX_PAIRS * len(panel)) - done
    if remaining <= 0:
        return {}
    batch = min(max(_PANEL_FIRST_PAIRS, done * 2 // 3), remaining)
    fewest = min(pairs.values())
    least_run = [index for index in panel if pairs[index] == fewest]
    if len(least_run) >= batch:
        return dict.fromkeys(_sample_evenly(least_run, batch), 1)
    target = max((done + batch) // len(panel), fewest + 1)
    return {index: target - pairs[index] for index in panel if pairs[index] < target}


def _sample_evenly(cases: list[int], size: int) -> list[int]:
    return [cases[step * len(cases) // size] for step in range(size)]


def _maximize_likelihoods(
    test: RegressionTest, case_counts: Mapping[tuple[Tally, PairedTallies], int], grid: _RetentionGrid
) -> _LogLikelihoods:
    """Score the hypotheses, given how many cases have each baseline tally and paired tallies."""
    both_alike = dict.fromkeys((1.0, *grid.drift), 0.0)
    head_worse = {(base, head): 0.0 for base in grid.base for head in grid.head}
    for (baseline, paired), count in sorted(case_counts.items()):
        posterior = test.predictors[baseline].posterior
        for retention in both_alike:
            on_base = posterior.log_likelihood(paired.base, retention)
            given_base = posterior.condition_on(paired.base, retention)
            both_alike[retention] += count * (on_base + given_base.log_likelihood(paired.head, retention))
            if retention in grid.base:
                for head_retention in grid.head:
                    on_head = given_base.log_likelihood(paired.head, retention * head_retention)
                    head_worse[retention, head_retention] += count * (on_base + on_head)
    unchanged = both_alike.pop(1.0)
    return _LogLikelihoods(max(both_alike.values()), max(head_worse.values()), unchanged)

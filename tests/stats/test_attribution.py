import numpy as np
import pytest

from agentgate.stats.attribution import MOST_PAIRS, Attribution, Sides, attribute
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally
from benchmarks.simulation.pulls import blame

CASES = 60


def rates(*dead: int, others: float = 1.0, cases: int = CASES) -> np.ndarray:
    return np.where(np.isin(np.arange(cases), dead), 0.0, others)


def ask(base: np.ndarray, head: np.ndarray, seed: int = 0, groups=None) -> tuple[Attribution, int]:
    test = RegressionTest([Tally(10, 10)] * len(base), rate=0.01, groups=groups)
    return blame(test, base, head, np.random.default_rng(seed))


def test_a_healthy_base_settles_it_in_a_few_calls():
    attribution, calls = ask(rates(), rates(7))
    assert attribution == Attribution(stands=True, regressed=(7,))
    assert calls <= 8


def test_a_case_that_died_on_both_sides_is_drift():
    assert ask(rates(7), rates(7))[0] == Attribution(stands=False, drifted=(7,))


def test_a_broken_case_does_not_hide_behind_another_that_drifted():
    assert ask(rates(7), rates(7, 9))[0] == Attribution(stands=True, regressed=(9,), drifted=(7,))


@pytest.mark.parametrize("seed", range(5))
def test_broad_drift_clears_only_a_pull_request_that_adds_nothing(seed):
    drifted = rates(others=0.75)
    assert not ask(drifted, drifted, seed)[0].stands
    assert ask(drifted, drifted * 0.7, seed)[0].stands
    assert 9 in ask(drifted, rates(9, others=0.75), seed)[0].regressed


def test_a_drop_in_one_suite_does_not_hide_behind_drift_in_all():
    groups, base = np.arange(120) % 6, rates(others=0.7, cases=120)
    assert ask(base, base * np.where(groups == 0, 0.3, 1), groups=groups.tolist())[0].stands


def test_the_regression_stands_when_the_base_gives_no_evidence():
    test = RegressionTest([Tally(10, 10)], rate=0.01)
    sides = {0: Sides(base=Tally(0, 0), head=Tally(0, MOST_PAIRS))}
    finding = RegressionResult(worse=True, regressed=(0,))
    assert attribute(test, [Tally(0, 15)], finding, sides) == Attribution(stands=True, regressed=(0,))


@pytest.mark.parametrize(("base", "head"), [(1.0, 0.0), (0.0, 0.0), (1.0, 0.9)])
def test_calls_are_bounded_on_a_large_suite(base, head):
    attribution, calls = ask(rates(others=base, cases=10_000), rates(others=head, cases=10_000))
    assert attribution.stands
    assert calls <= 2000

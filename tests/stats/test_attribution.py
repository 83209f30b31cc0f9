import numpy as np
import pytest

from agentgate.stats.attribution import MAX_PAIRS, Attribution, PairedTallies, attribute_regression
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally
from benchmarks.simulation.pull_requests import simulate_attribution

CASES = 60


def rates(*broken: int, others: float = 1.0, cases: int = CASES) -> np.ndarray:
    return np.where(np.isin(np.arange(cases), broken), 0.0, others)


def attribute(base: np.ndarray, head: np.ndarray, seed: int = 0, suites=None) -> tuple[Attribution, int]:
    test = RegressionTest([Tally(10, 10)] * len(base), false_block_rate=0.01, suites=suites)
    return simulate_attribution(test, base, head, np.random.default_rng(seed))


def test_a_healthy_base_blames_the_pull_request_in_a_few_calls():
    attribution, calls = attribute(rates(), rates(7))
    assert attribution == Attribution(blocks=True, regressed=(7,))
    assert calls <= 8


def test_a_case_that_broke_on_both_sides_is_drift():
    assert attribute(rates(7), rates(7))[0] == Attribution(blocks=False, drifted=(7,))


def test_a_broken_case_does_not_hide_behind_another_that_drifted():
    assert attribute(rates(7), rates(7, 9))[0] == Attribution(blocks=True, regressed=(9,), drifted=(7,))


@pytest.mark.parametrize("seed", range(5))
def test_broad_drift_clears_only_a_pull_request_that_adds_nothing(seed):
    drifted = rates(others=0.75)
    assert not attribute(drifted, drifted, seed)[0].blocks
    assert attribute(drifted, drifted * 0.7, seed)[0].blocks
    assert 9 in attribute(drifted, rates(9, others=0.75), seed)[0].regressed


def test_a_drop_in_one_suite_does_not_hide_behind_drift_in_all():
    suites, base = np.arange(120) % 6, rates(others=0.7, cases=120)
    assert attribute(base, base * np.where(suites == 0, 0.3, 1), suites=suites.tolist())[0].blocks


def test_the_regression_stands_when_the_base_completes_no_trial():
    test = RegressionTest([Tally(10, 10)], false_block_rate=0.01)
    paired = {0: PairedTallies(base=Tally(0, 0), head=Tally(0, MAX_PAIRS))}
    result = RegressionResult(worse=True, regressed=(0,))
    assert attribute_regression(test, [Tally(0, 15)], result, paired) == Attribution(
        blocks=True, regressed=(0,)
    )


@pytest.mark.parametrize(("base", "head"), [(1.0, 0.0), (0.0, 0.0), (1.0, 0.9)])
def test_calls_are_bounded_on_a_large_suite(base, head):
    attribution, calls = attribute(rates(others=base, cases=10_000), rates(others=head, cases=10_000))
    assert attribution.blocks
    assert calls <= 2000

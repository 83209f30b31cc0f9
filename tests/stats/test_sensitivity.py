import numpy as np
import pytest

from agentgate.stats.regression import RegressionTest
from agentgate.stats.sensitivity import Sensitivity, estimate_sensitivity
from agentgate.stats.tally import Tally
from benchmarks.simulation.agents import make_beta_rates, make_equal_rates
from benchmarks.simulation.pull_requests import SimulatedRun, run_until_decided, simulate_first_baseline


def sensitivity_of(*baseline: Tally) -> Sensitivity:
    return estimate_sensitivity(RegressionTest(baseline, false_block_rate=0.01))


def test_nothing_is_promised_without_a_passing_case():
    assert sensitivity_of() == sensitivity_of(Tally(0, 10)) == Sensitivity(None, 0, 0)


def test_larger_suites_catch_smaller_drops():
    drops = [sensitivity_of(*[Tally(10, 10)] * cases).drop for cases in (5, 30, 1000)]
    assert drops[0] > drops[1] > drops[2]


def test_protected_cases_are_those_whose_total_break_blocks():
    baseline = [Tally(passes, 10) for passes in range(11)] + [Tally(10, 10)] * 20
    test, rng = RegressionTest(baseline, false_block_rate=0.01), np.random.default_rng(0)
    breaks = (SimulatedRun(1.0 * (np.arange(31) != case), rng).sweep() for case in range(31))
    blocked = sum(run_until_decided(test, trials)[0].worse for trials in breaks)
    assert (estimate_sensitivity(test).protected, estimate_sensitivity(test).unprotected) == (
        blocked,
        30 - blocked,
    )


@pytest.mark.parametrize(
    "agent",
    [
        make_equal_rates(10, 0.8),
        make_equal_rates(100, 0.95),
        make_beta_rates(50, 0.3, 0.3),
        make_beta_rates(50, 1, 1),
    ],
)
def test_the_stated_drop_is_caught_nine_times_in_ten(agent):
    rng, caught = np.random.default_rng(1), []
    for _ in range(50):
        rates = agent(rng)
        test = simulate_first_baseline(rates, rng)
        after = rates * (1 - estimate_sensitivity(test).drop)
        caught += [run_until_decided(test, SimulatedRun(after, rng).sweep())[0].worse for _ in range(4)]
    assert np.mean(caught) >= 0.9

import numpy as np
import pytest

from agentgate.stats.regression import RegressionTest
from agentgate.stats.sensitivity import Sensitivity, estimate_sensitivity, is_protected
from agentgate.stats.tally import Tally
from benchmarks.simulation.agents import drop_logits, drop_rates, make_beta_rates, make_equal_rates
from benchmarks.simulation.pull_requests import SimulatedRun, run_until_decided, simulate_first_baseline


def sensitivity_of(*baseline: Tally) -> Sensitivity:
    return estimate_sensitivity(RegressionTest(baseline, false_block_rate=0.01), has_base=False)


def test_nothing_is_promised_without_a_passing_case():
    assert sensitivity_of(Tally(0, 10)) == Sensitivity(None, 0, 0, 0.0)


def test_larger_suites_catch_smaller_drops():
    drops = [sensitivity_of(*[Tally(10, 10)] * cases).drop for cases in (5, 30, 1000)]
    assert drops[0] > drops[1] > drops[2]


def test_a_protected_case_is_caught_if_it_dies_and_nearly_always_if_it_falls_to_a_tenth():
    baseline = [Tally(passes, 10) for passes in range(1, 11)] + [Tally(10, 10)] * 20
    test, rng = RegressionTest(baseline, false_block_rate=0.01), np.random.default_rng(0)
    protected = [case for case, tally in enumerate(baseline) if is_protected(test, tally, False)]
    assert 20 < len(protected) == estimate_sensitivity(test, has_base=False).protected < 30

    def blocks(case, rate):
        run = SimulatedRun(np.where(np.arange(30) == case, rate, 1.0), rng).sweep()
        return run_until_decided(test, run)[0].worse

    assert all(blocks(case, 0.0) for case in protected)
    assert np.mean([blocks(case, 0.1) for case in protected * 10]) >= 0.8


@pytest.mark.parametrize(
    "agent",
    [
        make_equal_rates(10, 0.8),
        make_equal_rates(100, 0.95),
        make_beta_rates(50, 0.3, 0.3),
        make_beta_rates(50, 1, 1),
    ],
)
@pytest.mark.parametrize("shape", [drop_rates, drop_logits])
def test_the_stated_drop_is_caught_nine_times_in_ten(agent, shape):
    rng, caught = np.random.default_rng(1), []
    for _ in range(25):
        rates = agent(rng)
        test = simulate_first_baseline(rates, rng)
        after = shape(estimate_sensitivity(test, has_base=False).drop)(rates, rng)
        caught += [run_until_decided(test, SimulatedRun(after, rng).sweep())[0].worse for _ in range(4)]
    assert np.mean(caught) >= 0.9

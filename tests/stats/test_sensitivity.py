import numpy as np
import pytest

from agentgate.stats.regression import RegressionTest
from agentgate.stats.sensitivity import Sensitivity, sensitivity
from agentgate.stats.tally import Tally
from benchmarks.simulation.agents import alike, spread
from benchmarks.simulation.pulls import Trials, first_baseline, judge


def stated(*baseline: Tally) -> Sensitivity:
    return sensitivity(RegressionTest(baseline, rate=0.01))


def test_nothing_is_promised_without_a_passing_case():
    assert stated() == stated(Tally(0, 10)) == Sensitivity(None, 0, 0)


def test_larger_suites_catch_smaller_drops():
    drops = [stated(*[Tally(10, 10)] * cases).drop for cases in (5, 30, 1000)]
    assert drops[0] > drops[1] > drops[2]


def test_protected_cases_are_those_whose_death_blocks():
    baseline = [Tally(passes, 10) for passes in range(11)] + [Tally(10, 10)] * 20
    test, rng = RegressionTest(baseline, rate=0.01), np.random.default_rng(0)
    deaths = (Trials(1.0 * (np.arange(31) != case), rng).once() for case in range(31))
    blocked = sum(judge(test, trials)[0].worse for trials in deaths)
    assert (sensitivity(test).protected, sensitivity(test).unprotected) == (blocked, 30 - blocked)


@pytest.mark.parametrize("agent", [alike(10, 0.8), alike(100, 0.95), spread(50, 0.3, 0.3), spread(50, 1, 1)])
def test_the_stated_drop_is_caught_nine_times_in_ten(agent):
    rng, caught = np.random.default_rng(1), []
    for _ in range(50):
        rates = agent(rng)
        test = first_baseline(rates, rng)
        after = rates * (1 - sensitivity(test).drop)
        caught += [judge(test, Trials(after, rng).once())[0].worse for _ in range(4)]
    assert np.mean(caught) >= 0.9

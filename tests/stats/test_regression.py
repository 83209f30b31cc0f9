"""The regression test on scripted agents, where the right answer is certain."""

import random
import time
from collections.abc import Callable, Sequence

import numpy as np
import pytest
from scipy import stats

from agentgate.stats.e_values import MAX_CASE_TRIALS, CasePredictor
from agentgate.stats.prior import JEFFREYS_WEIGHTS, RATE_GRID, RateDistribution, fit_prior
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally

ALWAYS_PASSED, DETERMINISTIC, NEVER_PASSED = Tally(10, 10), Tally(3, 3), Tally(0, 10)
Script = Callable[[int, int], bool]


def run_to_end(test: RegressionTest, passes: Script) -> tuple[list[RegressionResult], list[Tally]]:
    """Return every round's result and the final tallies, for an agent given as (case, trial) -> passed."""
    observed = [Tally(0, 0)] * len(test.baseline)
    results = [RegressionResult(wanted=dict.fromkeys(range(len(observed)), 1))]
    while results[-1].wanted:
        assert len(results) < 40
        for case, count in results[-1].wanted.items():
            assert count > 0
            done = observed[case].trials
            observed[case] = observed[case].plus(
                Tally(sum(passes(case, done + n) for n in range(count)), count)
            )
        results.append(test.evaluate(observed))
    return results[1:], observed


def final_result(baseline: Sequence[Tally], passes: Script, **options) -> RegressionResult:
    return run_to_end(RegressionTest(baseline, false_block_rate=0.01, **options), passes)[0][-1]


def test_the_grid_weights_match_the_jeffreys_prior():
    middles = np.convolve(RATE_GRID, [0.5, 0.5], "valid")
    assert np.cumsum(JEFFREYS_WEIGHTS) == pytest.approx([*stats.beta.cdf(middles, 0.5, 0.5), 1])


@pytest.mark.parametrize("baseline", [Tally(3, 10), Tally(7, 10), Tally(9, 10)])
def test_predictions_match_the_beta_binomial(baseline):
    posterior = RateDistribution(JEFFREYS_WEIGHTS).condition_on(baseline)
    exact = stats.betabinom(4, baseline.passes + 0.5, baseline.failures + 0.5)
    assert np.exp(posterior.log_likelihood(Tally(0, 4))) == pytest.approx(exact.pmf(0), rel=0.05)
    assert np.exp(posterior.log_likelihood(Tally(4, 4))) == pytest.approx(exact.pmf(4), rel=0.05)


def test_e_values_have_a_mean_of_one_when_nothing_changed():
    case = CasePredictor(Tally(8, 10), fit_prior({Tally(8, 10): 3, ALWAYS_PASSED: 9}))
    e_values = [case.compute_e_values(Tally(passes, 6)) for passes in range(7)]
    chances = [
        np.exp(e.null_log_likelihood) * stats.binom.pmf(e.observed.passes, 6, 0.5) * 2**6 for e in e_values
    ]
    assert np.dot(chances, np.exp([(e.log_e_break, *e.log_e_drops) for e in e_values])) == pytest.approx(1)


@pytest.mark.parametrize("cases", [0, 1, 5, 100])
def test_all_passing_costs_one_trial_a_case(cases):
    assert (
        RegressionTest([ALWAYS_PASSED] * cases, false_block_rate=0.01).evaluate([Tally(1, 1)] * cases)
        == RegressionResult()
    )


@pytest.mark.parametrize("cases", [1, 2, 5, 20, 5000])
def test_a_broken_case_blocks_and_is_named(cases):
    assert final_result([ALWAYS_PASSED] * cases, lambda case, _: case > 0) == RegressionResult(
        worse=True, regressed=(0,)
    )


@pytest.mark.parametrize("cases", [1, 34, 100_000])
def test_a_deterministic_case_blocks_after_five_failures(cases):
    results, observed = run_to_end(
        RegressionTest([DETERMINISTIC] * cases, false_block_rate=0.01, deterministic=True),
        lambda case, _: case > 0,
    )
    assert results[-1] == RegressionResult(worse=True, regressed=(0,))
    assert (observed[0], len(results)) == (Tally(0, 5), 2)


def test_a_deterministic_case_turned_flaky_is_under_sampled_until_the_baseline_is_full():
    def passes(case, trial):
        return case > 0 or trial % 2 == 1

    assert final_result([DETERMINISTIC] * 40, passes, deterministic=True) == RegressionResult(
        under_sampled=(0,)
    )
    assert final_result([ALWAYS_PASSED] + [DETERMINISTIC] * 39, passes, deterministic=True).regressed == (0,)


def test_a_single_failure_of_a_deterministic_agent_passes():
    assert (
        final_result([DETERMINISTIC] * 40, lambda case, trial: case + trial > 0, deterministic=True)
        == RegressionResult()
    )


@pytest.mark.parametrize("deterministic", [False, True])
def test_crashing_a_third_of_the_time_is_not_retried_into_green(deterministic):
    result = final_result(
        [DETERMINISTIC if deterministic else ALWAYS_PASSED] * 40,
        lambda c, t: (c + t) % 3 > 0,
        deterministic=deterministic,
    )
    assert (result.worse, result.broad, result.suites) == (True, True, (0,))


def test_every_broken_case_is_named_worst_first():
    result = final_result([Tally(8, 10)] + [ALWAYS_PASSED] * 60, lambda case, _: case > 3)
    assert (result.regressed, result.broad) == ((1, 2, 3, 0), False)


def test_a_drop_in_one_suite_names_that_suite():
    suites = [case // 30 for case in range(120)]
    result = final_result(
        [ALWAYS_PASSED] * 120, lambda c, t: suites[c] != 2 or (c + t) % 3 > 0, suites=suites
    )
    assert (result.worse, result.suites) == (True, (2,))


def test_known_failures_and_cases_without_a_trial_get_no_extra_trials():
    test = RegressionTest([NEVER_PASSED, ALWAYS_PASSED, ALWAYS_PASSED, ALWAYS_PASSED], false_block_rate=0.01)
    assert test.evaluate([Tally(0, 1), Tally(0, 0), Tally(0, 1), Tally(1, 1)]).wanted.keys() <= {2, 3}
    assert final_result([NEVER_PASSED] * 3, lambda *_: False) == RegressionResult()


def test_a_break_against_one_baseline_trial_is_under_sampled():
    assert final_result(
        [Tally(1, 1)] * 10 + [Tally(0, 1)] * 10, lambda case, _: 0 < case < 10
    ) == RegressionResult(under_sampled=(0,))


def test_a_break_that_a_full_baseline_cannot_confirm_is_doubtful():
    baseline = [Tally(6, 10)] + [Tally(1, 10), NEVER_PASSED] * 2500
    result = final_result(baseline, lambda case, trial: case > 0 and (case // 2 + trial) % 20 == 0)
    assert result == RegressionResult(doubtful=(0,))


def test_total_breakage_of_a_large_suite_is_confirmed_on_a_sample():
    results, observed = run_to_end(
        RegressionTest([ALWAYS_PASSED] * 10_000, false_block_rate=0.01), lambda *_: False
    )
    assert all(result.worse and result.broad for result in results)
    assert results[-1].regressed
    assert sum(tally.trials for tally in observed) < 12_000


def test_a_round_over_100_000_cases_is_quick():
    test = RegressionTest([Tally(case % 11, 10) for case in range(100_000)], false_block_rate=0.01)
    observed = [Tally(int(case % 11 > case % 10), 1) for case in range(100_000)]
    start = time.process_time()
    test.evaluate(observed)
    assert time.process_time() - start < 1


def test_very_many_trials_do_not_overflow():
    test = RegressionTest([Tally(5000, 5000)] * 2, false_block_rate=0.01)
    assert test.evaluate([Tally(0, 5000), Tally(5000, 5000)]).regressed == (0,)


@pytest.mark.parametrize("seed", range(150))
def test_any_run_ends_never_retracts_a_block_and_ignores_case_order(seed):
    rng = random.Random(seed)
    deterministic = seed % 5 == 0
    rates = [1.0 if deterministic else rng.betavariate(0.8, 0.3) for _ in range(rng.randint(1, 60))]
    depths = [rng.choice([1, 3, 10, 30] if seed % 2 else [10, 30]) for _ in rates]
    baseline = [Tally(sum(rng.random() < p for _ in range(n)), n) for p, n in zip(rates, depths, strict=True)]
    suites = [rng.randrange(3) for _ in rates]
    retention = rng.choice([1, 1, 0.8, 0.4])
    after = [p * retention * (rng.random() > 0.03) for p in rates]
    test = RegressionTest(baseline, false_block_rate=0.01, deterministic=deterministic, suites=suites)
    results, observed = run_to_end(test, lambda case, _: rng.random() < after[case])

    last = results[-1]
    assert [f.worse for f in results] == sorted(f.worse for f in results)
    assert last.worse == bool(last.regressed or last.broad)
    assert max(tally.trials for tally in observed) <= MAX_CASE_TRIALS
    assert seed % 2 or not last.under_sampled
    mirror = RegressionTest(
        baseline[::-1], false_block_rate=0.01, deterministic=deterministic, suites=suites[::-1]
    ).evaluate(observed[::-1])
    assert (mirror.worse, mirror.suites, mirror.wanted) == (last.worse, last.suites, {})
    assert {len(observed) - 1 - case for case in mirror.regressed} == set(last.regressed)

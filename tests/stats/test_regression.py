"""The regression test on scripted agents, where the right answer is certain."""

import random
import time
from collections.abc import Callable, Sequence

import numpy as np
import pytest
from scipy import stats

from agentgate.stats.e_values import CASE_LIMIT, Expectation
from agentgate.stats.prior import RATES, VAGUE, Belief, fit_prior
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally

SOLID, STEADY, NEVER = Tally(10, 10), Tally(3, 3), Tally(0, 10)
Script = Callable[[int, int], bool]


def play(test: RegressionTest, passes: Script) -> tuple[list[RegressionResult], list[Tally]]:
    """The finding of every round and the final counts, for an agent given as (case, trial) -> passed."""
    seen = [Tally(0, 0)] * len(test.baseline)
    findings = [RegressionResult(wanted=dict.fromkeys(range(len(seen)), 1))]
    while findings[-1].wanted:
        assert len(findings) < 40
        for case, count in findings[-1].wanted.items():
            assert count > 0
            done = seen[case].trials
            seen[case] = seen[case].plus(Tally(sum(passes(case, done + n) for n in range(count)), count))
        findings.append(test.weigh(seen))
    return findings[1:], seen


def verdict(baseline: Sequence[Tally], passes: Script, **options) -> RegressionResult:
    return play(RegressionTest(baseline, rate=0.01, **options), passes)[0][-1]


def test_the_vague_prior_is_jeffreys():
    middles = np.convolve(RATES, [0.5, 0.5], "valid")
    assert np.cumsum(VAGUE) == pytest.approx([*stats.beta.cdf(middles, 0.5, 0.5), 1])


@pytest.mark.parametrize("baseline", [Tally(3, 10), Tally(7, 10), Tally(9, 10)])
def test_predictions_match_the_beta_binomial(baseline):
    belief = Belief(VAGUE).after(baseline)
    exact = stats.betabinom(4, baseline.passes + 0.5, baseline.failures + 0.5)
    assert np.exp(belief.log_chance(Tally(0, 4))) == pytest.approx(exact.pmf(0), rel=0.05)
    assert np.exp(belief.log_chance(Tally(4, 4))) == pytest.approx(exact.pmf(4), rel=0.05)


def test_evidence_averages_one_when_nothing_changed():
    case = Expectation(Tally(8, 10), fit_prior({Tally(8, 10): 3, SOLID: 9}))
    evidence = [case.evidence(Tally(passes, 6)) for passes in range(7)]
    chances = [np.exp(e.same) * stats.binom.pmf(e.seen.passes, 6, 0.5) * 2**6 for e in evidence]
    assert np.dot(chances, np.exp([(e.broke, *e.drops) for e in evidence])) == pytest.approx(1)


@pytest.mark.parametrize("cases", [0, 1, 5, 100])
def test_all_passing_costs_one_trial_a_case(cases):
    assert RegressionTest([SOLID] * cases, rate=0.01).weigh([Tally(1, 1)] * cases) == RegressionResult()


@pytest.mark.parametrize("cases", [1, 2, 5, 20, 5000])
def test_a_dead_case_blocks_and_is_named(cases):
    assert verdict([SOLID] * cases, lambda case, _: case > 0) == RegressionResult(worse=True, regressed=(0,))


@pytest.mark.parametrize("cases", [1, 34, 100_000])
def test_a_steady_flip_blocks_after_five_failures(cases):
    findings, seen = play(RegressionTest([STEADY] * cases, rate=0.01, steady=True), lambda case, _: case > 0)
    assert findings[-1] == RegressionResult(worse=True, regressed=(0,))
    assert (seen[0], len(findings)) == (Tally(0, 5), 2)


def test_a_steady_case_turned_flaky_is_thin_until_the_baseline_is_deepened():
    def passes(case, trial):
        return case > 0 or trial % 2 == 1

    assert verdict([STEADY] * 40, passes, steady=True) == RegressionResult(thin=(0,))
    assert verdict([SOLID] + [STEADY] * 39, passes, steady=True).regressed == (0,)


def test_one_hiccup_of_a_steady_agent_passes():
    assert verdict([STEADY] * 40, lambda case, trial: case + trial > 0, steady=True) == RegressionResult()


@pytest.mark.parametrize("steady", [False, True])
def test_crashing_a_third_of_the_time_is_not_retried_into_green(steady):
    finding = verdict([STEADY if steady else SOLID] * 40, lambda c, t: (c + t) % 3 > 0, steady=steady)
    assert (finding.worse, finding.broad, finding.groups) == (True, True, (0,))


def test_every_broken_case_is_named_worst_first():
    finding = verdict([Tally(8, 10)] + [SOLID] * 60, lambda case, _: case > 3)
    assert (finding.regressed, finding.broad) == ((1, 2, 3, 0), False)


def test_a_drop_in_one_suite_names_that_suite():
    groups = [case // 30 for case in range(120)]
    finding = verdict([SOLID] * 120, lambda c, t: groups[c] != 2 or (c + t) % 3 > 0, groups=groups)
    assert (finding.worse, finding.groups) == (True, (2,))


def test_known_failures_and_lost_cases_get_no_trials():
    test = RegressionTest([NEVER, SOLID, SOLID, SOLID], rate=0.01)
    assert test.weigh([Tally(0, 1), Tally(0, 0), Tally(0, 1), Tally(1, 1)]).wanted.keys() <= {2, 3}
    assert verdict([NEVER] * 3, lambda *_: False) == RegressionResult()


def test_a_flip_on_one_baseline_trial_is_thin():
    assert verdict(
        [Tally(1, 1)] * 10 + [Tally(0, 1)] * 10, lambda case, _: 0 < case < 10
    ) == RegressionResult(thin=(0,))


def test_a_flip_that_a_full_baseline_cannot_confirm_is_doubtful():
    baseline = [Tally(6, 10)] + [Tally(1, 10), NEVER] * 2500
    finding = verdict(baseline, lambda case, trial: case > 0 and (case // 2 + trial) % 20 == 0)
    assert finding == RegressionResult(doubtful=(0,))


def test_total_breakage_of_a_large_suite_is_confirmed_on_a_sample():
    findings, seen = play(RegressionTest([SOLID] * 10_000, rate=0.01), lambda *_: False)
    assert all(finding.worse and finding.broad for finding in findings)
    assert findings[-1].regressed
    assert sum(tally.trials for tally in seen) < 12_000


def test_a_round_over_100_000_cases_is_quick():
    test = RegressionTest([Tally(case % 11, 10) for case in range(100_000)], rate=0.01)
    seen = [Tally(int(case % 11 > case % 10), 1) for case in range(100_000)]
    start = time.process_time()
    test.weigh(seen)
    assert time.process_time() - start < 1


def test_very_many_trials_do_not_overflow():
    test = RegressionTest([Tally(5000, 5000)] * 2, rate=0.01)
    assert test.weigh([Tally(0, 5000), Tally(5000, 5000)]).regressed == (0,)


@pytest.mark.parametrize("seed", range(150))
def test_any_run_ends_keeps_its_word_and_ignores_case_order(seed):
    rng = random.Random(seed)
    steady = seed % 5 == 0
    rates = [1.0 if steady else rng.betavariate(0.8, 0.3) for _ in range(rng.randint(1, 60))]
    depths = [rng.choice([1, 3, 10, 30] if seed % 2 else [10, 30]) for _ in rates]
    baseline = [Tally(sum(rng.random() < p for _ in range(n)), n) for p, n in zip(rates, depths, strict=True)]
    groups = [rng.randrange(3) for _ in rates]
    kept = rng.choice([1, 1, 0.8, 0.4])
    after = [p * kept * (rng.random() > 0.03) for p in rates]
    test = RegressionTest(baseline, rate=0.01, steady=steady, groups=groups)
    findings, seen = play(test, lambda case, _: rng.random() < after[case])

    last = findings[-1]
    assert [f.worse for f in findings] == sorted(f.worse for f in findings)
    assert last.worse == bool(last.regressed or last.broad)
    assert max(tally.trials for tally in seen) <= CASE_LIMIT
    assert seed % 2 or not last.thin
    mirror = RegressionTest(baseline[::-1], rate=0.01, steady=steady, groups=groups[::-1]).weigh(seen[::-1])
    assert (mirror.worse, mirror.groups, mirror.wanted) == (last.worse, last.groups, {})
    assert {len(seen) - 1 - case for case in mirror.regressed} == set(last.regressed)

"""The change-point scan for slow decay, on written series and on seeded histories."""

import numpy as np
import pytest

from agentgate.stats.decay import MAX_MERGES, detect_decay, extend_series
from benchmarks.simulation.agents import make_beta_rates
from benchmarks.simulation.history import measure_false_decay, measure_first_baselines, measure_found_decay

FLAKY_AGENT = make_beta_rates(50, 0.6, 0.7)


def draw(rates_by_merge, cases=40, seed=0) -> list[str]:
    """Return the series of cases that all have these pass rates, merge by merge."""
    passed = np.random.default_rng(seed).random((cases, len(rates_by_merge))) < rates_by_merge
    return ["".join(row) for row in np.where(passed, "P", "F")]


def detect(series):
    return detect_decay(series, alpha=0.01)


STEADY = [0.9] * 120
SINKING = [0.9] * 60 + list(np.linspace(0.9, 0.75, 60))


def test_decay_is_found_in_the_suite_or_in_one_case():
    assert detect(draw(STEADY)) is None
    found = detect(draw(SINKING))
    assert (found.before, found.after) == pytest.approx((0.9, 0.79), abs=0.03)
    assert detect([*draw(STEADY), "P" * 90 + "PFF" * 10]).worst[0] == 40


def test_a_rise_and_a_few_terrible_merges_are_not_decay():
    assert detect(draw(SINKING[::-1])) is None
    assert detect(draw(STEADY + [0.0] * 3)) is None


def test_cases_that_improved_do_not_hide_decay():
    assert detect(draw(SINKING) + draw([0.3] * 60 + [1.0] * 60, cases=30))


def test_hard_cases_that_were_added_or_ran_only_lately_are_not_decay():
    assert detect(draw(STEADY) + draw([0.3] * 40, seed=1)) is None
    easy_early = [case + "-" * 60 for case in draw([0.95] * 60)]
    assert detect(easy_early + draw([0.4] * 60, seed=1)) is None


@pytest.mark.parametrize("series", [[], [""], ["P" * 50, "F" * 50, "P" + "-" * 49], ["PF" + "-" * 48]])
def test_series_that_show_nothing_have_no_decay(series):
    assert detect(series) is None


def test_a_merge_without_a_live_trial_is_not_recorded():
    assert extend_series(["P", "F", ""], [None] * 3) == ["P", "F", ""]
    assert extend_series(["P", "F", ""], [False, None, None]) == ["PF", "F-", ""]


def test_a_full_series_keeps_its_first_merges_so_that_decay_is_not_forgotten():
    series = draw([0.9] * 100 + [0.8] * 900)
    kept = [case[:MAX_MERGES] for case in series]
    for merge in range(MAX_MERGES, 1000):
        kept = extend_series(kept, [case[merge] == "P" for case in series])
    assert kept == [case[:100] + case[-300:] for case in series]
    assert detect(kept)


@pytest.mark.parametrize("options", [{"shift_sd": 0.5}, {"shift_sd": 0.3, "live_share": 0.2}])
def test_quiet_histories_seldom_report_decay(options):
    assert measure_false_decay(FLAKY_AGENT, 30, np.random.default_rng(7), **options).count <= 1


def test_a_slow_decay_is_found():
    assert measure_found_decay(FLAKY_AGENT, 100, np.random.default_rng(7)).rate >= 0.95


def test_a_first_baseline_is_cheap_and_merges_repair_what_it_loses():
    result = measure_first_baselines(FLAKY_AGENT, 150, np.random.default_rng(7))
    assert result.calls <= 8.5
    assert 0 < result.unprotected.rate <= 0.02
    assert result.still_unprotected.count <= result.unprotected.count / 4

import random
from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from agentgate.stats.intervals import (
    Interval,
    estimate_difference,
    estimate_relative_change,
    wilson_interval,
)
from agentgate.stats.proportions import evaluate_frequency_increase
from agentgate.stats.tally import Tally

ALPHA = 0.001


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_the_difference_is_the_paired_t_interval(confidence):
    before, after = [1, 0.5, 0.9, 0, 0.7], [0.8, 0.5, 1, 0, 0.1]
    expected = stats.ttest_rel(after, before).confidence_interval(confidence)
    assert astuple(estimate_difference(before, after, confidence=confidence)) == pytest.approx(
        (-0.14, *expected)
    )


def test_undefined_intervals_are_none():
    assert estimate_difference([1], [0]) is None
    assert estimate_relative_change([1], [2]) is None
    assert estimate_relative_change([0, 0], [1, 2]) is None


def test_pairing_removes_the_differences_between_cases():
    assert estimate_relative_change([1, 10, 100], [1.5, 15, 150]) == Interval(0.5, 0.5, 0.5)


def test_a_total_cannot_fall_by_more_than_all_of_it():
    assert estimate_relative_change([1, 9], [5, 0]).low == -1


def test_the_relative_change_covers_the_truth():
    rng = random.Random(1)
    covered = 0
    for _ in range(400):
        scales = [rng.uniform(1, 5) for _ in range(30)]
        before, after = ([times * s * rng.lognormvariate(0, 0.3) for s in scales] for times in (1, 1.4))
        interval = estimate_relative_change(before, after)
        covered += interval.low <= 0.4 <= interval.high
    assert 0.92 <= covered / 400 <= 0.98


@pytest.mark.parametrize("tally", [Tally(0, 1), Tally(0, 6), Tally(3, 10), Tally(10, 10), Tally(950, 1000)])
def test_wilson_agrees_with_scipy(tally):
    expected = stats.binomtest(*tally).proportion_ci(0.9, method="wilson")
    assert astuple(wilson_interval(tally, confidence=0.9)) == pytest.approx((tally.rate, *expected))


@pytest.mark.parametrize("alpha", [ALPHA, ALPHA / 10])
def test_a_rare_event_that_becomes_constant_is_found(alpha):
    trials = 1
    while more := evaluate_frequency_increase(Tally(1, 10), Tally(trials, trials), alpha=alpha)[1]:
        trials += more
    assert trials <= 12
    assert evaluate_frequency_increase(Tally(1, 10), Tally(trials, trials), alpha=alpha) == (True, 0)


@pytest.mark.parametrize(
    ("before", "now"), [((10, 10), (1, 1)), ((6, 10), (1, 1)), ((1, 10), (0, 1)), ((1, 10), (1, 2))]
)
def test_a_hopeless_or_unlikely_rise_costs_nothing(before, now):
    assert evaluate_frequency_increase(Tally(*before), Tally(*now), alpha=ALPHA) == (False, 0)


@pytest.mark.parametrize(("history", "trials"), [(10, 30), (50, 50)])
def test_looking_after_every_trial_keeps_the_error_rate(history, trials):
    chances = np.linspace(0.02, 0.98, 49)
    wrong = np.zeros_like(chances)
    for events in range(history + 1):
        # Row k holds the chance of this baseline, k events since, and no alarm yet.
        alive = np.zeros((trials + 1, len(chances)))
        alive[0] = stats.binom.pmf(events, history, chances)
        for seen in range(1, trials + 1):
            alive = alive * (1 - chances) + np.roll(alive, 1, axis=0) * chances
            for count in range(seen, 0, -1):
                if not evaluate_frequency_increase(
                    Tally(events, history), Tally(count, seen), alpha=ALPHA, max_trials=0
                )[0]:
                    break
                wrong += alive[count]
                alive[count] = 0
    assert ALPHA / 10 < wrong.max() <= ALPHA

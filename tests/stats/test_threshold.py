import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.stats.threshold import (
    LimitResult,
    LimitStatus,
    compute_suite_mean,
    evaluate_threshold,
    is_under_threshold,
)

ALPHA = 0.001
CaseSampler = Callable[[random.Random], float]


@dataclass
class FinishedTest:
    result: LimitResult
    values: list[list[float]]
    rounds: int

    @property
    def extra_trials(self) -> float:
        return sum(map(len, self.values)) / len(self.values) - 1


def run_to_end(evaluate, cases: list[CaseSampler], rng: random.Random, other_test=None) -> FinishedTest:
    """Make the trials that a test asks for. `other_test` says which cases another rule would rerun."""
    values = [[case(rng)] for case in cases]
    for rounds in range(1, 100):
        result = evaluate(values)
        assert not result.wanted or (
            result.status is LimitStatus.TOO_CLOSE and min(result.wanted.values()) > 0
        )
        others = {index: 1 for index, case in enumerate(values) if other_test and other_test(case)}
        wanted = others | dict(result.wanted)
        if result.status is LimitStatus.VIOLATED or not wanted:
            return FinishedTest(result, values, rounds)
        for index, more in wanted.items():
            values[index] += [cases[index](rng) for _ in range(more)]
    raise AssertionError("the test never stopped asking")


def share_missed(finished_tests: list[FinishedTest]) -> float:
    return sum(finished.result.status is LimitStatus.VIOLATED for finished in finished_tests) / len(
        finished_tests
    )


def mean_extra_trials(finished_tests: list[FinishedTest]) -> float:
    return sum(finished.extra_trials for finished in finished_tests) / len(finished_tests)


def bernoulli_cases(pass_rates) -> list[CaseSampler]:
    return [
        lambda rng, probability=probability: float(rng.random() < probability) for probability in pass_rates
    ]


def constant_cases(values) -> list[CaseSampler]:
    return [lambda rng, value=value: value for value in values]


def simulate(cases, threshold, runs=1, alpha=ALPHA, other_test=None) -> list[FinishedTest]:
    rng = random.Random(1)
    evaluate = partial(evaluate_threshold, threshold=threshold, alpha=alpha)
    return [run_to_end(evaluate, cases, rng, other_test) for _ in range(runs)]


def rerun_until_it_passes(case: list[float]) -> bool:
    return case[-1] < 1 and len(case) < 30


def rerun_failures_to_ten(case: list[float]) -> bool:
    return case[0] < 1 and len(case) < 10


MIXED = [1.0] * 11 + [0.0] * 3 + [0.2, 0.5, 0.8] * 2


@pytest.mark.parametrize(
    ("values", "threshold"),
    [
        ([1] * 5 + [0] * 5, 0.8),
        ([1] * 15 + [0] * 5, 0.8),
        ([1] * 4 + [0], 0.9),
        ([0], 0.5),
        ([1] * 79 + [0] * 21, 0.8),
        ([1] * 99 + [0], 1.0),
        ([0.65] * 3, 0.7),
        ([0.65] * 20, 0.7),
        ([0.95, 0.4, 0.6, 0.55, 0.7] * 3, 0.7),
    ],
)
@pytest.mark.parametrize("alpha", [ALPHA, ALPHA / 10])
def test_a_deterministic_agent_under_its_threshold_misses(values, threshold, alpha):
    [finished] = simulate(constant_cases(values), threshold, alpha=alpha)
    assert finished.result == LimitResult(LimitStatus.VIOLATED, pytest.approx(fmean(values)))
    assert finished.rounds <= 4


@pytest.mark.parametrize(
    ("values", "threshold"), [([0.7] * 3, 0.7), ([1] * 4 + [0], 0.8), ([1], 1), ([0], 0)]
)
def test_exactly_the_threshold_is_met_at_once(values, threshold):
    [finished] = simulate(constant_cases(values), threshold)
    assert (finished.result.status, finished.extra_trials) == (LimitStatus.MET, 0)


def test_a_miss_too_small_to_prove_costs_nothing():
    [finished] = simulate(constant_cases([1] * 7 + [0] * 2), 0.8)
    assert (finished.result.status, finished.extra_trials) == (LimitStatus.TOO_CLOSE, 0)


def test_recordings_are_compared_directly():
    assert evaluate_threshold([[0.69]], 0.7, alpha=ALPHA, deterministic=True) == LimitResult(
        LimitStatus.VIOLATED, 0.69
    )
    assert evaluate_threshold([[0.7]] * 3, 0.7, alpha=ALPHA, deterministic=True).status is LimitStatus.MET


@pytest.mark.parametrize("pass_rates", [[0.5], [1, 1, 1, 1, 0.5], [0.8] * 10, [0.95] * 30, MIXED])
@pytest.mark.parametrize("other_test", [None, rerun_until_it_passes, rerun_failures_to_ten])
def test_a_threshold_at_the_true_score_is_seldom_missed(pass_rates, other_test):
    # A high alpha makes errors common enough to count in a short run.
    assert (
        share_missed(
            simulate(bernoulli_cases(pass_rates), fmean(pass_rates), 500, alpha=0.05, other_test=other_test)
        )
        <= 0.05
    )


@pytest.mark.parametrize("pass_rates", [[0.5], [0.9, 0.1], [1, 0.6], [0.7, 0.7], [0.8, 0.4]])
def test_the_error_rate_holds_over_every_possible_run(pass_rates):
    alpha, depth = 0.2, 10 // len(pass_rates)
    wrong = 0.0
    for outcomes in product([0, 1], repeat=depth * len(pass_rates)):
        table = [outcomes[start : start + depth] for start in range(0, len(outcomes), depth)]
        looks = ([case[:seen] for case in table] for seen in range(1, depth + 1))
        probability = prod(
            p if won else 1 - p for p, case in zip(pass_rates, table, strict=True) for won in case
        )
        if probability and any(
            evaluate_threshold(look, fmean(pass_rates), alpha=alpha).status is LimitStatus.VIOLATED
            for look in looks
        ):
            wrong += probability
    assert 0 < wrong <= alpha


def test_a_threshold_at_the_true_score_costs_little():
    assert mean_extra_trials(simulate(bernoulli_cases([0.8] * 20), 0.8, 1000)) < 0.5


def test_a_flaky_agent_well_under_its_threshold_misses():
    assert share_missed(simulate(bernoulli_cases([0.65] * 50), 0.8, 300)) > 0.9


def test_deterministic_cases_add_no_noise():
    assert share_missed(simulate(bernoulli_cases(MIXED * 5), fmean(MIXED) + 0.06, 60)) > 0.85


def test_rerunning_failures_does_not_move_the_score():
    scores = [[1], [0, 1, 1, 1], [1], [0, 0, 1]]
    assert compute_suite_mean(scores) == evaluate_threshold(scores, 0.6, alpha=ALPHA).estimate == 0.5
    assert compute_suite_mean([[1, 0, 0], [1, 1]], planned=2) == 0.75


def test_a_baseline_score_weights_cases_equally_and_uses_all_their_trials():
    assert is_under_threshold([[1] * 10, [1, 0]], 0.8)
    assert not is_under_threshold([[0, 1], [1, 1]], 0.75)
    assert not is_under_threshold([[0.7]] * 3, 0.7)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=3), min_size=1, max_size=30), st.floats(0, 1))
def test_a_threshold_test_ends_within_its_budget_and_agrees_with_its_estimate(supports, threshold):
    cases = [lambda rng, support=support: rng.choice(support) for support in supports]
    [finished] = simulate(cases, threshold)
    assert max(map(len, finished.values)) <= 30
    assert sum(map(len, finished.values)) <= max(20 * len(cases), 150)
    if abs(finished.result.estimate - threshold) > 1e-8:
        assert (finished.result.status is LimitStatus.MET) == (finished.result.estimate > threshold)

import math
import random
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.stats.increase import evaluate_increase
from agentgate.stats.threshold import LimitResult, LimitStatus, evaluate_mean_limit, evaluate_quantile_limit
from tests.stats.test_threshold import (
    ALPHA,
    CaseSampler,
    FinishedTest,
    constant_cases,
    mean_extra_trials,
    run_to_end,
    share_missed,
)

LIMIT = 0.25


def lognormal(cases: int, sigma: float, times: float = 1.0) -> list[CaseSampler]:
    """Return cases whose typical costs differ about fivefold."""
    scales = [times * (1 + index % 5) for index in range(cases)]
    return [lambda rng, scale=scale: scale * rng.lognormvariate(0, sigma) for scale in scales]


def spiky(cases: int, probability: float, usual: float = 1.0) -> list[CaseSampler]:
    return [lambda rng: 100.0 if rng.random() < probability else usual] * cases


def pareto(cases: int) -> list[CaseSampler]:
    return [lambda rng: rng.paretovariate(1.1)] * cases


def multiply_first_case(cases: list[CaseSampler]) -> list[CaseSampler]:
    return [lambda rng: 100 * cases[0](rng), *cases[1:]]


def simulate_increase(old, new, runs=1, alpha=ALPHA, history=10, other_test=None) -> list[FinishedTest]:
    rng = random.Random(2)
    baselines = ([[case(rng) for _ in range(history)] for case in old] for _ in range(runs))
    return [
        run_to_end(partial(evaluate_increase, before, limit=LIMIT, alpha=alpha), new, rng, other_test)
        for before in baselines
    ]


def rerun_while_costly(case: list[float]) -> bool:
    return case[-1] > 1.5 and len(case) < 30


@pytest.mark.parametrize(
    "cases",
    [
        lognormal(1, 1),
        lognormal(3, 0.5),
        lognormal(20, 1),
        pareto(10),
        spiky(20, 0.05),
        spiky(3, 0.2, usual=0),
    ],
)
@pytest.mark.parametrize(("history", "other_test"), [(10, None), (2, None), (10, rerun_while_costly)])
def test_an_unchanged_agent_seldom_shows_a_rise(cases, history, other_test):
    # A high alpha makes errors common enough to count in a short run.
    assert (
        share_missed(simulate_increase(cases, cases, 300, alpha=0.05, history=history, other_test=other_test))
        <= 0.05
    )


def test_an_unchanged_agent_costs_little():
    assert mean_extra_trials(simulate_increase(lognormal(20, 0.3), lognormal(20, 0.3), 300)) < 0.1
    assert mean_extra_trials(simulate_increase(spiky(20, 0.02), spiky(20, 0.02), 300)) < 0.25


@pytest.mark.parametrize(
    ("old", "new", "history"),
    [
        (lognormal(20, 0.3), lognormal(20, 0.3, 1.4), 10),
        (lognormal(3, 0.2), lognormal(3, 0.2, 2), 10),
        (lognormal(1, 0.1), lognormal(1, 0.1, 2), 10),
        (lognormal(20, 0), lognormal(20, 0, 1.3), 1),
        (lognormal(1, 0), lognormal(1, 0, 1.25), 10),
        (lognormal(50, 0.2), multiply_first_case(lognormal(50, 0.2)), 10),
        (lognormal(50, 0), multiply_first_case(lognormal(50, 0)), 3),
        (spiky(50, 0), spiky(50, 0.15), 10),
    ],
)
def test_a_real_rise_is_found(old, new, history):
    assert share_missed(simulate_increase(old, new, 40, history=history)) >= 0.95


def test_a_constant_rise_under_the_limit_is_met_at_once():
    [finished] = simulate_increase(constant_cases([1] * 20), constant_cases([1.2] * 20))
    assert (finished.result, finished.extra_trials) == (LimitResult(LimitStatus.MET, pytest.approx(0.2)), 0)


def test_one_spike_does_not_turn_a_small_rise_into_a_large_one():
    before, after = [[1.0] * 10] * 50, [[100.0]] + [[1.05]] * 49
    assert evaluate_increase(before, after, LIMIT, alpha=ALPHA).wanted == {0: 1}
    result = evaluate_increase(before, [[100.0, 1.05], *after[1:]], LIMIT, alpha=ALPHA)
    assert (result.status, result.wanted) == (LimitStatus.TOO_CLOSE, {})


def test_a_total_that_leaves_zero_is_a_rise():
    free = constant_cases([0] * 20)
    assert simulate_increase(free, constant_cases([1] + [0] * 19))[0].result == LimitResult(
        LimitStatus.VIOLATED, math.inf, cases=(0,)
    )
    assert simulate_increase(free, free)[0].result == LimitResult(LimitStatus.MET, 0)


def test_recordings_are_compared_directly():
    assert evaluate_increase([[4]], [[5]], LIMIT, alpha=ALPHA, deterministic=True) == LimitResult(
        LimitStatus.VIOLATED, 0.25
    )
    assert evaluate_increase([[4]], [[4]], 0, alpha=ALPHA, deterministic=True) == LimitResult(
        LimitStatus.MET, 0
    )
    assert evaluate_mean_limit([[1], [2]], 1.4, alpha=ALPHA, deterministic=True) == LimitResult(
        LimitStatus.VIOLATED, 1.5
    )


@pytest.mark.parametrize(("limit", "status"), [(19, LimitStatus.MET), (18.9, LimitStatus.VIOLATED)])
def test_the_quantile_is_the_nearest_rank(limit, status):
    values = [[value] for value in range(20, 0, -1)]
    assert evaluate_quantile_limit(values, limit, alpha=ALPHA, deterministic=True) == LimitResult(status, 19)


def simulate_limit(evaluate, limit, cases, runs, alpha=ALPHA) -> list[FinishedTest]:
    rng = random.Random(3)
    return [
        run_to_end(partial(evaluate, limit=limit, alpha=alpha), cases, rng, rerun_while_costly)
        for _ in range(runs)
    ]


@pytest.mark.parametrize(
    ("evaluate", "limit", "cases"),
    [
        (evaluate_mean_limit, 3 * math.exp(0.5), lognormal(5, 1)),
        (evaluate_mean_limit, 90, spiky(3, 0.9, usual=0)),
        (evaluate_quantile_limit, 50, spiky(30, 0.05)),
    ],
)
def test_a_limit_at_the_true_value_is_seldom_missed(evaluate, limit, cases):
    assert share_missed(simulate_limit(evaluate, limit, cases, 200, alpha=0.05)) <= 0.05


@pytest.mark.parametrize(
    ("evaluate", "limit", "cases"),
    [
        (evaluate_mean_limit, 2, lognormal(20, 0.3)),
        (evaluate_mean_limit, 1, constant_cases([2])),
        (evaluate_quantile_limit, 1, constant_cases([1.1] * 3)),
        (evaluate_quantile_limit, 50, spiky(50, 0.25)),
    ],
)
def test_a_limit_that_is_well_exceeded_is_missed(evaluate, limit, cases):
    assert share_missed(simulate_limit(evaluate, limit, cases, 40)) >= 0.95


COSTS = st.lists(st.floats(0, 1e9), min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(COSTS, COSTS), min_size=1, max_size=10), st.floats(0, 2))
def test_a_rise_ends_within_its_budget_and_agrees_with_its_estimate(pairs, limit):
    evaluate = partial(evaluate_increase, [old for old, _ in pairs], limit=limit, alpha=ALPHA)
    finished = run_to_end(
        evaluate, [lambda rng, new=new: rng.choice(new) for _, new in pairs], random.Random(4)
    )
    assert max(map(len, finished.values)) <= 46
    if abs(finished.result.estimate - limit) > 1e-8:
        assert (finished.result.status is LimitStatus.MET) == (finished.result.estimate < limit)

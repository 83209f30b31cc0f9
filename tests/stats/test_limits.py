import math
import random
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.stats.increase import weigh_mean_limit, weigh_quantile_limit, weigh_rise
from agentgate.stats.threshold import LimitResult, LimitStatus
from tests.stats.test_threshold import RATE, Case, Played, constants, mean_extra, missed, play

LIMIT = 0.25


def lognormal(cases: int, sigma: float, times: float = 1.0) -> list[Case]:
    """Cases whose typical costs differ about fivefold."""
    scales = [times * (1 + index % 5) for index in range(cases)]
    return [lambda rng, scale=scale: scale * rng.lognormvariate(0, sigma) for scale in scales]


def spiky(cases: int, chance: float, usual: float = 1.0) -> list[Case]:
    return [lambda rng: 100.0 if rng.random() < chance else usual] * cases


def pareto(cases: int) -> list[Case]:
    return [lambda rng: rng.paretovariate(1.1)] * cases


def exploded(cases: list[Case]) -> list[Case]:
    return [lambda rng: 100 * cases[0](rng), *cases[1:]]


def compare(old, new, runs=1, rate=RATE, history=10, meddle=None) -> list[Played]:
    rng = random.Random(2)
    baselines = ([[case(rng) for _ in range(history)] for case in old] for _ in range(runs))
    return [
        play(partial(weigh_rise, before, limit=LIMIT, rate=rate), new, rng, meddle) for before in baselines
    ]


def while_costly(case: list[float]) -> bool:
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
@pytest.mark.parametrize(("history", "meddle"), [(10, None), (2, None), (10, while_costly)])
def test_an_unchanged_agent_seldom_shows_a_rise(cases, history, meddle):
    # A loose rate makes errors common enough to count in a short run.
    assert missed(compare(cases, cases, 300, rate=0.05, history=history, meddle=meddle)) <= 0.05


def test_an_unchanged_agent_costs_little():
    assert mean_extra(compare(lognormal(20, 0.3), lognormal(20, 0.3), 300)) < 0.1
    assert mean_extra(compare(spiky(20, 0.02), spiky(20, 0.02), 300)) < 0.25


@pytest.mark.parametrize(
    ("old", "new", "history"),
    [
        (lognormal(20, 0.3), lognormal(20, 0.3, 1.4), 10),
        (lognormal(3, 0.2), lognormal(3, 0.2, 2), 10),
        (lognormal(1, 0.1), lognormal(1, 0.1, 2), 10),
        (lognormal(20, 0), lognormal(20, 0, 1.3), 1),
        (lognormal(1, 0), lognormal(1, 0, 1.25), 10),
        (lognormal(50, 0.2), exploded(lognormal(50, 0.2)), 10),
        (lognormal(50, 0), exploded(lognormal(50, 0)), 3),
        (spiky(50, 0), spiky(50, 0.15), 10),
    ],
)
def test_a_real_rise_is_found(old, new, history):
    assert missed(compare(old, new, 40, history=history)) >= 0.95


def test_a_steady_rise_under_the_limit_is_met_at_once():
    [game] = compare(constants([1] * 20), constants([1.2] * 20))
    assert (game.ruling, game.extra) == (LimitResult(LimitStatus.MET, pytest.approx(0.2)), 0)


def test_one_spike_does_not_turn_a_small_rise_into_a_large_one():
    before, after = [[1.0] * 10] * 50, [[100.0]] + [[1.05]] * 49
    assert weigh_rise(before, after, LIMIT, rate=RATE).wanted == {0: 1}
    ruling = weigh_rise(before, [[100.0, 1.05], *after[1:]], LIMIT, rate=RATE)
    assert (ruling.standing, ruling.wanted) == (LimitStatus.CLOSE, {})


def test_a_total_that_leaves_zero_is_a_rise():
    free = constants([0] * 20)
    assert compare(free, constants([1] + [0] * 19))[0].ruling == LimitResult(LimitStatus.MISSED, math.inf)
    assert compare(free, free)[0].ruling == LimitResult(LimitStatus.MET, 0)


def test_recordings_are_compared_directly():
    assert weigh_rise([[4]], [[5]], LIMIT, rate=RATE, exact=True) == LimitResult(LimitStatus.MISSED, 0.25)
    assert weigh_rise([[4]], [[4]], 0, rate=RATE, exact=True) == LimitResult(LimitStatus.MET, 0)
    assert weigh_mean_limit([[1], [2]], 1.4, rate=RATE, exact=True) == LimitResult(LimitStatus.MISSED, 1.5)


@pytest.mark.parametrize(("limit", "standing"), [(19, LimitStatus.MET), (18.9, LimitStatus.MISSED)])
def test_the_quantile_is_the_nearest_rank(limit, standing):
    values = [[value] for value in range(20, 0, -1)]
    assert weigh_quantile_limit(values, limit, rate=RATE, exact=True) == LimitResult(standing, 19)


def against(weigh, limit, cases, runs, rate=RATE) -> list[Played]:
    rng = random.Random(3)
    return [play(partial(weigh, limit=limit, rate=rate), cases, rng, while_costly) for _ in range(runs)]


@pytest.mark.parametrize(
    ("weigh", "limit", "cases"),
    [
        (weigh_mean_limit, 3 * math.exp(0.5), lognormal(5, 1)),
        (weigh_mean_limit, 90, spiky(3, 0.9, usual=0)),
        (weigh_quantile_limit, 50, spiky(30, 0.05)),
    ],
)
def test_a_limit_at_the_true_value_is_seldom_missed(weigh, limit, cases):
    assert missed(against(weigh, limit, cases, 200, rate=0.05)) <= 0.05


@pytest.mark.parametrize(
    ("weigh", "limit", "cases"),
    [
        (weigh_mean_limit, 2, lognormal(20, 0.3)),
        (weigh_mean_limit, 1, constants([2])),
        (weigh_quantile_limit, 1, constants([1.1] * 3)),
        (weigh_quantile_limit, 50, spiky(50, 0.25)),
    ],
)
def test_a_limit_that_is_well_exceeded_is_missed(weigh, limit, cases):
    assert missed(against(weigh, limit, cases, 40)) >= 0.95


COSTS = st.lists(st.floats(0, 1e9), min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(COSTS, COSTS), min_size=1, max_size=10), st.floats(0, 2))
def test_a_rise_ends_within_its_budget_and_agrees_with_its_estimate(pairs, limit):
    weigh = partial(weigh_rise, [old for old, _ in pairs], limit=limit, rate=RATE)
    game = play(weigh, [lambda rng, new=new: rng.choice(new) for _, new in pairs], random.Random(4))
    assert max(map(len, game.values)) <= 30
    if abs(game.ruling.estimate - limit) > 1e-8:
        assert (game.ruling.standing is LimitStatus.MET) == (game.ruling.estimate < limit)

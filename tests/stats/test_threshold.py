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

from agentgate.stats.threshold import LimitResult, LimitStatus, history_misses, suite_score, weigh_threshold

RATE = 0.001
Case = Callable[[random.Random], float]


@dataclass
class Played:
    ruling: LimitResult
    values: list[list[float]]
    rounds: int

    @property
    def extra(self) -> float:
        return sum(map(len, self.values)) / len(self.values) - 1


def play(weigh, cases: list[Case], rng: random.Random, meddle=None) -> Played:
    """Run the pipeline's loop. `meddle` stands for another test: it says which cases get one more trial."""
    values = [[case(rng)] for case in cases]
    for rounds in range(1, 100):
        ruling = weigh(values)
        assert not ruling.wanted or (ruling.standing is LimitStatus.CLOSE and min(ruling.wanted.values()) > 0)
        others = {index: 1 for index, case in enumerate(values) if meddle and meddle(case)}
        wanted = others | dict(ruling.wanted)
        if ruling.standing is LimitStatus.MISSED or not wanted:
            return Played(ruling, values, rounds)
        for index, more in wanted.items():
            values[index] += [cases[index](rng) for _ in range(more)]
    raise AssertionError("the test never stopped asking")


def missed(games: list[Played]) -> float:
    return sum(game.ruling.standing is LimitStatus.MISSED for game in games) / len(games)


def mean_extra(games: list[Played]) -> float:
    return sum(game.extra for game in games) / len(games)


def coins(chances) -> list[Case]:
    return [lambda rng, chance=chance: float(rng.random() < chance) for chance in chances]


def constants(values) -> list[Case]:
    return [lambda rng, value=value: value for value in values]


def simulate(cases, threshold, runs=1, rate=RATE, meddle=None) -> list[Played]:
    rng = random.Random(1)
    weigh = partial(weigh_threshold, threshold=threshold, rate=rate)
    return [play(weigh, cases, rng, meddle) for _ in range(runs)]


def until_it_passes(case: list[float]) -> bool:
    return case[-1] < 1 and len(case) < 30


def ten_if_it_failed(case: list[float]) -> bool:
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
@pytest.mark.parametrize("rate", [RATE, RATE / 10])
def test_a_steady_agent_under_its_threshold_misses(values, threshold, rate):
    [game] = simulate(constants(values), threshold, rate=rate)
    assert game.ruling == LimitResult(LimitStatus.MISSED, pytest.approx(fmean(values)))
    assert game.rounds <= 4


@pytest.mark.parametrize(
    ("values", "threshold"), [([0.7] * 3, 0.7), ([1] * 4 + [0], 0.8), ([1], 1), ([0], 0)]
)
def test_exactly_the_threshold_is_met_at_once(values, threshold):
    [game] = simulate(constants(values), threshold)
    assert (game.ruling.standing, game.extra) == (LimitStatus.MET, 0)


def test_a_miss_too_small_to_prove_costs_nothing():
    [game] = simulate(constants([1] * 7 + [0] * 2), 0.8)
    assert (game.ruling.standing, game.extra) == (LimitStatus.CLOSE, 0)


def test_recordings_are_compared_directly():
    assert weigh_threshold([[0.69]], 0.7, rate=RATE, exact=True) == LimitResult(LimitStatus.MISSED, 0.69)
    assert weigh_threshold([[0.7]] * 3, 0.7, rate=RATE, exact=True).standing is LimitStatus.MET


@pytest.mark.parametrize("chances", [[0.5], [1, 1, 1, 1, 0.5], [0.8] * 10, [0.95] * 30, MIXED])
@pytest.mark.parametrize("meddle", [None, until_it_passes, ten_if_it_failed])
def test_a_threshold_at_the_true_score_is_seldom_missed(chances, meddle):
    # A loose rate makes errors common enough to count in a short run.
    assert missed(simulate(coins(chances), fmean(chances), 500, rate=0.05, meddle=meddle)) <= 0.05


@pytest.mark.parametrize("chances", [[0.5], [0.9, 0.1], [1, 0.6], [0.7, 0.7], [0.8, 0.4]])
def test_the_error_rate_holds_over_every_possible_run(chances):
    rate, depth = 0.2, 10 // len(chances)
    wrong = 0.0
    for outcomes in product([0, 1], repeat=depth * len(chances)):
        table = [outcomes[start : start + depth] for start in range(0, len(outcomes), depth)]
        looks = ([case[:seen] for case in table] for seen in range(1, depth + 1))
        chance = prod(p if won else 1 - p for p, case in zip(chances, table, strict=True) for won in case)
        if chance and any(
            weigh_threshold(look, fmean(chances), rate=rate).standing is LimitStatus.MISSED for look in looks
        ):
            wrong += chance
    assert 0 < wrong <= rate


def test_a_threshold_at_the_true_score_costs_little():
    assert mean_extra(simulate(coins([0.8] * 20), 0.8, 1000)) < 0.5


def test_a_flaky_agent_well_under_its_threshold_misses():
    assert missed(simulate(coins([0.65] * 50), 0.8, 300)) > 0.9


def test_steady_cases_add_no_noise():
    assert missed(simulate(coins(MIXED * 5), fmean(MIXED) + 0.06, 60)) > 0.85


def test_rerunning_failures_does_not_move_the_score():
    scores = [[1], [0, 1, 1, 1], [1], [0, 0, 1]]
    assert suite_score(scores) == weigh_threshold(scores, 0.6, rate=RATE).estimate == 0.5
    assert suite_score([[1, 0, 0], [1, 1]], planned=2) == 0.75


def test_history_weighs_each_case_once_on_all_its_trials():
    assert history_misses([[1] * 10, [1, 0]], 0.8)
    assert not history_misses([[0, 1], [1, 1]], 0.75)
    assert not history_misses([[0.7]] * 3, 0.7)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=3), min_size=1, max_size=30), st.floats(0, 1))
def test_it_ends_within_its_budget_and_agrees_with_its_estimate(supports, threshold):
    cases = [lambda rng, support=support: rng.choice(support) for support in supports]
    [game] = simulate(cases, threshold)
    assert max(map(len, game.values)) <= 30
    assert sum(map(len, game.values)) <= max(20 * len(cases), 150)
    if abs(game.ruling.estimate - threshold) > 1e-8:
        assert (game.ruling.standing is LimitStatus.MET) == (game.ruling.estimate > threshold)

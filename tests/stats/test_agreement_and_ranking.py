import random

import pytest
from scipy import stats

from agentgate.stats.agreement import ConfusionMatrix, estimate_kappa
from agentgate.stats.ranking import compare_with_best


def test_kappa_and_its_interval_agree_with_a_bootstrap():
    counts = ConfusionMatrix(400, 120, 60, 420)
    found = estimate_kappa(counts)
    assert found.estimate == pytest.approx((0.82 - 0.4984) / (1 - 0.4984))
    draws = stats.multinomial.rvs(1000, [cell / 1000 for cell in counts], size=4000, random_state=1)
    resampled = sorted(estimate_kappa(ConfusionMatrix(*map(int, draw))).estimate for draw in draws)
    assert (found.low, found.high) == pytest.approx((resampled[100], resampled[-100]), abs=0.005)


def test_perfect_agreement_on_a_few_rows_is_not_certain():
    assert estimate_kappa(ConfusionMatrix(3, 0, 0, 3)).low < 0.5
    assert estimate_kappa(ConfusionMatrix(6, 0, 0, 0)) is None


@pytest.mark.parametrize(("cases", "candidates"), [(5, 2), (20, 3), (100, 5)])
def test_equal_candidates_are_rarely_told_apart(cases, candidates):
    rng, apart = random.Random(cases), 0
    for _ in range(600):
        rates = [rng.choice([0.2, 0.7, 0.95]) for _ in range(cases)]
        ranked = compare_with_best(
            [[float(rng.random() < rate) for rate in rates] for _ in range(candidates)]
        )
        apart += any(rate.is_worse for rate in ranked)
    assert apart / 600 <= 0.06


def test_pairing_tells_apart_candidates_whose_own_intervals_overlap():
    best, other = compare_with_best([[1.0] * 60 + [0.0] * 40, [1.0] * 50 + [0.0] * 50])
    assert other.interval.high > best.interval.low
    assert (best.is_worse, other.is_worse) == (False, True)

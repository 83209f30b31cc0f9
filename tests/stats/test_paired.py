"""The paired test keeps its error rates, whatever the two commits have in common."""

import random

import pytest

from agentgate.stats.paired import MISS_RATE, PairedStatus, estimate_pairs_needed, evaluate_pairs


def run_pairs(draw, *, effect, alpha, most=400):
    differences = []
    while (result := evaluate_pairs(differences, effect=effect, alpha=alpha)).wanted and len(
        differences
    ) < most:
        differences += [draw() for _ in range(result.wanted)]
    return result.status, len(differences)


def share_with_status(status, base, head, *, effect, alpha, most=400):
    rng = random.Random(3)

    def draw():
        # The provider has good and bad moments, which hit both trials of a pair.
        health = rng.choice((1.0, 1.0, 1.0, 0.6))
        return (rng.random() < base * health) - (rng.random() < head * health)

    return sum(run_pairs(draw, effect=effect, alpha=alpha, most=most)[0] is status for _ in range(400)) / 400


@pytest.mark.parametrize("rate", [0.3, 0.6, 0.95])
def test_the_same_agent_is_called_worse_no_more_often_than_alpha(rate):
    assert 0 < share_with_status(PairedStatus.WORSE, rate, rate, effect=0.05, alpha=0.1) <= 0.1


def test_a_head_that_is_worse_by_the_effect_is_seldom_cleared():
    assert share_with_status(PairedStatus.NOT_WORSE, 0.9, 0.6, effect=0.27, alpha=0.01) <= MISS_RATE


def test_the_estimated_number_of_pairs_is_nearly_always_enough():
    most = estimate_pairs_needed(0.4, effect=0.18, alpha=0.005)
    assert share_with_status(PairedStatus.WORSE, 0.8, 0.6, effect=0.18, alpha=0.005, most=most) >= 0.92


@pytest.mark.parametrize(
    ("difference", "status", "pairs"),
    [(1, PairedStatus.WORSE, 10), (0, PairedStatus.NOT_WORSE, 10), (-1, PairedStatus.NOT_WORSE, 7)],
)
def test_a_clear_result_takes_few_pairs(difference, status, pairs):
    found, used = run_pairs(lambda: difference, effect=0.45, alpha=0.007)
    assert found is status
    assert used <= pairs

from itertools import combinations, product

import pytest
from scipy import special, stats

from agentgate.stats.distributions import (
    hypergeometric_tail,
    student_t_critical_value,
    student_t_tail,
    subset_sum_cumulant,
)


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 5, 30, 1000, 100_000])
def test_the_t_distribution_agrees_with_scipy(degrees_of_freedom):
    for t in (-4, -0.3, 0, 0.01, 1, 1.8, 2.5, 12):
        assert student_t_tail(t, degrees_of_freedom) == pytest.approx(
            stats.t.sf(t, degrees_of_freedom), rel=1e-7, abs=0
        )
    for confidence in (0.5, 0.95, 0.9999):
        expected = stats.t.isf((1 - confidence) / 2, degrees_of_freedom)
        assert student_t_critical_value(confidence, degrees_of_freedom) == pytest.approx(expected, rel=1e-7)


def test_the_hypergeometric_tail_agrees_with_scipy():
    for hits, drawn, marked in product(range(8), (0, 1, 6, 15), (0, 4, 12, 15)):
        expected = stats.hypergeom.sf(hits - 1, 15, marked, drawn)
        assert hypergeometric_tail(hits, drawn, marked, 15) == pytest.approx(expected)


@pytest.mark.parametrize("drawn", [1, 3, 7])
@pytest.mark.parametrize("tilt", [0, 1.5, 2000])
def test_the_subset_cumulant_agrees_with_enumeration(drawn, tilt):
    values = [0.3, 0.0, 1.0, 0.3, 0.55, 0.9, 0.1]
    sums = [tilt * sum(subset) for subset in combinations(values, drawn)]
    assert subset_sum_cumulant(values, drawn, tilt) == pytest.approx(special.logsumexp(sums, b=1 / len(sums)))

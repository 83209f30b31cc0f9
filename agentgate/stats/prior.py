"""An empirical-Bayes estimate of each case's true pass rate, from its baseline and the rest of the suite.

Ten passes in ten mean "nearly always passes" in a suite where every case does that, and "probably lucky" in
a suite where most cases pass eight times in ten. So one prior distribution of pass rates is fitted to the
whole baseline, and each case's own counts then give its posterior. The prior is a set of weights on a fixed
grid of rates ("g-modeling", Efron 2016), fitted by the EM algorithm (Dempster, Laird and Rubin 1977) and
shrunk towards the Jeffreys prior (Jeffreys 1946).

The regression test uses these posteriors to predict what an unchanged agent would do.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from agentgate.stats.tally import Tally

# The pass rates that a case may have. The grid is finer towards the ends, where real suites have most of
# their cases. It excludes 0 and 1, so that no outcome is ever impossible.
RATE_GRID = (
    0.002, 0.02, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.78, 0.85, 0.9, 0.95, 0.98, 0.995, 0.9999,
)  # fmt: skip
# The weight of the Jeffreys prior in the fit, as a number of cases. It keeps a suite from ruling out a pass
# rate that it has not shown, and keeps the fit to a few dozen cases from following their noise.
_PSEUDO_CASES = 8.0
# The fit changes very little after this many iterations.
_EM_ITERATIONS = 30
# Added to a probability that may underflow to zero, so that its logarithm exists.
_MIN_PROBABILITY = 1e-300


def _discretize_jeffreys_prior() -> tuple[float, ...]:
    """Return the mass of Beta(1/2, 1/2) that lies nearest to each rate of the grid."""
    midpoints = [(low + high) / 2 for low, high in pairwise(RATE_GRID)]
    cumulative = [2 / math.pi * math.asin(math.sqrt(edge)) for edge in (0.0, *midpoints, 1.0)]
    return tuple(high - low for low, high in pairwise(cumulative))


JEFFREYS_WEIGHTS = _discretize_jeffreys_prior()


class Drop(NamedTuple):
    """A way in which a pass rate gets worse."""

    retention: float = 1.0
    """The share of its passes that a case keeps. This costs reliable cases the most."""
    odds_factor: float = 1.0
    """What its odds of passing are multiplied by (a logit shift). This costs flaky cases the most."""

    def apply(self, rate: float) -> float:
        shifted = rate * self.odds_factor
        return self.retention * shifted / (shifted + 1 - rate)


NO_DROP = Drop()


@lru_cache(maxsize=256)
def _compute_log_rates(drop: Drop) -> tuple[tuple[float, float], ...]:
    """Return the log probabilities of a pass and of a failure, at each grid rate after the drop."""
    return tuple((math.log(rate), math.log1p(-rate)) for rate in map(drop.apply, RATE_GRID))


@lru_cache(maxsize=1 << 15)
def _compute_likelihoods(tally: Tally, drop: Drop) -> tuple[float, tuple[float, ...]]:
    """Return the likelihood of one sequence with these counts, at each grid rate after the drop.

    To avoid underflow, the result is the log of the largest likelihood, and each one's ratio to that.
    """
    passes, failures = tally.passes, tally.failures
    logs = [passes * log_pass + failures * log_failure for log_pass, log_failure in _compute_log_rates(drop)]
    largest = max(logs)
    return largest, tuple(math.exp(value - largest) for value in logs)


class RateDistribution:
    """A prior or posterior distribution of one case's pass rate, as weights on `RATE_GRID`."""

    def __init__(self, weights: Sequence[float]) -> None:
        total = sum(weights)
        self.weights = [weight / total for weight in weights]
        self.mean: float = sum(map(mul, self.weights, RATE_GRID))

    @cached_property
    def variance(self) -> float:
        weighted_rates = zip(self.weights, RATE_GRID, strict=True)
        return sum([weight * (rate - self.mean) ** 2 for weight, rate in weighted_rates])

    def compute_mean_after(self, drop: Drop) -> float:
        return sum([weight * drop.apply(rate) for weight, rate in zip(self.weights, RATE_GRID, strict=True)])

    def condition_on(self, tally: Tally) -> "RateDistribution":
        """Return the posterior after seeing `tally`."""
        _, likelihoods = _compute_likelihoods(tally, NO_DROP)
        weighted = zip(self.weights, likelihoods, strict=True)
        return RateDistribution([weight * likelihood + _MIN_PROBABILITY for weight, likelihood in weighted])

    def log_likelihood(self, tally: Tally, drop: Drop = NO_DROP) -> float:
        """Return the log marginal likelihood of one sequence of trials with these counts."""
        log_scale, likelihoods = _compute_likelihoods(tally, drop)
        return log_scale + math.log(sum(map(mul, self.weights, likelihoods)) + _MIN_PROBABILITY)


def fit_prior(case_counts: Mapping[Tally, int]) -> RateDistribution:
    """Fit the distribution of pass rates in a suite, given how many cases have each baseline tally."""
    if not case_counts:
        return RateDistribution(JEFFREYS_WEIGHTS)
    tallies = sorted(case_counts)
    counts = [case_counts[tally] for tally in tallies]
    # The likelihood matrix has a row for each tally and a column for each rate.
    rows = [_compute_likelihoods(tally, NO_DROP)[1] for tally in tallies]
    columns = list(zip(*rows, strict=True))
    weights: Sequence[float] = JEFFREYS_WEIGHTS
    for _ in range(_EM_ITERATIONS):
        # The E-step divides each tally's cases among the rates, in proportion to weight times likelihood.
        scales = [count / sum(map(mul, weights, row)) for count, row in zip(counts, rows, strict=True)]
        # The M-step gives each rate its expected number of cases, plus its share of the pseudo-cases.
        weights = [
            weight * sum(map(mul, scales, column)) + _PSEUDO_CASES * jeffreys
            for weight, column, jeffreys in zip(weights, columns, JEFFREYS_WEIGHTS, strict=True)
        ]
    return RateDistribution(weights)


class CommonRateHypothesis:
    """The complete-pooling alternative to the fitted prior: all cases share one pass rate.

    A few dozen cases cannot rule this out. If it is true, the cases that scored best in the baseline regress
    to the mean on every pull request, which looks like a drop. The test of a broad drop therefore averages
    over this hypothesis and the fitted prior.
    """

    def __init__(self, case_counts: Mapping[Tally, int], fitted_prior: RateDistribution) -> None:
        self._passes = sum(tally.passes * count for tally, count in case_counts.items())
        self._failures = sum(tally.failures * count for tally, count in case_counts.items())
        self._baseline_log_likelihood = _log_uniform_likelihood(self._passes, self._failures)
        fitted_log_likelihood = sum(
            [count * fitted_prior.log_likelihood(tally) for tally, count in sorted(case_counts.items())]
        )
        # The log Bayes factor of this hypothesis against the fitted prior, capped at even odds.
        self.log_odds = min(self._baseline_log_likelihood - fitted_log_likelihood, 0.0)
        # The posterior mean and standard deviation of the common rate, under a uniform prior.
        self.rate = (self._passes + 1) / (self._passes + self._failures + 2)
        self.standard_error = math.sqrt(self.rate * (1 - self.rate) / (self._passes + self._failures + 3))

    def log_likelihood_if_unchanged(self, passes: float, failures: float) -> float:
        """Return the log predictive probability of the pooled new trials, weighted by `log_odds`."""
        with_baseline = _log_uniform_likelihood(self._passes + passes, self._failures + failures)
        return self.log_odds + with_baseline - self._baseline_log_likelihood

    def log_likelihood_if_dropped(self, passes: float, failures: float, drop: Drop) -> float:
        """Return the same for an agent whose common rate has dropped."""
        rate = drop.apply(self.rate)
        return self.log_odds + passes * math.log(rate) + failures * math.log1p(-rate)


def _log_uniform_likelihood(passes: float, failures: float) -> float:
    """Return the log marginal likelihood of a sequence with these counts, under a uniform prior."""
    return math.lgamma(passes + 1) + math.lgamma(failures + 1) - math.lgamma(passes + failures + 2)

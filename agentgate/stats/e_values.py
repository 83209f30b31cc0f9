"""E-values that measure how strongly a pull request's trials show that the agent got worse.

An e-value is a non-negative statistic whose expectation is at most 1 if nothing changed. Here each is a
likelihood ratio of "got worse in this way" against "nothing changed", with the case's pass rate averaged
over its posterior (see `prior`). As trials accumulate, such a ratio is an e-process, and so is any weighted
mean of them. By Ville's inequality, the probability that it ever reaches 1 / alpha is at most alpha, however
the trials are chosen and however often it is looked at (Ville 1939; Ramdas et al. 2023). The guarantee is
exact only if the prior is right, so docs/method.md measures it by simulation.

Two kinds of alternative are tested: a *break*, in which one case loses most of its passes, and a *broad
drop*, in which many cases lose some. E-values are held as natural logarithms. `regression` combines them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from agentgate.stats.distributions import log_sum_exp
from agentgate.stats.prior import CommonRateHypothesis, Drop, RateDistribution
from agentgate.stats.tally import Tally

# The number of trials of each case in a full baseline.
FULL_BASELINE_TRIALS = 10
# A case with fewer baseline trials than this is under-sampled.
MIN_BASELINE_TRIALS = 8
# The most trials that are spent on one suspect case. Beyond this, its e-value is limited by the number of
# baseline trials, and more trials of the pull request add little.
MAX_CASE_TRIALS = 50

Alternatives = tuple[tuple[Drop, float], ...]
"""The drops that a hypothesis is a mixture of, each with its weight."""

# A broken case usually stops passing altogether, and sometimes turns flaky. The first retention is not zero,
# so that a stray pass remains possible.
BREAK_ALTERNATIVES: Alternatives = ((Drop(0.002), 0.75), (Drop(0.12), 0.15), (Drop(0.45), 0.1))
# Most broad drops are small. Large ones need little weight, because their e-values grow fast.
DROP_ALTERNATIVES: Alternatives = (
    (Drop(0.89), 0.56),
    (Drop(0.78), 0.26),
    (Drop(0.6), 0.09),
    (Drop(0.15), 0.01),
    (Drop(odds_factor=0.25), 0.08),
)
# The share of passes lost in the smallest of those drops.
_SMALLEST_DROP = 1 - DROP_ALTERNATIVES[0][0].retention


class CaseEValues(NamedTuple):
    """The log e-values of one case's new trials, with what is needed to combine them across cases."""

    observed: Tally
    null_log_likelihood: float
    """The log probability of `observed` if nothing changed."""
    log_e_break: float
    """The log e-value for a break, mixed over `BREAK_ALTERNATIVES`."""
    log_e_drops: tuple[float, ...]
    """A log e-value for each of `DROP_ALTERNATIVES`."""
    assumed_variance: float
    """The variance that the case adds to a test of a small drop, according to its posterior."""
    sampling_variance: float
    """The same, with the uncertainty of the pass rate raised to at least the baseline's sampling error."""


WeightedEValues = Sequence[tuple[CaseEValues, float]]
"""E-values, each with the number (or expected number) of cases that have them."""


class CasePredictor:
    """Computes e-values for the cases that share one baseline tally, and therefore one posterior."""

    def __init__(self, baseline: Tally, prior: RateDistribution) -> None:
        self.baseline = baseline
        self.posterior = prior.condition_on(baseline)
        self._cache: dict[Tally, CaseEValues] = {}

    def compute_e_values(self, observed: Tally) -> CaseEValues:
        if observed not in self._cache:
            log_likelihood = self.posterior.log_likelihood
            null = log_likelihood(observed)
            drops = tuple([log_likelihood(observed, drop) - null for drop, _ in DROP_ALTERNATIVES])
            assumed, sampling = self._compute_variances(observed.trials)
            self._cache[observed] = CaseEValues(
                observed, null, self._compute_log_e_break(observed), drops, assumed, sampling
            )
        return self._cache[observed]

    def compute_log_e_value(self, observed: Tally, alternatives: Alternatives) -> float:
        log_likelihood = self.posterior.log_likelihood
        terms = [log_likelihood(observed, drop) + math.log(weight) for drop, weight in alternatives]
        return log_sum_exp(terms) - log_likelihood(observed)

    def count_failures_to_reach(self, log_threshold: float, observed: Tally) -> int | None:
        """Return how many more failures in a row would bring the e-value for a break to the threshold.

        Returns None if that would take more than `MAX_CASE_TRIALS` trials in all.
        """
        low, high = 0, MAX_CASE_TRIALS - observed.trials
        if high < 0 or self._compute_log_e_break(Tally(observed.passes, MAX_CASE_TRIALS)) < log_threshold:
            return None
        while low < high:
            middle = (low + high) // 2
            if self._compute_log_e_break(Tally(observed.passes, observed.trials + middle)) >= log_threshold:
                high = middle
            else:
                low = middle + 1
        return low

    def _compute_variances(self, trials: int) -> tuple[float, float]:
        """Return `assumed_variance` and `sampling_variance` for a case with this many new trials."""
        mean = self.posterior.mean
        rate_variance = self.posterior.variance
        trial_variance = mean * (1 - mean) - rate_variance
        assumed = trial_variance / trials + rate_variance
        sampling = trial_variance / trials + max(rate_variance, trial_variance / self.baseline.trials)
        # The log likelihood ratio of a small drop is roughly linear in the observed rate. This is the
        # square of its slope, up to a factor that all cases share.
        weight = (mean / (assumed + _SMALLEST_DROP * mean / trials)) ** 2
        return weight * assumed, weight * sampling

    def _compute_log_e_break(self, observed: Tally) -> float:
        return self.compute_log_e_value(observed, BREAK_ALTERNATIVES)


def compute_tempering(cases: WeightedEValues) -> float:
    """Return the power, at most 1, to which the likelihood ratio of a broad drop is raised.

    The prior is fitted to the baseline, so a baseline that was lucky overall raises every case's posterior
    at once. Multiplying the cases' ratios ignores that shared error, most of all when the cases are alike.
    This correction is a heuristic, checked by simulation.
    """
    sampling = sum([e_values.sampling_variance * count for e_values, count in cases])
    if not sampling:
        return 1.0
    return sum([e_values.assumed_variance * count for e_values, count in cases]) / sampling


def compute_drop_terms(cases: WeightedEValues, common_rate: CommonRateHypothesis) -> list[float]:
    """Return the log of weight times e-value for each of `DROP_ALTERNATIVES`, over all these cases.

    The e-value for a broad drop of any size is the sum of these terms.
    """
    tempering = compute_tempering(cases)
    passes = sum([e_values.observed.passes * count for e_values, count in cases])
    failures = sum([e_values.observed.failures * count for e_values, count in cases])
    fitted_null = sum([e_values.null_log_likelihood * count for e_values, count in cases])
    null = log_sum_exp([fitted_null, common_rate.log_likelihood_if_unchanged(passes, failures)])
    terms = []
    for index, (drop, weight) in enumerate(DROP_ALTERNATIVES):
        fitted_drop = fitted_null + sum([e_values.log_e_drops[index] * count for e_values, count in cases])
        dropped = log_sum_exp([fitted_drop, common_rate.log_likelihood_if_dropped(passes, failures, drop)])
        terms.append(tempering * (dropped - null) + math.log(weight))
    return terms

"""A power analysis of the regression test, so that a pass can say what it could have missed.

From the baseline alone, it works out the minimum detectable effect (the smallest broad drop that is caught
with 90% power) and the number of cases whose breakage would be caught. Each size of drop is tried in two
shapes: one that costs reliable cases the most and one that costs flaky cases the most. Both must be caught.
"""

import math
from bisect import bisect_left
from functools import lru_cache
from statistics import NormalDist

from agentgate.record import record
from agentgate.stats.case_classes import ALL_SUITES
from agentgate.stats.distributions import log_sum_exp
from agentgate.stats.e_values import (
    DROP_ALTERNATIVES,
    CaseEValues,
    CasePredictor,
    compute_drop_terms,
    compute_tempering,
)
from agentgate.stats.prior import Drop, RateDistribution
from agentgate.stats.regression import LOG_E_TO_SUSPECT_DROP, RegressionTest
from agentgate.stats.rerun_schedule import RerunStage
from agentgate.stats.single_case import CaseState
from agentgate.stats.suspicions import SMALLEST_PANEL_DROP
from agentgate.stats.tally import Tally

# The drops that may be reported, in percent. They are round enough to use in a sentence.
_REPORTABLE_DROPS = (4, 5, 6, 8, 10, 12, 15, 18, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90)
# One minus the promised power. The estimate of misses errs on the high side, which is the safety margin.
_MAX_MISS_PROBABILITY = 0.1
# The part of it that is left for the comparison with the base commit.
_PAIRED_MISS_PROBABILITY = 0.03
# A missed drop is nearly always given up within this many stages, or is still unproved at the last stage.
# Only those stages are evaluated.
_EARLY_STAGES = 2
# If the odds that all cases share one pass rate are above this, the drop must be caught in that event too.
_LOG_PLAUSIBLE_ODDS = math.log(0.02)
# A case is protected if it is caught even when it still passes one trial in this many.
_TRIALS_PER_STRAY_PASS = 8
# The range and the steps of the search for the logit shift that loses a given share of the passes. A larger
# shift breaks single cases outright, which is easier to catch, so the rest of such a drop is proportional.
_MAX_LOGIT_SHIFT = 2.0
_BISECTION_STEPS = 7


@record
class Sensitivity:
    """What the regression test can detect against one baseline. The field names are keys in `--json`."""

    drop: float | None
    """The smallest share of all passes whose loss, spread over the cases, is caught nine times in ten."""
    protected: int
    """The number of cases whose breakage is caught."""
    unprotected: int
    """The number of cases that pass sometimes, but too rarely for that."""
    pass_rate: float
    """The baseline's mean pass rate, of which `drop` is a share."""


# Every round of a run asks again.
@lru_cache(maxsize=1)
def estimate_sensitivity(test: RegressionTest, *, has_base: bool) -> Sensitivity:
    """`has_base` says that what is only suspected would be confirmed on the base commit."""
    protected = sum(
        test.case_counts[tally] for tally in test.predictors if is_protected(test, tally, has_base)
    )
    pass_rate = sum(tally.rate * count for tally, count in test.case_counts.items() if tally.trials)
    drop = _find_smallest_drop(test, has_base)
    return Sensitivity(drop, protected, test.tested_cases - protected, pass_rate / len(test.baseline))


def is_protected(test: RegressionTest, baseline: Tally, has_base: bool) -> bool:
    """Return whether a case with this baseline is caught if it never passes again, or only rarely."""
    caught = {CaseState.BROKEN}
    if has_base:
        caught |= {CaseState.DOUBTFUL, CaseState.UNDER_SAMPLED}
    for has_stray_passes in (False, True):
        observed = Tally(0, 1)
        while (assessment := test.assess_case(baseline, observed)).wanted:
            trials = observed.trials + assessment.wanted
            # The first stray pass comes halfway to the second.
            observed = Tally(has_stray_passes * round(trials / _TRIALS_PER_STRAY_PASS), trials)
        if assessment.state not in caught:
            return False
    return True


def catches_drop(test: RegressionTest, share: float, *, has_base: bool) -> bool:
    """Return whether the loss of this share of all passes is caught nine times in ten, in either shape."""
    if not test.tested_cases or (has_base and share < SMALLEST_PANEL_DROP):
        return False
    allowed = _MAX_MISS_PROBABILITY - has_base * _PAIRED_MISS_PROBABILITY
    proportional = Drop(1 - share)
    if _estimate_miss(test, proportional, None, has_base) > allowed:
        return False
    if test.common_rate.log_odds > _LOG_PLAUSIBLE_ODDS:
        # The common rate is taken on the high side, where it hides a drop best.
        common_rate = test.common_rate.rate + test.common_rate.standard_error / 2
        if _estimate_miss(test, proportional, common_rate, has_base) > allowed:
            return False
    return _estimate_miss(test, _find_logit_shift(test.prior, share), None, has_base) <= allowed


def _find_logit_shift(prior: RateDistribution, share: float) -> Drop:
    """Find by bisection the logit shift that loses this share of all passes."""
    low, high = 0.0, _MAX_LOGIT_SHIFT
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if prior.compute_mean_after(Drop(odds_factor=math.exp(-middle))) > (1 - share) * prior.mean:
            low = middle
        else:
            high = middle
    shift = Drop(odds_factor=math.exp(-low))
    return shift._replace(retention=(1 - share) * prior.mean / prior.compute_mean_after(shift))


def _find_smallest_drop(test: RegressionTest, has_base: bool) -> float | None:
    """Find by bisection the smallest reportable drop that is caught often enough."""
    position = bisect_left(
        _REPORTABLE_DROPS, True, key=lambda percent: catches_drop(test, percent / 100, has_base=has_base)
    )
    if position == len(_REPORTABLE_DROPS):
        return None
    return _REPORTABLE_DROPS[position] / 100


def _estimate_miss(test: RegressionTest, drop: Drop, true_rate: float | None, has_base: bool) -> float:
    """Estimate the probability that a drop shows no failure, or falls under the boundary at some stage.

    Before the drop, every case passes at `true_rate`. If that is None, each follows its own posterior.
    """
    *earlier_stages, last_stage = test.schedules[ALL_SUITES].stages
    no_failure = math.prod(
        predictor.posterior.compute_mean_after(drop) ** (test.case_counts[tally] * test.plan.first_sweeps)
        for tally, predictor in test.predictors.items()
        if last_stage.trials[tally] > 1
    )
    stages = [*earlier_stages[:_EARLY_STAGES], last_stage]
    if has_base:
        suspected = LOG_E_TO_SUSPECT_DROP + math.log(test.overall_drop_weight)
        stages = [RerunStage(stage.trials, min(stage.log_boundary, suspected)) for stage in stages]
    first, *later = [_estimate_stop(test, stage, drop, true_rate) for stage in stages]
    return max(no_failure, first) + sum(later)


def _estimate_stop(test: RegressionTest, stage: RerunStage, drop: Drop, true_rate: float | None) -> float:
    """Estimate the probability that the log e-value is under a stage's boundary, by a normal approximation.

    The e-value is a sum over sizes of drop. It is under the boundary only if each term is, and the sum
    varies about as much as its largest term.
    """
    expected: list[tuple[CaseEValues, float]] = []
    variances = [0.0] * len(DROP_ALTERNATIVES)
    for tally, predictor in test.predictors.items():
        cases = test.case_counts[tally]
        outcomes = _list_outcomes(predictor, stage.trials[tally], drop, true_rate)
        expected += [(e_values, probability * cases) for e_values, probability in outcomes]
        for index in range(len(DROP_ALTERNATIVES)):
            mean = sum(probability * e_values.log_e_drops[index] for e_values, probability in outcomes)
            variance = sum(
                probability * (e_values.log_e_drops[index] - mean) ** 2 for e_values, probability in outcomes
            )
            variances[index] += cases * variance
    tempering = compute_tempering(expected)
    boundary = stage.log_boundary - math.log(test.overall_drop_weight)
    means = compute_drop_terms(expected, test.common_rate)
    _, variance = max(zip(means, variances, strict=True))
    summed = NormalDist(log_sum_exp(means), tempering * math.sqrt(variance)).cdf(boundary)
    terms = zip(means, variances, strict=True)
    return min(
        summed, *(NormalDist(mean, tempering * math.sqrt(variance)).cdf(boundary) for mean, variance in terms)
    )


def _list_outcomes(
    predictor: CasePredictor, trials: int, drop: Drop, true_rate: float | None
) -> list[tuple[CaseEValues, float]]:
    """Return the e-values and the probability of each possible number of passes in `trials` trials."""
    outcomes = []
    for passes in range(trials + 1):
        tally = Tally(passes, trials)
        if true_rate is None:
            one_sequence = math.exp(predictor.posterior.log_likelihood(tally, drop))
        else:
            rate = drop.apply(true_rate)
            one_sequence = rate**passes * (1 - rate) ** tally.failures
        outcomes.append((predictor.compute_e_values(tally), math.comb(trials, passes) * one_sequence))
    return outcomes

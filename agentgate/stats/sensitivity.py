"""A power analysis of the regression test, so that a pass can say what it could have missed.

From the baseline alone, it works out the minimum detectable effect (the smallest broad drop that is caught
with 90% power) and the number of cases whose total breakage would be caught.
"""

import math
from statistics import NormalDist

from agentgate.record import record
from agentgate.stats.e_values import (
    DROP_ALTERNATIVES,
    CaseEValues,
    CasePredictor,
    compute_drop_terms,
    compute_tempering,
)
from agentgate.stats.regression import ALL_SUITES, RegressionTest
from agentgate.stats.rerun_schedule import RerunStage
from agentgate.stats.single_case import CaseState
from agentgate.stats.tally import Tally

# The drops that may be reported, in percent. They are round enough to use in a sentence.
_REPORTABLE_DROPS = (6, 8, 10, 12, 15, 18, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90)
# One minus the promised power. The estimate of misses errs on the high side, which is the safety margin.
_MAX_MISS_PROBABILITY = 0.1
# A missed drop is nearly always given up within this many stages, or is still unproved at the last stage.
# Only those stages are evaluated.
_EARLY_STAGES = 2
# If the odds that all cases share one pass rate are above this, the drop must be caught in that event too.
_LOG_PLAUSIBLE_ODDS = math.log(0.02)


@record
class Sensitivity:
    """What the regression test can detect against one baseline. The field names are keys in `--json`."""

    drop: float | None
    """The smallest relative drop of every case that is caught about nine times in ten, if there is one."""
    protected: int
    """The number of cases whose total breakage is caught."""
    unprotected: int
    """The number of cases that pass sometimes, but too rarely for that."""


def estimate_sensitivity(test: RegressionTest) -> Sensitivity:
    protected = sum(test.case_counts[tally] for tally in test.predictors if _catches_total_break(test, tally))
    return Sensitivity(_find_smallest_drop(test), protected, test.tested_cases - protected)


def _catches_total_break(test: RegressionTest, baseline: Tally) -> bool:
    """Return whether a case with this baseline ends up as broken if every new trial fails."""
    trials = 1
    while (assessment := test.assess_case(baseline, Tally(0, trials))).wanted:
        trials += assessment.wanted
    return assessment.state is CaseState.BROKEN


def _find_smallest_drop(test: RegressionTest) -> float | None:
    """Find by bisection the smallest reportable drop that is caught often enough."""
    if not test.tested_cases:
        return None
    true_rates: list[float | None] = [None]
    if test.common_rate.log_odds > _LOG_PLAUSIBLE_ODDS:
        # The common rate is taken on the high side, where it hides a drop best.
        true_rates.append(test.common_rate.rate + test.common_rate.standard_error / 2)
    low, high = 0, len(_REPORTABLE_DROPS)
    while low < high:
        middle = (low + high) // 2
        retention = 1 - _REPORTABLE_DROPS[middle] / 100
        if all(_estimate_miss(test, retention, rate) <= _MAX_MISS_PROBABILITY for rate in true_rates):
            high = middle
        else:
            low = middle + 1
    if high == len(_REPORTABLE_DROPS):
        return None
    return _REPORTABLE_DROPS[high] / 100


def _estimate_miss(test: RegressionTest, retention: float, true_rate: float | None) -> float:
    """Estimate the probability that a drop shows no failure, or falls under the boundary at some stage.

    Before the drop, every case passes at `true_rate`. If that is None, each follows its own posterior.
    """
    *earlier_stages, last_stage = test.schedules[ALL_SUITES].stages
    no_failure = math.prod(
        (retention * predictor.posterior.mean) ** test.case_counts[tally]
        for tally, predictor in test.predictors.items()
        if last_stage.trials[tally] > 1
    )
    stages = [*earlier_stages[:_EARLY_STAGES], last_stage]
    first, *later = [_estimate_stop(test, stage, retention, true_rate) for stage in stages]
    return max(no_failure, first) + sum(later)


def _estimate_stop(
    test: RegressionTest, stage: RerunStage, retention: float, true_rate: float | None
) -> float:
    """Estimate the probability that the log e-value is under a stage's boundary, by a normal approximation.

    The e-value is a sum over sizes of drop. Only its best term is counted, so this errs on the high side.
    """
    expected: list[tuple[CaseEValues, float]] = []
    variances = [0.0] * len(DROP_ALTERNATIVES)
    for tally, predictor in test.predictors.items():
        cases = test.case_counts[tally]
        outcomes = _list_outcomes(predictor, stage.trials[tally], retention, true_rate)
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
    return min(
        NormalDist(mean, tempering * math.sqrt(variance)).cdf(boundary)
        for mean, variance in zip(means, variances, strict=True)
    )


def _list_outcomes(
    predictor: CasePredictor, trials: int, retention: float, true_rate: float | None
) -> list[tuple[CaseEValues, float]]:
    """Return the e-values and the probability of each possible number of passes in `trials` trials."""
    outcomes = []
    for passes in range(trials + 1):
        tally = Tally(passes, trials)
        if true_rate is None:
            one_sequence = math.exp(predictor.posterior.log_likelihood(tally, retention))
        else:
            rate = retention * true_rate
            one_sequence = rate**passes * (1 - rate) ** tally.failures
        outcomes.append((predictor.compute_e_values(tally), math.comb(trials, passes) * one_sequence))
    return outcomes

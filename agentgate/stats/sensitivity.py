"""What a pass could have missed, worked out from the baseline alone."""

import math
from statistics import NormalDist

from agentgate.record import record
from agentgate.stats.e_values import DROPS, Evidence, Expectation, drop_terms, trust_in
from agentgate.stats.regression import RegressionTest
from agentgate.stats.rerun_schedule import Stage
from agentgate.stats.single_case import CaseState
from agentgate.stats.tally import Tally

# The drops that may be stated, in percent: round enough for a sentence.
STATED_DROPS = (6, 8, 10, 12, 15, 18, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90)
# The promise is nine in ten. The estimate of misses errs on the high side, which is the margin.
MOST_MISSED = 0.1
# A drop that is dismissed is nearly always dismissed this early, or is still behind at the last stage.
EARLY_STAGES = 2
# With odds above these that all cases share one rate, the stated drop must be caught in that event too.
PLAUSIBLE = math.log(0.02)


@record
class Sensitivity:
    drop: float | None  # the smallest relative drop of every case that is caught about 9 times in 10
    protected: int  # cases whose total breakage is caught
    unprotected: int  # cases that pass sometimes, but too rarely for that


def sensitivity(test: RegressionTest) -> Sensitivity:
    protected = sum(test.counts[tally] for tally in test.expected if _death_blocks(test, tally))
    return Sensitivity(_smallest_drop(test), protected, test.tested - protected)


def _death_blocks(test: RegressionTest, baseline: Tally) -> bool:
    trials = 1
    while (standing := test.standing(baseline, Tally(0, trials))).wanted:
        trials += standing.wanted
    return standing.status is CaseState.BROKEN


def _smallest_drop(test: RegressionTest) -> float | None:
    # A common rate is taken on the high side, where it hides a drop best.
    commons = [None, test.rival.rate + test.rival.error / 2] if test.rival.log_odds > PLAUSIBLE else [None]
    low, high = 0, len(STATED_DROPS)
    while test.tested and low < high:
        middle = (low + high) // 2
        kept = 1 - STATED_DROPS[middle] / 100
        if all(_missed(test, kept, common) <= MOST_MISSED for common in commons):
            high = middle
        else:
            low = middle + 1
    return STATED_DROPS[high] / 100 if high < len(STATED_DROPS) else None


def _missed(test: RegressionTest, kept: float, common: float | None) -> float:
    """The chance that a drop shows no failure, or that its evidence falls behind at some stage.

    Cases have the rate `common`, or else the rates that the test believes.
    """
    stages = test.sweeps[None].stages
    unseen = math.prod(
        (kept * case.belief.mean) ** test.counts[tally]
        for tally, case in test.expected.items()
        if stages[-1].trials[tally] > 1
    )
    behind = [_behind(test, stage, kept, common) for stage in (*stages[:-1][:EARLY_STAGES], stages[-1])]
    return max(unseen, behind[0]) + sum(behind[1:])


def _behind(test: RegressionTest, stage: Stage, kept: float, common: float | None) -> float:
    """The chance that the evidence of a drop is under the pace at one stage, taking it to be normal.

    The evidence is a sum over sizes of drop and at least its largest term, so this errs on the high side.
    """
    expected: list[tuple[Evidence, float]] = []
    variances = [0.0] * len(DROPS)
    for tally, case in test.expected.items():
        outcomes = _outcomes(case, stage.trials[tally], kept, common)
        expected += [(evidence, chance * test.counts[tally]) for evidence, chance in outcomes]
        for size in range(len(DROPS)):
            mean = sum(chance * evidence.drops[size] for evidence, chance in outcomes)
            spread = sum(chance * (evidence.drops[size] - mean) ** 2 for evidence, chance in outcomes)
            variances[size] += test.counts[tally] * spread
    trust, pace = trust_in(expected), stage.pace - math.log(test.overall_share)
    terms = zip(drop_terms(expected, test.rival), variances, strict=True)
    return min(NormalDist(mean, trust * math.sqrt(variance)).cdf(pace) for mean, variance in terms)


def _outcomes(
    case: Expectation, trials: int, kept: float, common: float | None
) -> list[tuple[Evidence, float]]:
    """Each possible count of passes, as the evidence it would give and its chance."""

    def chance(seen: Tally) -> float:
        if common is None:
            return math.exp(case.belief.log_chance(seen, kept))
        return (kept * common) ** seen.passes * (1 - kept * common) ** seen.failures

    tallies = [Tally(passes, trials) for passes in range(trials + 1)]
    return [(case.evidence(seen), math.comb(trials, seen.passes) * chance(seen)) for seen in tallies]

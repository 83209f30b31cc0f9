"""What a pass could have missed, worked out from the baseline alone."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from agentgate.stats.evidence import CASE_LIMIT, DROPS, Expectation
from agentgate.stats.regression import RegressionTest
from agentgate.stats.suspects import Status
from agentgate.stats.sweeps import Stage
from agentgate.stats.tally import Tally

# The drops that may be stated, in percent: round enough for a sentence.
STATED_DROPS = (6, 8, 10, 12, 15, 18, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90)
# The promise is nine in ten. The margin covers the normal approximation and the fitted prior.
MOST_MISSED = 0.1
# A drop that is dismissed is nearly always dismissed this early, or is still behind at the last stage.
EARLY_STAGES = 2


@dataclass(frozen=True)
class Sensitivity:
    drop: float | None  # the smallest relative drop of every case that is caught about 9 times in 10
    protected: int  # cases whose total breakage is caught
    unprotected: int  # cases that pass sometimes, but too rarely for that


def sensitivity(test: RegressionTest) -> Sensitivity:
    dead = Tally(0, CASE_LIMIT)
    protected = sum(test.counts[t] for t in test.expected if test.standing(t, dead).status is Status.BROKEN)
    return Sensitivity(_smallest_drop(test), protected, test.tested - protected)


def _smallest_drop(test: RegressionTest) -> float | None:
    low, high = 0, len(STATED_DROPS)
    while test.tested and low < high:
        middle = (low + high) // 2
        if _missed(test, 1 - STATED_DROPS[middle] / 100) <= MOST_MISSED:
            high = middle
        else:
            low = middle + 1
    return STATED_DROPS[high] / 100 if high < len(STATED_DROPS) else None


def _missed(test: RegressionTest, kept: float) -> float:
    """The chance that a drop shows no failure, or that its evidence falls behind at some stage."""
    stages = test.sweeps[None].stages
    unseen = math.prod(
        (kept * case.belief.mean) ** test.counts[tally]
        for tally, case in test.expected.items()
        if stages[-1].trials[tally] > 1
    )
    behind = [_behind(test, kept, stage) for stage in (*stages[:-1][:EARLY_STAGES], stages[-1])]
    return max(unseen, behind[0]) + sum(behind[1:])


def _behind(test: RegressionTest, kept: float, stage: Stage) -> float:
    """The chance that the evidence of a drop is under the pace at one stage.

    The evidence is a sum over sizes of drop and at least its largest term, so this errs on the high side.
    """
    means = [math.log(weight * test.overall_share) for _, weight in DROPS]
    variances = [0.0] * len(DROPS)
    for tally, case in test.expected.items():
        outcomes = _outcomes(case, kept, stage.trials[tally])
        for size in range(len(DROPS)):
            mean = sum(chance * drops[size] for chance, drops in outcomes)
            spread = sum(chance * (drops[size] - mean) ** 2 for chance, drops in outcomes)
            means[size] += test.counts[tally] * mean
            variances[size] += test.counts[tally] * spread
    return min(NormalDist(m, math.sqrt(v)).cdf(stage.pace) for m, v in zip(means, variances, strict=True))


def _outcomes(case: Expectation, kept: float, trials: int) -> list[tuple[float, tuple[float, ...]]]:
    """Each possible count of passes, as its chance and the evidence it would give."""
    tallies = [Tally(passes, trials) for passes in range(trials + 1)]
    return [
        (math.comb(trials, t.passes) * math.exp(case.belief.log_chance(t, kept)), case.evidence(t).drops)
        for t in tallies
    ]

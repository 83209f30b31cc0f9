"""Whether one case broke, and how many more trials it would take to tell."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from agentgate.stats.e_values import CASE_LIMIT, DEPTH, Expectation
from agentgate.stats.tally import Tally

# A case that has not passed on the PR is followed if it passed more often than this on the baseline,
# even where the baseline cannot confirm a break: it is then reported, rather than dropped in silence.
USUALLY = 0.5
# Running a case until it passes costs more the rarer its passes are. Cases from this rate up to USUALLY
# cost over a call each, so they are followed only where they are few: this many, or this share.
SOMETIMES = 0.4
FEW_CASES = 3
FEW_CASES_SHARE = 0.08
# Failures with no pass that make a flip worth reporting when it cannot be confirmed.
REPORTABLE_FLIP = 12
# A case that has passed on the PR is followed while its evidence is within this factor of blocking.
PURSUIT = math.log(5000)
# At the trial limit, evidence within this factor of blocking is worth a mention.
DOUBT = math.log(100)
# Evidence within this factor of blocking nearly always gets there, so the rest is asked for at once.
NEARLY = math.log(300)

# On a steady baseline any failure is news, and a case is scored as "fails half the time" against "fails
# once in twenty": a failure multiplies the odds by ten, and this many passes undo one failure.
PASSES_PER_FAILURE = 3.6
STEADY_FLIP = 5
# Nine passes after a lone failure clear it; a case that now fails half the time does that once in 200.
STEADY_CLEAR = -1.5


class CaseState(Enum):
    CLEAR = auto()
    OPEN = auto()
    BROKEN = auto()
    THIN = auto()
    DOUBTFUL = auto()


class CaseAssessment(NamedTuple):
    status: CaseState
    wanted: int = 0


CLEAR = CaseAssessment(CaseState.CLEAR)


def worth_following(cases: Mapping[Tally, int]) -> set[Tally]:
    """The baseline tallies whose cases are run again when they fail, from how many cases have each."""
    usual = {tally for tally in cases if tally.passes > USUALLY * tally.trials}
    marginal = {tally for tally in cases.keys() - usual if tally.passes and tally.rate >= SOMETIMES}
    affordable = max(FEW_CASES, FEW_CASES_SHARE * sum(cases.values()))
    return usual | marginal if sum(cases[tally] for tally in marginal) <= affordable else usual


def standing(case: Expectation, seen: Tally, *, bar: float, steady: bool, follow: bool) -> CaseAssessment:
    """Where a case stands, given the evidence `bar` at which it blocks on its own."""
    if not seen.failures:
        return CLEAR
    if steady and not case.baseline.failures:
        return _steady_standing(case, seen, bar)
    evidence = case.evidence(seen).broke
    if evidence >= bar:
        return CaseAssessment(CaseState.BROKEN)
    if not follow:
        return CLEAR
    if not seen.passes:
        return _flip_standing(case, seen, bar)
    if evidence < max(bar - PURSUIT, 0.0):
        return CLEAR
    needed = case.failures_to_reach(bar, seen)
    if needed is None:
        return CaseAssessment(CaseState.DOUBTFUL) if evidence >= bar - DOUBT else CLEAR
    return CaseAssessment(
        CaseState.OPEN, min(max(needed, seen.trials // 2), seen.trials, CASE_LIMIT - seen.trials)
    )


def _flip_standing(case: Expectation, seen: Tally, bar: float) -> CaseAssessment:
    needed = case.failures_to_reach(bar, seen)
    if needed is None:
        if case.baseline.rate <= USUALLY:
            return CLEAR
        needed = REPORTABLE_FLIP - seen.trials
        if needed <= 0:
            return CaseAssessment(CaseState.THIN if case.baseline.trials < DEPTH else CaseState.DOUBTFUL)
    elif case.evidence(seen).broke >= bar - NEARLY:
        return CaseAssessment(CaseState.OPEN, min(needed, 3 * seen.trials))
    # One pass clears a flaky case, so doubling wastes few trials and keeps the rounds few.
    return CaseAssessment(CaseState.OPEN, min(needed, seen.trials))


def _steady_standing(case: Expectation, seen: Tally, bar: float) -> CaseAssessment:
    score = seen.failures - seen.passes / PASSES_PER_FAILURE
    if score >= STEADY_FLIP:
        # A case that was always a coin flip passes three trials in three one time in eight, so a shallow
        # baseline cannot show that failing now and then is new.
        new = not seen.passes or case.baseline.trials >= DEPTH or case.evidence(seen).broke >= bar
        return CaseAssessment(CaseState.BROKEN if new else CaseState.THIN)
    if score <= STEADY_CLEAR:
        return CLEAR
    if seen.trials >= CASE_LIMIT:
        return CaseAssessment(CaseState.DOUBTFUL) if score > 0 else CLEAR
    return CaseAssessment(CaseState.OPEN, min(math.ceil(STEADY_FLIP - score), CASE_LIMIT - seen.trials))

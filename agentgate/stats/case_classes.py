"""The cases of a regression test, in classes that have the same counts, and the choice of those to blame.

A large run has only a few dozen classes, so the test's work does not grow with its number of cases. The cases
to blame are chosen by the e-BH procedure (Wang and Ramdas 2022).
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from agentgate.record import record
from agentgate.stats.e_values import CaseEValues, CasePredictor
from agentgate.stats.single_case import CaseAssessment, CaseState
from agentgate.stats.tally import Tally

# The e-BH level: the expected share of named cases that did not really break, once the change is blocked.
_FALSE_DISCOVERY_RATE = 0.01
# One or two failures are never enough for e-BH to name a case, however reliable it was.
MIN_FAILURES_TO_NAME = 3

DropScope = int | None
"""Where a broad drop is looked for: the number of one suite, or `ALL_SUITES`."""
ALL_SUITES: DropScope = None


@record
class CaseClass:
    """Cases with the same suite, baseline tally and observed tally, which are all evaluated at once."""

    indices: list[int]
    suite: int
    predictor: CasePredictor
    observed: Tally
    e_values: CaseEValues
    assessment: CaseAssessment

    @property
    def is_broken(self) -> bool:
        return self.assessment.state is CaseState.BROKEN


def _list_cases(classes: Iterable[CaseClass]) -> list[int]:
    return [index for cases in classes for index in cases.indices]


def list_cases_in_state(classes: Iterable[CaseClass], state: CaseState) -> list[int]:
    return _list_cases(cases for cases in classes if cases.assessment.state is state)


def group_by_scope(classes: list[CaseClass]) -> defaultdict[DropScope, list[CaseClass]]:
    by_scope: defaultdict[DropScope, list[CaseClass]] = defaultdict(list, {ALL_SUITES: classes})
    for cases in classes:
        by_scope[cases.suite].append(cases)
    return by_scope


def select_regressed(classes: list[CaseClass], tested_cases: int) -> list[int]:
    """Return the broken cases and those that the e-BH procedure selects, largest fall first."""
    candidates = [
        cases for cases in classes if cases.observed.failures >= MIN_FAILURES_TO_NAME or cases.is_broken
    ]
    candidates.sort(key=lambda cases: -cases.e_values.log_e_break)
    # e-BH selects the k largest of n e-values, for the largest k whose e-value is at least n / (FDR * k).
    rank = 0
    cutoff = math.inf
    for cases in candidates:
        rank += len(cases.indices)
        if cases.e_values.log_e_break >= math.log(tested_cases / (_FALSE_DISCOVERY_RATE * rank)):
            cutoff = cases.e_values.log_e_break
    selected = [cases for cases in candidates if cases.e_values.log_e_break >= cutoff or cases.is_broken]
    selected.sort(key=lambda cases: cases.observed.rate - cases.predictor.baseline.rate)
    return _list_cases(selected)


def select_likeliest_breaks(classes: list[CaseClass], log_break_odds: float) -> list[int]:
    """Choose among cases that block only together: those probably broken, or else the likeliest."""
    cutoff = min(-log_break_odds, max(cases.e_values.log_e_break for cases in classes))
    selected = [cases for cases in classes if cases.e_values.log_e_break >= cutoff]
    selected.sort(key=lambda cases: -cases.e_values.log_e_break)
    return _list_cases(selected)

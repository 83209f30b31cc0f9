"""The sequential test of one case: whether it broke, and how many more trials it would take to tell.

A case is broken when its e-value for a break (see `e_values`) reaches the threshold that `regression`
sets. The other rules here only decide whether more trials are worth their cost. Against a deterministic
baseline, a sequential probability ratio test (SPRT; Wald 1945) is used instead of the e-value.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from agentgate.stats.e_values import FULL_BASELINE_TRIALS, MAX_CASE_TRIALS, CasePredictor
from agentgate.stats.tally import Tally

# A case that has only failed on the pull request is rerun if its baseline pass rate is above this. That
# holds even where the baseline cannot confirm a break, so that the case is reported and not silently ignored.
_USUAL_PASS_RATE = 0.5
# Rerunning a case until it passes costs more the rarer its passes are. Cases between this rate and
# `_USUAL_PASS_RATE` cost over one extra call each, so they are rerun only where there are few of them: at
# most this many, or this share of the suite.
_MARGINAL_PASS_RATE = 0.4
_MAX_MARGINAL_CASES = 3
_MAX_MARGINAL_SHARE = 0.08
# After this many failures and no pass, a case is reported even though its break cannot be confirmed.
_FAILURES_TO_REPORT = 12

# The next three are distances below the blocking threshold, as logs of a factor in the e-value.
# A case that has passed at least once on the pull request is rerun while it is this close.
_LOG_RERUN_MARGIN = math.log(5000)
# A case that cannot reach the threshold within the trial limit is reported as doubtful if it is this close.
_LOG_DOUBTFUL_MARGIN = math.log(100)
# A case this close nearly always reaches the threshold, so the remaining trials are asked for at once.
_LOG_NEAR_MARGIN = math.log(300)

# The SPRT compares "fails half the time" with "fails once in twenty". A failure multiplies the likelihood
# ratio by ten, and this many passes undo one failure. Its score is the ratio's logarithm to base ten.
_SPRT_PASSES_PER_FAILURE = 3.6
# The upper boundary, which five failures with no pass reach.
_SPRT_BROKEN_SCORE = 5
# The lower boundary, which nine passes after a single failure reach. A case that now fails half the time
# gets there about once in 200.
_SPRT_CLEAR_SCORE = -1.5


class CaseState(Enum):
    """What the trials so far show about one case."""

    CLEAR = auto()
    """There is no reason to run it again."""
    UNDECIDED = auto()
    """More trials could show that it broke."""
    BROKEN = auto()
    UNDER_SAMPLED = auto()
    """It clearly fails now, but the baseline has too few trials to show that this is new."""
    DOUBTFUL = auto()
    """It is suspicious, but more trials cannot confirm a break."""


class CaseAssessment(NamedTuple):
    """The state of one case, and the number of extra trials wanted while it is undecided."""

    state: CaseState
    wanted: int = 0


_CLEAR = CaseAssessment(CaseState.CLEAR)
_BROKEN = CaseAssessment(CaseState.BROKEN)
_UNDER_SAMPLED = CaseAssessment(CaseState.UNDER_SAMPLED)
_DOUBTFUL = CaseAssessment(CaseState.DOUBTFUL)


def select_rerun_tallies(case_counts: Mapping[Tally, int]) -> set[Tally]:
    """Return the baseline tallies whose cases are rerun after a failure, given how many cases have each."""
    usual = {tally for tally in case_counts if tally.passes > _USUAL_PASS_RATE * tally.trials}
    marginal = {
        tally for tally in case_counts.keys() - usual if tally.passes and tally.rate >= _MARGINAL_PASS_RATE
    }
    affordable = max(_MAX_MARGINAL_CASES, _MAX_MARGINAL_SHARE * sum(case_counts.values()))
    if sum(case_counts[tally] for tally in marginal) <= affordable:
        return usual | marginal
    return usual


def assess_single_case(
    predictor: CasePredictor, observed: Tally, *, log_threshold: float, deterministic: bool, may_rerun: bool
) -> CaseAssessment:
    """Assess a case's new trials. `log_threshold` is the log e-value at which it blocks on its own."""
    if not observed.failures:
        return _CLEAR
    if deterministic and not predictor.baseline.failures:
        return _assess_with_sprt(predictor, observed, log_threshold)
    log_e_value = predictor.compute_e_values(observed).log_e_break
    if log_e_value >= log_threshold:
        return _BROKEN
    if not may_rerun:
        return _CLEAR
    if not observed.passes:
        return _assess_without_a_pass(predictor, observed, log_threshold)
    if log_e_value < max(log_threshold - _LOG_RERUN_MARGIN, 0.0):
        return _CLEAR

    needed = predictor.count_failures_to_reach(log_threshold, observed)
    if needed is None:
        if log_e_value >= log_threshold - _LOG_DOUBTFUL_MARGIN:
            return _DOUBTFUL
        return _CLEAR
    # Each round adds between half and all of the trials so far.
    batch = min(max(needed, observed.trials // 2), observed.trials)
    return CaseAssessment(CaseState.UNDECIDED, min(batch, MAX_CASE_TRIALS - observed.trials))


def _assess_without_a_pass(predictor: CasePredictor, observed: Tally, log_threshold: float) -> CaseAssessment:
    """Assess a case whose new trials have all failed, but whose e-value is still under the threshold."""
    needed = predictor.count_failures_to_reach(log_threshold, observed)
    if needed is None:
        if predictor.baseline.rate <= _USUAL_PASS_RATE:
            return _CLEAR
        needed = _FAILURES_TO_REPORT - observed.trials
        if needed <= 0:
            if predictor.baseline.trials < FULL_BASELINE_TRIALS:
                return _UNDER_SAMPLED
            return _DOUBTFUL
    elif predictor.compute_e_values(observed).log_e_break >= log_threshold - _LOG_NEAR_MARGIN:
        return CaseAssessment(CaseState.UNDECIDED, min(needed, 3 * observed.trials))
    # One pass clears a flaky case, so doubling the trials wastes few of them and takes few rounds.
    return CaseAssessment(CaseState.UNDECIDED, min(needed, observed.trials))


def _assess_with_sprt(predictor: CasePredictor, observed: Tally, log_threshold: float) -> CaseAssessment:
    """Assess a case that never failed on a deterministic baseline, where any failure is a surprise."""
    score = observed.failures - observed.passes / _SPRT_PASSES_PER_FAILURE
    if score >= _SPRT_BROKEN_SCORE:
        # A case that was always a coin flip passes three trials out of three one time in eight, so a short
        # baseline cannot show that failing now and then is new.
        is_new = (
            not observed.passes
            or predictor.baseline.trials >= FULL_BASELINE_TRIALS
            or predictor.compute_e_values(observed).log_e_break >= log_threshold
        )
        return _BROKEN if is_new else _UNDER_SAMPLED
    if score <= _SPRT_CLEAR_SCORE:
        return _CLEAR
    if observed.trials >= MAX_CASE_TRIALS:
        return _DOUBTFUL if score > 0 else _CLEAR
    failures_to_break = math.ceil(_SPRT_BROKEN_SCORE - score)
    return CaseAssessment(CaseState.UNDECIDED, min(failures_to_break, MAX_CASE_TRIALS - observed.trials))

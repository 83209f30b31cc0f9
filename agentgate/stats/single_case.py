"""The sequential test of one case: whether it broke, and how many more trials it would take to tell.

A case is broken when its e-value for a break (see `e_values`) reaches the threshold that `regression`
sets. The other rules here only decide whether more trials are worth their cost, and whether a case that falls
short of the threshold is suspicious enough to be compared with the base commit. Against a deterministic
baseline, a sequential probability ratio test (SPRT; Wald 1945) is used instead of the e-value.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from agentgate.stats.e_values import (
    FULL_BASELINE_TRIALS,
    MAX_CASE_TRIALS,
    MIN_BASELINE_TRIALS,
    Alternatives,
    CasePredictor,
)
from agentgate.stats.prior import Drop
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

# A case whose e-value is within this factor of the threshold is rerun for as long as it can still reach it.
_LOG_NEAR_MARGIN = math.log(300)

# Any other case that both passes and fails is screened for a partial break. One that is expected to pass at
# least this often may be screened for losing half of its passes, and the rest only for losing nearly all.
_RELIABLE_PASS_RATE = 0.86
_HALF_BREAK: Alternatives = ((Drop(0.12), 0.15), (Drop(0.52), 0.85))
_NEARLY_TOTAL_BREAK: Alternatives = ((Drop(0.13), 1.0),)
# The screen clears a case when its e-value has fallen by this factor since the first failure, which loses
# about one real break in that many, or when it is under the second figure.
_LOG_FALL_TO_CLEAR = math.log(9)
_LOG_E_TO_CLEAR = math.log(0.8)
# The case is doubtful when its e-value has risen by this factor, and is over the second figure.
_LOG_RISE_TO_DOUBT = math.log(8)
_LOG_E_TO_DOUBT = math.log(100)
_MAX_SCREEN_TRIALS = 24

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
    """It is suspicious, but only a comparison with the base commit could confirm a break."""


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
    predictor: CasePredictor,
    observed: Tally,
    *,
    log_threshold: float,
    deterministic: bool,
    may_rerun: bool,
    screens_half_breaks: bool,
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
    if log_e_value >= max(log_threshold - _LOG_NEAR_MARGIN, 0.0):
        needed = predictor.count_failures_to_reach(log_threshold, observed)
        if needed is not None:
            # Each round adds between half and all of the trials so far.
            batch = min(max(needed, observed.trials // 2), observed.trials)
            return CaseAssessment(CaseState.UNDECIDED, min(batch, MAX_CASE_TRIALS - observed.trials))
    alternatives = select_screen_alternatives(predictor, screens_half_breaks=screens_half_breaks)
    return _screen_for_partial_break(predictor, observed, alternatives)


def select_screen_alternatives(predictor: CasePredictor, *, screens_half_breaks: bool) -> Alternatives:
    """Return the partial breaks that a case is screened for."""
    if screens_half_breaks and predictor.posterior.mean >= _RELIABLE_PASS_RATE:
        return _HALF_BREAK
    return _NEARLY_TOTAL_BREAK


def _screen_for_partial_break(
    predictor: CasePredictor, observed: Tally, alternatives: Alternatives
) -> CaseAssessment:
    """Decide whether a case that both passes and fails has become much flakier than its baseline."""
    after_first_failure = predictor.compute_log_e_value(Tally(0, 1), alternatives)
    lower = max(after_first_failure - _LOG_FALL_TO_CLEAR, _LOG_E_TO_CLEAR)
    upper = max(after_first_failure + _LOG_RISE_TO_DOUBT, _LOG_E_TO_DOUBT)
    log_e_value = predictor.compute_log_e_value(observed, alternatives)
    if log_e_value >= upper:
        return _DOUBTFUL
    if log_e_value <= lower:
        return _CLEAR
    if observed.trials >= _MAX_SCREEN_TRIALS:
        return _DOUBTFUL if log_e_value > after_first_failure else _CLEAR
    # The next batch is as many passes as would clear the case.
    batch = 1
    while observed.trials + batch < _MAX_SCREEN_TRIALS:
        if predictor.compute_log_e_value(observed.plus(Tally(batch, batch)), alternatives) <= lower:
            break
        batch += 1
    return CaseAssessment(CaseState.UNDECIDED, batch)


def _assess_without_a_pass(predictor: CasePredictor, observed: Tally, log_threshold: float) -> CaseAssessment:
    """Assess a case whose new trials have all failed, but whose e-value is still under the threshold."""
    needed = predictor.count_failures_to_reach(log_threshold, observed)
    if needed is None:
        if predictor.baseline.rate <= _USUAL_PASS_RATE:
            return _CLEAR
        needed = _FAILURES_TO_REPORT - observed.trials
        if needed <= 0:
            if predictor.baseline.trials < MIN_BASELINE_TRIALS:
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

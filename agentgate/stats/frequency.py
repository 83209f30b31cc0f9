"""A sequential test of whether an event, such as an escalation, is more frequent than in the baseline.

Each value is 1 for a trial in which the event happened, and 0 for any other. The event may have become more
frequent in many cases at once, which the stratified permutation test of `increase` finds, or in a few, which
Fisher's exact test finds by rerunning the cases in which it happened.
"""

from collections.abc import Sequence

from agentgate.stats.increase import evaluate_many_cases
from agentgate.stats.proportions import evaluate_frequency_increase
from agentgate.stats.tally import Tally
from agentgate.stats.threshold import LimitResult, LimitStatus, ValuesByCase, compute_case_means, count_sweeps

# The most trials of one case.
_MAX_TRIALS = 40
# An event that the baseline never had is new if it happens in this many trials in a row, however short the
# baseline is.
_TRIALS_TO_BE_NEW = 20
# A case is rerun on its own only if the event had at most this rate in the baseline. Above it, reruns would
# be frequent, and could seldom prove anything.
_MAX_BASELINE_RATE = 0.2
# Fewer events than this in one case are too often chance to be worth following up.
_MIN_EVENTS = 4
# No sweep is spent on a rise of the whole suite's rate by less than this factor.
_MIN_BROAD_RISE = 1.35


def evaluate_frequencies(
    before: ValuesByCase, after: ValuesByCase, *, suite_alpha: float, case_alpha: float
) -> LimitResult:
    """Test the suite as a whole at `suite_alpha`, and each case at `case_alpha`.

    The estimate is the rise in the mean rate.
    """
    old_rate = sum(compute_case_means(before)) / len(before)
    new_rate = sum(compute_case_means(after, count_sweeps(after))) / len(after)
    estimate = new_rate - old_rate
    proved_cases = []
    case_trials = {}
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        if any(new):
            proved, trials = _test_case(_tally(old), _tally(new), case_alpha)
            if proved:
                proved_cases.append(index)
            elif trials:
                case_trials[index] = trials

    wanted: dict[int, int] = {}
    if new_rate > _MIN_BROAD_RISE * old_rate:
        is_proved, wanted = evaluate_many_cases(before, after, suite_alpha)
        if is_proved and not proved_cases:
            return LimitResult(LimitStatus.VIOLATED, estimate)
        # Cases that are proved or being rerun on their own are no reason to run all the others again.
        if case_trials or proved_cases:
            wanted = {}
    wanted |= case_trials
    if wanted:
        return LimitResult(LimitStatus.TOO_CLOSE, estimate, wanted)
    if proved_cases:
        return LimitResult(LimitStatus.VIOLATED, estimate, cases=tuple(proved_cases))
    return LimitResult(LimitStatus.MET, estimate)


def _test_case(before: Tally, now: Tally, alpha: float) -> tuple[bool, int]:
    """Return whether the event is more frequent in one case, and otherwise the trials that could show it."""
    proved, wanted = evaluate_frequency_increase(before, now, alpha=alpha, max_trials=_MAX_TRIALS)
    if proved and now.passes < _MIN_EVENTS:
        return False, _MIN_EVENTS - now.passes
    if not proved and before.rate > _MAX_BASELINE_RATE:
        return False, 0
    if proved or before.passes or now.failures:
        return proved, wanted
    missing = max(0, _TRIALS_TO_BE_NEW - now.trials)
    return not missing, min(wanted or now.trials, missing)


def _tally(values: Sequence[float]) -> Tally:
    return Tally(int(sum(values)), len(values))

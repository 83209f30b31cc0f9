"""The statistics that keep a baseline accurate on the default branch.

They decide how many trials a first baseline needs, which cases changed at a merge and must be measured
again, and whether a case is fixed or has recovered. `decay` finds what is too slow for any one merge to show.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from agentgate.record import record
from agentgate.stats.e_values import FULL_BASELINE_TRIALS
from agentgate.stats.proportions import fisher_p_value
from agentgate.stats.regression import fit_regression_test
from agentgate.stats.rerun_schedule import ON_MERGE
from agentgate.stats.single_case import CaseState
from agentgate.stats.tally import Tally

# The size of the sliding window of trials kept for each case. It is large enough to protect a case that
# passes half the time, and small enough to forget, within a month of merges, a change too small to confirm.
WINDOW_TRIALS = 30
# An agent counts as deterministic when no reply has varied in this many trials per case, and this many
# trials in all.
_DETERMINISTIC_TRIALS_PER_CASE = 3
_DETERMINISTIC_TOTAL_TRIALS = 100

# Only cases that fail at least this often are tested for a fix. For others, the window adapts in time.
_MIN_FAILURE_RATE_FOR_FIX = 0.8
# A broken case has recovered when it reaches this share of its old pass rate, over at least this many trials.
_RECOVERED_SHARE = 0.8
_RECOVERED_TRIALS = 5
# The p-value at which a higher pass rate is called a fix.
_FIX_ALPHA = 0.002
# The same for a case that never passed before and has only passed now. One pass after ten failures is
# enough, since a pull request gives such a case no second trial.
_FIRST_PASS_ALPHA = 0.1


@record
class BaselineUpdate:
    """What a merge's trials mean for the baseline. Cases are given as indices into the history."""

    wanted: Mapping[int, int] = field(default_factory=dict)
    """Extra trials to run, by case."""
    keep: Mapping[int, int] = field(default_factory=dict)
    """How many of its newest trials a case keeps, where that is not `WINDOW_TRIALS`."""
    dropped: tuple[int, ...] = ()
    """Cases confirmed to be worse. It is never empty when `broad` is set."""
    broad: bool = False
    """Many cases dropped, as opposed to a few breaking."""
    fixed: tuple[int, ...] = ()
    """Cases confirmed to be better."""


class _StoppingRule(NamedTuple):
    """The trials after which a first baseline stops a case that has only failed, or only passed."""

    failures: int
    passes: int

    def count_trials(self, tally: Tally) -> int:
        if not tally.passes:
            return self.failures
        if not tally.failures:
            return self.passes
        return FULL_BASELINE_TRIALS


# Every first baseline meets the first rule. It meets each further one if that keeps it within the budget.
_STOPPING_RULES = (_StoppingRule(3, 8), _StoppingRule(4, 8), _StoppingRule(4, FULL_BASELINE_TRIALS))
# The budget, in trials per case. A case whose outcome varies gets its full number even beyond it.
_FIRST_BASELINE_BUDGET = 8.1
# With fewer cases than this none stops early, since each matters more and the saving is small.
_MIN_CASES_TO_STOP_EARLY = 10
# A case that has only passed stops early only if this share of the cases with a pass have never failed. In a
# flakier suite it was probably lucky, and stopping there doubles the false blocks.
_MIN_RELIABLE_SHARE = 1 / 3


def count_required_trials(tally: Tally, cases: int) -> int:
    """Return the trials that a case with these outcomes needs, in a baseline of an agent whose replies vary.

    `cases` is the size of the baseline. A case that has fewer trials is under-sampled.
    """
    if cases < _MIN_CASES_TO_STOP_EARLY:
        return FULL_BASELINE_TRIALS
    return _STOPPING_RULES[0].count_trials(tally)


def count_deterministic_trials(cases: int) -> int:
    """Return the trials per case after which an agent whose replies never varied counts as deterministic."""
    for_total = math.ceil(_DETERMINISTIC_TOTAL_TRIALS / max(cases, 1))
    return min(FULL_BASELINE_TRIALS, max(_DETERMINISTIC_TRIALS_PER_CASE, for_total))


def plan_first_baseline(
    observed: Sequence[Tally],
    *,
    replies_varied: bool,
    graded: Collection[int] = (),
    total_cases: int | None = None,
) -> Mapping[int, int]:
    """Return the next trials of a first baseline, by case. It is called again until it wants none.

    The `graded` cases never stop early, as their scores vary even where their outcomes do not. A shard gives
    the `total_cases` of the whole run, and gets only the trials that the whole run is sure to want.
    """
    cases = total_cases or len(observed)
    is_varied = replies_varied or _has_mixed_outcomes(observed)
    if is_varied:
        targets = [count_required_trials(tally, cases) for tally in observed]
        for index in graded:
            targets[index] = FULL_BASELINE_TRIALS
    else:
        targets = [count_deterministic_trials(cases)] * len(observed)
    if cases < _MIN_CASES_TO_STOP_EARLY:
        return _count_missing(observed, targets)

    # The first few trials show which cases stop early, and whether the replies vary.
    first_trials = [_STOPPING_RULES[0].failures] * len(observed)
    wanted = _count_missing(observed, first_trials) or _count_missing(observed, targets)
    if wanted or total_cases or not is_varied:
        return wanted
    passing = {index: tally for index, tally in enumerate(observed) if tally.passes}
    if sum(not tally.failures for tally in passing.values()) < _MIN_RELIABLE_SHARE * len(passing):
        for index in passing:
            targets[index] = FULL_BASELINE_TRIALS
        if wanted := _count_missing(observed, targets):
            return wanted
    return _spend_spare_trials(observed)


def _spend_spare_trials(observed: Sequence[Tally]) -> dict[int, int]:
    """Return the trials that would meet the next stopping rule, if the budget allows them."""
    wanted: dict[int, int] = {}
    for rule in _STOPPING_RULES[1:]:
        if wanted := _count_missing(observed, [rule.count_trials(tally) for tally in observed]):
            break
    cost = sum(tally.trials for tally in observed) + sum(wanted.values())
    return wanted if cost <= _FIRST_BASELINE_BUDGET * len(observed) else {}


def plan_baseline_update(
    history: Sequence[Sequence[bool]],
    fresh: Sequence[Sequence[bool]],
    *,
    false_block_rate: float,
    deterministic: bool,
    suites: Sequence[int] | None = None,
) -> BaselineUpdate:
    """Test a merge's `fresh` outcomes against each case's `history` (oldest first), for drops and for fixes.

    A case that agrees with its history adds to it. Any other case is measured again from scratch.
    """
    before = tuple(Tally(sum(outcomes), len(outcomes)) for outcomes in history)
    now = [Tally(sum(outcomes), len(outcomes)) for outcomes in fresh]
    suite_numbers = None if suites is None else tuple(suites)
    test = fit_regression_test(before, false_block_rate, deterministic, suite_numbers, ON_MERGE)
    result = test.evaluate(now)
    fixed, wanted = _find_fixes(before, now, false_block_rate, deterministic)
    wanted |= result.wanted

    changed = {*result.regressed, *fixed}
    if result.broad:
        changed |= {
            index
            for index, tally in enumerate(before)
            if tally.passes and test.suites[index] in result.suites
        }
    if not wanted:
        wanted = _plan_refill(before, now, changed, deterministic)

    dropped = result.regressed
    if result.broad:
        fallen = [
            index
            for index in changed.difference(dropped)
            if now[index].trials and now[index].rate < before[index].rate
        ]
        fallen.sort(key=lambda index: (now[index].rate - before[index].rate, index))
        dropped += tuple(fallen)
    keep = {}
    if not wanted:
        keep = {index: min(now[index].trials, WINDOW_TRIALS) for index in sorted(changed)}
    return BaselineUpdate(wanted, keep, dropped, result.broad, tuple(fixed))


def has_recovered(now: Tally, before: Tally) -> bool:
    """Return whether a case that is marked as broken on the default branch is back at its old pass rate."""
    if not now.passes or now.trials < min(_RECOVERED_TRIALS, before.trials):
        return False
    return now.passes * before.trials >= _RECOVERED_SHARE * before.passes * now.trials


def is_fixed(baseline: Tally, observed: Tally, *, deterministic: bool) -> bool:
    """Return whether a pull request's report may call a case fixed, by Fisher's exact test."""
    if not observed.passes or not baseline.failures:
        return False
    p_value = fisher_p_value(observed, baseline)
    if not baseline.passes and not observed.failures:
        return deterministic or p_value <= _FIRST_PASS_ALPHA
    return p_value <= _FIX_ALPHA


def _count_missing(observed: Sequence[Tally], targets: Sequence[int]) -> dict[int, int]:
    return {
        index: target - tally.trials
        for index, (tally, target) in enumerate(zip(observed, targets, strict=True))
        if tally.trials < target
    }


def _has_mixed_outcomes(tallies: Sequence[Tally]) -> bool:
    return any(tally.passes and tally.failures for tally in tallies)


def _plan_refill(
    before: Sequence[Tally], now: Sequence[Tally], changed: set[int], deterministic: bool
) -> dict[int, int]:
    """Return the trials that would give each case a full baseline. A changed case has lost its history.

    This is what repairs a case that stopped early by bad luck: its first pass brings it the full number.
    """
    target = FULL_BASELINE_TRIALS
    if deterministic and not _has_mixed_outcomes(now):
        target = count_deterministic_trials(len(now))
    wanted = {}
    for index, tally in enumerate(now):
        if index in changed:
            missing = target - tally.trials
        elif deterministic:
            continue
        else:
            pooled = tally.plus(before[index])
            missing = _STOPPING_RULES[0].count_trials(pooled) - pooled.trials
        if missing > 0:
            wanted[index] = missing
    return wanted


def _find_fixes(
    before: Sequence[Tally], now: Sequence[Tally], false_block_rate: float, deterministic: bool
) -> tuple[list[int], dict[int, int]]:
    """Return the cases confirmed to be better, and the trials wanted for those that may be.

    A fix is a break with passes and failures swapped, so the regression test finds it. A broad improvement
    is not looked for, because it blocks nobody and the sliding window absorbs it.
    """
    swapped_baseline = tuple(Tally(tally.failures, tally.trials) for tally in before)
    test = fit_regression_test(swapped_baseline, false_block_rate, deterministic, None, ON_MERGE)
    fixed = []
    wanted = {}
    for index, (swapped, observed) in enumerate(zip(swapped_baseline, now, strict=True)):
        stopped_early = not swapped.failures and swapped.trials < FULL_BASELINE_TRIALS
        if stopped_early and not deterministic and observed.passes and observed.failures <= 1:
            # So few old failures can seldom prove a fix, yet keeping them would leave the case unprotected.
            if observed.trials >= FULL_BASELINE_TRIALS:
                fixed.append(index)
            else:
                wanted[index] = min(observed.trials, FULL_BASELINE_TRIALS - observed.trials)
        elif swapped.passes and swapped.rate >= _MIN_FAILURE_RATE_FOR_FIX:
            assessment = test.assess_case(swapped, Tally(observed.failures, observed.trials))
            if assessment.state is CaseState.BROKEN:
                fixed.append(index)
            if assessment.wanted:
                wanted[index] = assessment.wanted
    return fixed, wanted

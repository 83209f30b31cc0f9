"""The statistics that keep a baseline accurate on the default branch.

They decide how many trials a first baseline needs, which cases changed at a merge and must be measured
again, whether a case is fixed or has recovered, and whether the suite has decayed too slowly for any one
merge to show it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import lru_cache
from statistics import fmean

from agentgate.record import record
from agentgate.stats.e_values import FULL_BASELINE_TRIALS
from agentgate.stats.proportions import fisher_p_value, mantel_haenszel_p_value
from agentgate.stats.regression import RegressionTest
from agentgate.stats.single_case import CaseState
from agentgate.stats.tally import Tally

# The size of the sliding window of trials kept for each case. It is large enough to protect a case that
# passes half the time, and small enough to forget, within a month of merges, a change too small to confirm.
WINDOW_TRIALS = 30
# An agent counts as deterministic when no reply has varied in this many trials per case, and this many
# trials in all.
_DETERMINISTIC_TRIALS_PER_CASE = 3
_DETERMINISTIC_TOTAL_TRIALS = 100

# A merge gives up on a faint broad drop sooner than a pull request does, because the next merge looks again
# and the test for decay adds all the merges up.
_MERGE_FUTILITY_FACTOR = 1.5
# Only cases that fail at least this often are tested for a fix. For others, the window adapts in time.
_MIN_FAILURE_RATE_FOR_FIX = 0.8
# A broken case has recovered when it reaches this share of its old pass rate, over at least this many trials.
_RECOVERED_SHARE = 0.8
_RECOVERED_TRIALS = 5
# Decay is tested after every merge, so each test gets only a share of alpha. The tests of the whole suite
# are strongly correlated, as they all have the reference's error in common, so they can have a larger share.
_SUITE_DECAY_SHARE = 0.4
_CASE_DECAY_SHARE = 0.1
# The number of cases listed with a decay, which is about as many as a reader will open.
_MAX_DECAYED_CASES_LISTED = 5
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


@record
class Decay:
    """A slow fall in the mean pass rate, leaving out the cases that were fixed in the meantime."""

    before: float
    after: float
    worst: tuple[int, ...]
    """The cases that fell most clearly."""


def count_deterministic_trials(cases: int) -> int:
    """Return the trials per case after which an agent whose replies never varied counts as deterministic."""
    for_total = math.ceil(_DETERMINISTIC_TOTAL_TRIALS / max(cases, 1))
    return min(FULL_BASELINE_TRIALS, max(_DETERMINISTIC_TRIALS_PER_CASE, for_total))


def plan_first_baseline(observed: Sequence[Tally], *, replies_varied: bool) -> Mapping[int, int]:
    """Return the trials that a first baseline still needs, by case."""
    if replies_varied or _has_mixed_outcomes(observed):
        target = FULL_BASELINE_TRIALS
    else:
        target = count_deterministic_trials(len(observed))
    return {index: target - tally.trials for index, tally in enumerate(observed) if tally.trials < target}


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
    test = _build_merge_test(before, false_block_rate, deterministic, suite_numbers)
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


def detect_decay(reference: Sequence[Tally], now: Sequence[Tally], *, alpha: float) -> Decay | None:
    """Return the fall since the pinned first measurement, if the whole suite or one case clearly fell.

    The suite is tested by the Cochran-Mantel-Haenszel test, and each case by Fisher's exact test with a
    Bonferroni correction. A case that lacks trials on either side is left out, which is how a caller excludes
    one whose break was accepted.
    """
    cases = {
        index: (old, new)
        for index, (old, new) in enumerate(zip(reference, now, strict=True))
        if old.trials and new.trials
    }
    if not cases:
        return None
    p_values = {index: fisher_p_value(old, new) for index, (old, new) in cases.items()}
    # Cases that were fixed are left out, or they would hide the decay of the rest.
    unfixed = [(old, new) for old, new in cases.values() if fisher_p_value(new, old) > _FIX_ALPHA]
    one_case_fell = min(p_values.values()) <= alpha * _CASE_DECAY_SHARE / len(cases)
    if not one_case_fell and mantel_haenszel_p_value(unfixed) > alpha * _SUITE_DECAY_SHARE:
        return None
    fallen = [index for index, (old, new) in cases.items() if new.rate < old.rate]
    fallen.sort(key=p_values.__getitem__)
    return Decay(
        before=fmean(old.rate for old, _ in unfixed),
        after=fmean(new.rate for _, new in unfixed),
        worst=tuple(fallen[:_MAX_DECAYED_CASES_LISTED]),
    )


def _has_mixed_outcomes(tallies: Sequence[Tally]) -> bool:
    return any(tally.passes and tally.failures for tally in tallies)


def _plan_refill(
    before: Sequence[Tally], now: Sequence[Tally], changed: set[int], deterministic: bool
) -> dict[int, int]:
    """Return the trials that would give each case a full baseline. A changed case has lost its history."""
    if deterministic and not _has_mixed_outcomes(now):
        target = count_deterministic_trials(len(now))
    else:
        target = FULL_BASELINE_TRIALS
    wanted = {}
    for index in changed if deterministic else range(len(now)):
        trials = now[index].trials
        if index not in changed:
            trials += before[index].trials
        if trials < target:
            wanted[index] = target - trials
    return wanted


# Every round of a merge needs the same two tests: one for drops, and its mirror image for fixes.
@lru_cache(maxsize=2)
def _build_merge_test(
    baseline: tuple[Tally, ...], false_block_rate: float, deterministic: bool, suites: tuple[int, ...] | None
) -> RegressionTest:
    return RegressionTest(
        baseline,
        false_block_rate=false_block_rate,
        deterministic=deterministic,
        suites=suites,
        futility_factor=_MERGE_FUTILITY_FACTOR,
    )


def _find_fixes(
    before: Sequence[Tally], now: Sequence[Tally], false_block_rate: float, deterministic: bool
) -> tuple[list[int], dict[int, int]]:
    """Return the cases confirmed to be better, and the trials wanted for those that may be.

    A fix is a break with passes and failures swapped, so the regression test finds it. A broad improvement
    is not looked for, because it blocks nobody and the sliding window absorbs it.
    """
    swapped_baseline = tuple(Tally(tally.failures, tally.trials) for tally in before)
    test = _build_merge_test(swapped_baseline, false_block_rate, deterministic, None)
    fixed = []
    wanted = {}
    for index, (swapped, observed) in enumerate(zip(swapped_baseline, now, strict=True)):
        if swapped.passes and swapped.rate >= _MIN_FAILURE_RATE_FOR_FIX:
            assessment = test.assess_case(swapped, Tally(observed.failures, observed.trials))
            if assessment.state is CaseState.BROKEN:
                fixed.append(index)
            if assessment.wanted:
                wanted[index] = assessment.wanted
    return fixed, wanted

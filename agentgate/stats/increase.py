"""A sequential test of whether a measure such as cost, tokens or latency rose against the baseline.

These measures are non-negative and often very skewed, so the test assumes only that an unchanged case's old
and new trials are exchangeable. An increase is proved when the total is up by the limit and one of two
permutation tests (Ernst 2004), which share alpha, says that this is not chance:

- *Many cases rose.* A permutation test stratified by case asks how often shuffling each case's old and new
  trials would make the new ones this high. A saddlepoint approximation (Daniels 1954) gives that p-value
  without any random shuffling. Values are first compressed around their case's median, so that one outlier
  can neither cause nor hide an increase.
- *One case rose sharply.* The case that added most to the first sweep is rerun, and every rerun must be above
  all of its baseline values. Cases share alpha in proportion to the squares of their first values.

A short baseline cannot show how much a case varies. With fewer than five trials per case, an increase in one
case alone takes many reruns to prove, or stays TOO_CLOSE.
"""

import heapq
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean, median

from agentgate.stats.distributions import subset_sum_cumulant
from agentgate.stats.threshold import (
    TOLERANCE,
    LimitResult,
    LimitStatus,
    ValuesByCase,
    compute_case_means,
    compute_trial_limit,
    count_missing_trials,
    count_sweeps,
    plan_repeats,
)

# The share of alpha that goes to the test of one case.
_ONE_CASE_SHARE = 0.1
# The most reruns of that case, which are enough against a baseline of three trials.
_MAX_RERUNS = 45
# The stratified test is group-sequential: it looks only after these numbers of sweeps. Each has its share of
# alpha, and its futility boundary: the Chernoff exponent that justifies paying for the next look. The
# shares add up to more than one, because the late looks mostly agree, and futility ends most tests first.
_LOOKS = {1: (0.02, 1.0), 2: (0.03, 1.5), 4: (0.15, 2.3), 10: (0.5, 3.3), 25: (0.7, math.inf)}
# Those boundaries are for a suite of this size. A sweep of a larger one shows more and costs more, so they
# rise by this much for each further case, and fall likewise, within these bounds.
_USUAL_SUITE_CASES = 50
_FUTILITY_PER_CASE = 0.026
_MIN_FUTILITY_SHIFT = -0.78
_MAX_FUTILITY_SHIFT = 1.0
# The test may make this many trials in all, or the sweeps that any test may, whichever is more.
_MAX_TRIALS = 500
# The saddlepoint is looked for among tilts that differ by this factor, in at most this many steps.
_TILT_FACTOR = 1.5
_MAX_TILT_STEPS = 15
# A sum within this many standard deviations of its mean is far under every boundary.
_UNREMARKABLE_DEVIATIONS = 0.4
# The costliest cases dominate the total, and this many prove any increase that is worth a review. Including
# more would only take time.
_MAX_PERMUTED_CASES = 500
# An estimate under the limit may be an unlucky draw from a real increase. It is investigated, for up to this
# many sweeps, when it is within this many standard errors of the limit.
_MAX_SWEEPS_UNDER_LIMIT = 10
_NEAR_LIMIT_STANDARD_ERRORS = 1.5
# An increase under this share of the limit, once its largest outlier is removed, is that outlier's doing.
_NEGLIGIBLE_SHARE = 1 / 3


def evaluate_increase(
    before: ValuesByCase, after: ValuesByCase, limit: float, *, alpha: float, deterministic: bool = False
) -> LimitResult:
    """Test the relative change of the total. VIOLATED means an increase of `limit` or more that is not noise.

    `deterministic` values cannot vary, as with recordings, so their change needs no test.
    """
    sweeps = count_sweeps(after)
    old_means = compute_case_means(before)
    new_means = compute_case_means(after, sweeps)
    estimate = _compute_relative_change(sum(old_means), sum(new_means))
    is_over = _reaches_limit(estimate, limit)
    if deterministic or not (is_over or _is_near_limit(before, sweeps, estimate, limit)):
        return LimitResult(LimitStatus.VIOLATED if is_over else LimitStatus.MET, estimate)

    # The suspect's first value may be an outlier, so see what is left of the increase without that value.
    suspect = max(range(len(after)), key=lambda index: after[index][0] - old_means[index])
    reruns = after[suspect][1:]
    replacement = fmean(reruns) if reruns else old_means[suspect]
    robust_total = sum(new_means) - new_means[suspect] + replacement
    robust_estimate = _compute_relative_change(sum(old_means), robust_total)
    persists = _reaches_limit(robust_estimate, limit * _NEGLIGIBLE_SHARE)

    wanted: dict[int, int] = {}
    if is_over and (persists or not reruns):
        proved, wanted = _test_one_case(before, after, suspect, alpha * _ONE_CASE_SHARE)
        if proved:
            return LimitResult(LimitStatus.VIOLATED, estimate, cases=(suspect,))
    if persists or _is_near_limit(before, sweeps, robust_estimate, limit):
        proved, sweep_trials = evaluate_many_cases(before, after, alpha * (1 - _ONE_CASE_SHARE))
        if proved and is_over and persists:
            return LimitResult(LimitStatus.VIOLATED, estimate)
        for index, trials in wanted.items():
            sweep_trials[index] = max(trials, sweep_trials.get(index, 0))
        wanted = sweep_trials
    if is_over or wanted:
        return LimitResult(LimitStatus.TOO_CLOSE, estimate, wanted)
    return LimitResult(LimitStatus.MET, estimate)


def evaluate_many_cases(
    before: ValuesByCase, after: ValuesByCase, alpha: float
) -> tuple[bool, dict[int, int]]:
    """Return whether the sweeps prove an increase, and the trials for the next look if it is worthwhile."""
    sweeps = count_sweeps(after)
    current_look = max(look for look in _LOOKS if look <= sweeps)
    share, futility = _LOOKS[current_look]
    required = -math.log(share * alpha)
    pools = ((*new[:current_look], *old) for old, new in zip(before, after, strict=True))
    # The choice of cases ignores which trials are new, so shuffling would not alter it.
    varied = (pool for pool in pools if min(pool) < max(pool))
    costliest = tuple(heapq.nlargest(_MAX_PERMUTED_CASES, varied, key=math.fsum))
    exponent, correction = _find_saddlepoint(costliest, current_look)
    proved = exponent + correction >= required

    cases = len(after)
    shift = _FUTILITY_PER_CASE * (cases - _USUAL_SUITE_CASES)
    futility += min(_MAX_FUTILITY_SHIFT, max(_MIN_FUTILITY_SHIFT, shift))
    max_sweeps = max(compute_trial_limit(cases, cases), _MAX_TRIALS // cases)
    later_looks = [look for look in _LOOKS if current_look < look <= max_sweeps]
    if not later_looks or exponent < futility:
        return proved, {}
    means = zip(compute_case_means(before), compute_case_means(after, sweeps), strict=True)
    if cases > 2 and sum(new > old + TOLERANCE for old, new in means) < 2:
        # One case among several is cheaper to rerun on its own.
        return proved, {}
    return proved, count_missing_trials(after, later_looks[0])


def _compute_relative_change(old: float, new: float) -> float:
    if old > 0:
        return new / old - 1
    if new > 0:
        return math.inf
    return 0.0


def _reaches_limit(change: float, limit: float) -> bool:
    # No change is never an increase, even against a limit of zero.
    return change > TOLERANCE and change >= limit - TOLERANCE


def _is_near_limit(before: ValuesByCase, sweeps: int, estimate: float, limit: float) -> bool:
    """Return whether noise like the baseline's could be hiding an increase of `limit`."""
    means = compute_case_means(before)
    if sweeps >= _MAX_SWEEPS_UNDER_LIMIT or not sum(means):
        return False
    variance = sum(
        sum((value - mean) ** 2 for value in case) / (len(case) - 1) * (1 / sweeps + 1 / len(case))
        for case, mean in zip(before, means, strict=True)
        if len(case) > 1
    )
    margin = _NEAR_LIMIT_STANDARD_ERRORS * (1 + limit) * math.sqrt(variance) / sum(means)
    return _reaches_limit(estimate + margin, limit)


def _test_one_case(
    before: ValuesByCase, after: ValuesByCase, suspect: int, alpha: float
) -> tuple[bool, dict[int, int]]:
    """Return whether the suspect's reruns prove that it rose, and otherwise the trials that could."""
    old_values = before[suspect]
    new_values = after[suspect]
    sum_of_squares = sum(case[0] ** 2 for case in after) or 1
    case_alpha = alpha * new_values[0] ** 2 / sum_of_squares
    for reruns in range(1, _MAX_RERUNS + 1):
        # Of all the ways to choose which values are the reruns, only one has every rerun on top.
        if case_alpha * math.comb(len(old_values) + reruns, reruns) >= 1:
            needed = 1 + reruns
            if min(new_values[:needed]) <= max(old_values):
                break
            if len(new_values) >= needed:
                return True, {}
            return False, {suspect: plan_repeats(len(new_values), needed) - len(new_values)}
    return False, {}


# The gate asks again in every round, and most rounds complete no sweep.
@lru_cache(maxsize=8)
def _find_saddlepoint(pools: tuple[tuple[float, ...], ...], sweeps: int) -> tuple[float, float]:
    """Return the exponent of the Chernoff bound, and what must be added to it to give -log of the p-value.

    Each pool holds a case's values, of which the first `sweeps` are the new ones.
    """
    compressed = list(map(_compress, pools))
    observed = sum(sum(pool[:sweeps]) for pool in compressed)
    expected = 0.0
    variance = 0.0
    for pool in compressed:
        size = len(pool)
        mean = sum(pool) / size
        expected += sweeps * mean
        variance += (
            sum([(value - mean) ** 2 for value in pool]) * sweeps * (size - sweeps) / size / (size - 1)
        )
    if not variance or observed - expected < _UNREMARKABLE_DEVIATIONS * math.sqrt(variance):
        return 0.0, 0.0

    @cache
    def compute_exponent(step: int) -> float:
        # Step 0 is where the saddlepoint of a normal distribution would be.
        tilt = (observed - expected) / variance * _TILT_FACTOR**step
        return tilt * observed - sum(subset_sum_cumulant(pool, sweeps, tilt) for pool in compressed)

    # The exponent is concave in the tilt, so it has only one peak.
    direction = 1 if compute_exponent(1) > compute_exponent(0) else -1
    step = 0
    while (
        abs(step) < _MAX_TILT_STEPS
        and compute_exponent(step + direction) > compute_exponent(step) + TOLERANCE
    ):
        step += direction
    peak = compute_exponent(step)
    # The bound is too high by a factor that follows from how sharp the peak is.
    fall = 2 * peak - compute_exponent(step - 1) - compute_exponent(step + 1)
    return peak, math.log1p(2 * math.pi * max(0.0, fall) / math.log(_TILT_FACTOR) ** 2) / 2


def _compress(pool: Sequence[float]) -> list[float]:
    """Map values into [0, 1], like a logarithm near their median and flat far from it."""
    center = median(pool)
    return [value / (value + center) if value > 0 else 0.0 for value in pool]

"""A sequential test of whether a measure such as cost, tokens or latency rose against the baseline.

These measures are non-negative and often very skewed, so the test assumes only that an unchanged case's old
and new trials are exchangeable. An increase is proved when the total is up by the limit and one of two
permutation tests (Ernst 2004), with half of alpha each, says that this is not chance:

- *Many cases rose.* A permutation test stratified by case asks how often shuffling each case's old and new
  trials would make the new ones this high. The Chernoff bound (Chernoff 1952) gives that p-value without any
  random shuffling. Values are first compressed around their case's median, so that one outlier can neither
  cause nor hide an increase.
- *One case rose sharply.* The case that added most to the first sweep is rerun, and every rerun must be above
  all of its baseline values. Cases share alpha in proportion to the squares of their first values.

A short baseline cannot show how much a case varies. With fewer than five trials per case, an increase in one
case alone takes many reruns to prove, or stays TOO_CLOSE.
"""

import heapq
import math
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

# The stratified test is group-sequential: it looks only after these numbers of sweeps, and the looks share
# its alpha evenly. Each maps to its futility boundary, the -log(p) that justifies paying for the next look.
_FUTILITY_BY_LOOK = {1: 0.7, 2: 1.3, 4: 2.3, 10: 4.0, 25: math.inf}
# The Chernoff bound holds at every tilt. These cover everything from very noisy to constant values.
_TILTS = tuple(0.5 * 1.5**step for step in range(16))
# The costliest cases dominate the total, and this many prove any increase that is worth a review. Including
# more would only take time.
_MAX_PERMUTED_CASES = 500
# An estimate under the limit may be an unlucky draw from a real increase. It is investigated, for up to this
# many sweeps, when it is within this many standard errors of the limit.
_MAX_SWEEPS_UNDER_LIMIT = 4
_NEAR_LIMIT_STANDARD_ERRORS = 1.5
# No trials are spent on an increase under this share of the limit, once its largest outlier is removed.
_NEGLIGIBLE_SHARE = 1 / 3


def evaluate_increase(
    before: ValuesByCase, after: ValuesByCase, limit: float, *, alpha: float, deterministic: bool = False
) -> LimitResult:
    """Test the relative change of the total. MISSED means an increase of `limit` or more that is not noise.

    `deterministic` values cannot vary, as with recordings, so their change needs no test.
    """
    sweeps = count_sweeps(after)
    old_means = compute_case_means(before)
    new_means = compute_case_means(after, sweeps)
    estimate = _compute_relative_change(sum(old_means), sum(new_means))
    is_over = _reaches_limit(estimate, limit)
    if deterministic or not _reaches_limit(estimate, limit * _NEGLIGIBLE_SHARE):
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
        proved, wanted = _test_one_case(before, after, suspect, alpha / 2)
        if proved:
            return LimitResult(LimitStatus.VIOLATED, estimate)
    if persists and (is_over or _is_near_limit(before, sweeps, estimate, limit)):
        proved, sweep_trials = _test_many_cases(before, after, alpha / 2)
        if proved and is_over:
            return LimitResult(LimitStatus.VIOLATED, estimate)
        for index, trials in wanted.items():
            sweep_trials[index] = max(trials, sweep_trials.get(index, 0))
        wanted = sweep_trials
    if is_over or wanted:
        return LimitResult(LimitStatus.TOO_CLOSE, estimate, wanted)
    return LimitResult(LimitStatus.MET, estimate)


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
    if sweeps >= _MAX_SWEEPS_UNDER_LIMIT:
        return False
    means = compute_case_means(before)
    variance = sum(
        sum((value - mean) ** 2 for value in case) / (len(case) - 1) * (1 / sweeps + 1 / len(case))
        for case, mean in zip(before, means, strict=True)
        if len(case) > 1
    )
    margin = _NEAR_LIMIT_STANDARD_ERRORS * (1 + limit) * math.sqrt(variance) / sum(means)
    return estimate + margin >= limit


def _test_one_case(
    before: ValuesByCase, after: ValuesByCase, suspect: int, alpha: float
) -> tuple[bool, dict[int, int]]:
    """Return whether the suspect's reruns prove that it rose, and otherwise the trials that could."""
    old_values = before[suspect]
    new_values = after[suspect]
    sum_of_squares = sum(case[0] ** 2 for case in after) or 1
    case_alpha = alpha * new_values[0] ** 2 / sum_of_squares
    for reruns in range(1, compute_trial_limit(1, len(after))):
        # Of all the ways to choose which values are the reruns, only one has every rerun on top.
        if case_alpha * math.comb(len(old_values) + reruns, reruns) >= 1:
            needed = 1 + reruns
            if min(new_values[:needed]) <= max(old_values):
                break
            if len(new_values) >= needed:
                return True, {}
            return False, {suspect: plan_repeats(len(new_values), needed) - len(new_values)}
    return False, {}


def _test_many_cases(before: ValuesByCase, after: ValuesByCase, alpha: float) -> tuple[bool, dict[int, int]]:
    """Return whether the sweeps prove an increase, and the trials for the next look if it is worthwhile."""
    sweeps = count_sweeps(after)
    current_look = max(look for look in _FUTILITY_BY_LOOK if look <= sweeps)
    required = math.log(len(_FUTILITY_BY_LOOK) / alpha)
    surprisal = _compute_surprisal(before, after, current_look, required)
    proved = surprisal >= required
    max_sweeps = compute_trial_limit(len(after), len(after))
    later_looks = [look for look in _FUTILITY_BY_LOOK if current_look < look <= max_sweeps]
    if later_looks and surprisal >= _FUTILITY_BY_LOOK[current_look]:
        return proved, count_missing_trials(after, later_looks[0])
    return proved, {}


def _compute_surprisal(before: ValuesByCase, after: ValuesByCase, sweeps: int, required: float) -> float:
    """Return -log of the Chernoff bound on the permutation p-value, stopping once it reaches `required`."""
    pools = ([*new[:sweeps], *old] for old, new in zip(before, after, strict=True))
    # The choice of cases and the compression ignore which trials are new, so shuffling would not alter them.
    compressed = [_compress(pool) for pool in heapq.nlargest(_MAX_PERMUTED_CASES, pools, key=math.fsum)]
    observed = sum(sum(pool[:sweeps]) for pool in compressed)
    best = 0.0
    for tilt in _TILTS:
        surprisal = tilt * observed - sum(subset_sum_cumulant(pool, sweeps, tilt) for pool in compressed)
        # The exponent is concave in the tilt, so its first peak is its only one.
        if surprisal <= best or best >= required:
            break
        best = surprisal
    return best


def _compress(pool: list[float]) -> list[float]:
    """Map values into [0, 1], like a logarithm near their median and flat far from it."""
    center = median(pool)
    return [value / (value + center) if value > 0 else 0.0 for value in pool]

"""Limits on cost, tokens, tool calls and latency: measures that are non-negative and often very skewed.

A limit on a mean or a quantile is the test of `threshold`, which assumes nothing about the values' shape.

A **rise** against the baseline assumes only that an unchanged case's old and new trials are
interchangeable. It is clear when the total is up by the limit and one of two tests, with half of the rate
each, says that this is not luck:

- *Many cases rose.* Shuffle each case's old and new trials: how seldom would the new ones come out this
  high? Chernoff's bound gives that chance without any random shuffling. Values are first squashed around
  the case's median, so that one spike can neither make nor hide a rise.
- *One case exploded.* The case that added most to the first sweep is re-run, and every re-run must be
  above everything in its baseline. Cases share the rate by the squares of their first values.

A thin baseline cannot show how much a case varies. With under five trials a case, a rise in one case alone
takes many re-runs to prove, or stays CLOSE.
"""

import heapq
import math
from statistics import fmean, median

from agentgate.stats.distributions import subset_sum_cumulant
from agentgate.stats.threshold import (
    TOLERANCE,
    LimitResult,
    LimitStatus,
    Trials,
    case_means,
    complete_sweeps,
    most_trials,
    next_repeat,
    top_up,
    weigh_mean,
)

# The shuffle test looks only at these numbers of sweeps, which share its rate evenly. Beside each is the
# evidence (minus the log of the chance) that justifies paying for the next.
_LOOKS = {1: 0.7, 2: 1.3, 4: 2.3, 10: 4.0, 25: math.inf}
# Chernoff's bound holds at every tilt. These suit everything from very noisy to constant values.
_TILTS = tuple(0.5 * 1.5**step for step in range(16))
# The costliest cases carry the total, and this many prove any rise worth a review; more only take time.
_CASES_SHUFFLED = 500
# An estimate under the limit may be an unlucky draw from a real rise. It is checked, for a few sweeps,
# when it is within this many standard errors of the limit.
_NEARLY_OVER = 1.5
_SWEEPS_WHEN_UNDER = 4
# Nothing is spent on a rise that is under this part of the limit once its largest spike is set aside.
_NEGLIGIBLE = 1 / 3


def weigh_mean_limit(values: Trials, limit: float, *, rate: float, exact: bool = False) -> LimitResult:
    """Rule on a ceiling for the mean per call, each case weighing once."""
    return weigh_mean(values, limit, rate=rate, exact=exact)


def weigh_quantile_limit(
    values: Trials, limit: float, *, quantile: float = 0.95, rate: float, exact: bool = False
) -> LimitResult:
    """Rule on a ceiling for a quantile: p95 is within it when at most 5% of calls are over it."""
    over = [[float(value > limit + TOLERANCE) for value in case] for case in values]
    ruling = weigh_mean(over, 1 - quantile, rate=rate, exact=exact)
    depth = complete_sweeps(values)
    ranked = sorted(value for case in values for value in case[:depth])
    rank = max(1, math.ceil((quantile - TOLERANCE) * len(ranked)))
    return LimitResult(ruling.standing, ranked[rank - 1], ruling.wanted)


def weigh_rise(
    before: Trials, after: Trials, limit: float, *, rate: float, exact: bool = False
) -> LimitResult:
    """Rule on the relative change of the total. MISSED is a rise of `limit` or more that is not noise."""
    depth = complete_sweeps(after)
    old, new = case_means(before), case_means(after, depth)
    estimate = _change(sum(old), sum(new))
    over = _reaches(estimate, limit)
    if exact or not _reaches(estimate, limit * _NEGLIGIBLE):
        return LimitResult(LimitStatus.MISSED if over else LimitStatus.MET, estimate)

    suspect = max(range(len(after)), key=lambda index: after[index][0] - old[index])
    reruns = after[suspect][1:]
    without_spike = _change(sum(old), sum(new) - new[suspect] + (fmean(reruns) if reruns else old[suspect]))
    lasting = _reaches(without_spike, limit * _NEGLIGIBLE)
    wanted: dict[int, int] = {}
    if over and (lasting or not reruns):
        proved, wanted = _test_one_case(before, after, suspect, rate / 2)
        if proved:
            return LimitResult(LimitStatus.MISSED, estimate)
    if lasting and (over or _nearly_over(before, depth, estimate, limit)):
        proved, sweeps = _test_many_cases(before, after, rate / 2)
        if proved and over:
            return LimitResult(LimitStatus.MISSED, estimate)
        wanted = sweeps | {index: max(more, sweeps.get(index, 0)) for index, more in wanted.items()}
    return LimitResult(LimitStatus.CLOSE if over or wanted else LimitStatus.MET, estimate, wanted)


def _change(old: float, new: float) -> float:
    if old > 0:
        return new / old - 1
    return math.inf if new > 0 else 0.0


def _reaches(change: float, limit: float) -> bool:
    """No change is never a rise, even against a limit of zero."""
    return change > TOLERANCE and change >= limit - TOLERANCE


def _nearly_over(before: Trials, depth: int, estimate: float, limit: float) -> bool:
    """Whether noise like the baseline's could be hiding a rise of `limit`."""
    if depth >= _SWEEPS_WHEN_UNDER:
        return False
    means = case_means(before)
    variance = sum(
        sum((value - mean) ** 2 for value in case) / (len(case) - 1) * (1 / depth + 1 / len(case))
        for case, mean in zip(before, means, strict=True)
        if len(case) > 1
    )
    return estimate + _NEARLY_OVER * (1 + limit) * math.sqrt(variance) / sum(means) >= limit


def _test_one_case(before: Trials, after: Trials, suspect: int, rate: float) -> tuple[bool, dict[int, int]]:
    """Whether the suspect's re-runs prove that it rose, and the trials that could."""
    history, trials = before[suspect], after[suspect]
    share = rate * trials[0] ** 2 / (sum(case[0] ** 2 for case in after) or 1)
    for reruns in range(1, most_trials(1, len(after))):
        # Of all the ways to order old and new trials, one has every new one on top.
        if share * math.comb(len(history) + reruns, reruns) >= 1:
            enough = 1 + reruns
            if min(trials[:enough]) <= max(history):
                break
            if len(trials) >= enough:
                return True, {}
            return False, {suspect: next_repeat(len(trials), enough) - len(trials)}
    return False, {}


def _test_many_cases(before: Trials, after: Trials, rate: float) -> tuple[bool, dict[int, int]]:
    """Whether the sweeps prove that values rose, and the trials for the next look if that is worth it."""
    depth = complete_sweeps(after)
    look = max(sweeps for sweeps in _LOOKS if sweeps <= depth)
    needed = math.log(len(_LOOKS) / rate)
    evidence = _shuffle_evidence(before, after, look, needed)
    most = most_trials(len(after), len(after))
    following = [sweeps for sweeps in _LOOKS if look < sweeps <= most]
    worth_more = following and evidence >= _LOOKS[look]
    return evidence >= needed, top_up(after, following[0]) if worth_more else {}


def _shuffle_evidence(before: Trials, after: Trials, depth: int, enough: float) -> float:
    """Minus the log of a bound on the chance that shuffling puts values this high among the new trials."""
    pools = ([*new[:depth], *old] for old, new in zip(before, after, strict=True))
    # The choice of cases and the squashing ignore which trials are new, so shuffling would not alter them.
    squashed = [_squash(pool) for pool in heapq.nlargest(_CASES_SHUFFLED, pools, key=math.fsum)]
    observed = sum(sum(pool[:depth]) for pool in squashed)
    best = 0.0
    for tilt in _TILTS:
        evidence = tilt * observed - sum(subset_sum_cumulant(pool, depth, tilt) for pool in squashed)
        if evidence <= best or best >= enough:
            break  # The bound is concave in the tilt, so its first peak is its only one.
        best = evidence
    return best


def _squash(pool: list[float]) -> list[float]:
    """Map values into [0, 1]: like a logarithm near the median, and flat far from it."""
    centre = median(pool)
    return [value / (value + centre) if value > 0 else 0.0 for value in pool]

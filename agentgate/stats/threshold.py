"""Sequential tests against a fixed bound: a suite's score threshold, or a limit on a mean or a quantile.

A score of at least 0.8 is a mean shortfall (1 - score) of at most 0.2, and a p95 is within its limit when at
most 5% of values are over it. So one test serves them all: is the mean of some non-negative values over a
limit? It assumes only that trials are independent and that a case's distribution does not change during
the run. Cases may differ from each other in any way.

**Sweeps.** The first trial of every case is the first sweep, the second trial of every case is the second,
and so on. A sweep counts only when it is complete, so rerunning the cases that failed cannot bias the result.

**Method.** This is testing by betting (Waudby-Smith and Ramdas 2024). The e-process is the wealth of a bettor
who starts with 1 and bets that the values will be high, at odds that are fair when the mean equals the
limit. By Ville's inequality, that wealth ever reaches 1 / alpha with probability at most alpha, however often
it is looked at. Two betting strategies get half of alpha each:

- One bets on whole sweeps. It detects a flaky agent that is well under its threshold.
- One bets everything on the first sweep's shortfalls repeating, and needs only those cases rerun. It detects
  a deterministic agent that is under by a single case, or by a graded score that never moves.

**Stopping.** A suite whose sweeps meet the limit is MET at once. Otherwise trials are wanted while either
strategy has a fair prospect, and after that the result is TOO_CLOSE. So a flaky agent that is under its
threshold passes whenever its first sweep is lucky, and a deterministic miss by less than about half a case
cannot be proved.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import Enum
from statistics import fmean

from agentgate.record import record

ValuesByCase = Sequence[Sequence[float]]
"""The measured values of each case, in trial order."""

TOLERANCE = 1e-9
"""Keeps floating-point error from deciding: three cases that score 0.7 meet a threshold of 0.7."""

# A test may spend this many trials per case, which is the cost of a baseline.
_TRIAL_BUDGET_PER_CASE = 10
# A tiny suite may spend this many in all, enough to prove that three cases at 0.65 miss a threshold of 0.7.
_MIN_TRIAL_BUDGET = 75
# No single case gets more trials than this.
_MAX_TRIALS_PER_CASE = 30
# The bet sizes that the e-process is averaged over, as shares of the largest bet that cannot lose all the
# wealth. Small bets suit a small miss over many cases.
_POOLED_BET_SIZES = (0.04, 0.12, 0.25, 0.5, 0.9)
_PER_CASE_BET_SIZES = (0.2, 0.45, 0.8)
# Another sweep is run if the expected growth of the log e-value is at least this, times the square root of
# the sweeps so far. It trades the calls spent on an agent that is exactly at its threshold against giving up
# on one that is under it.
_MIN_GROWTH_PER_SWEEP = 0.2
# A chance result seldom repeats this often, so from here on the rest of a proof is asked for in one round.
_REPEATS_BEYOND_CHANCE = 4


class LimitStatus(Enum):
    """How a measured value compares with its threshold or limit."""

    MET = "met"
    TOO_CLOSE = "close"
    """A miss could not be proved. The gate passes, and says that it was too close to call."""
    VIOLATED = "missed"


@record
class LimitResult:
    """The result so far of a test against a threshold or limit."""

    status: LimitStatus
    estimate: float
    """The tested quantity, measured on the complete sweeps."""
    wanted: Mapping[int, int] = field(default_factory=dict)
    """Extra trials to run, by case. It is empty once decided; until then the status is TOO_CLOSE."""
    cases: tuple[int, ...] = ()
    """The cases that each proved it on their own, if it was not proved of the suite as a whole."""


def evaluate_threshold(
    scores: ValuesByCase, threshold: float, *, alpha: float, deterministic: bool = False
) -> LimitResult:
    """Test whether the mean of scores between 0 and 1 is under `threshold`."""
    shortfalls = [[1 - score if score < 1 else 0.0 for score in case] for case in scores]
    result = evaluate_mean_limit(shortfalls, 1 - threshold, alpha=alpha, deterministic=deterministic)
    return LimitResult(result.status, compute_suite_mean(scores, count_sweeps(scores)), result.wanted)


def evaluate_quantile_limit(
    values: ValuesByCase, limit: float, *, quantile: float = 0.95, alpha: float, deterministic: bool = False
) -> LimitResult:
    """Test whether a quantile of the values is over `limit`. The estimate is the nearest-rank quantile."""
    is_over = [[float(value > limit + TOLERANCE) for value in case] for case in values]
    result = evaluate_mean_limit(is_over, 1 - quantile, alpha=alpha, deterministic=deterministic)
    sweeps = count_sweeps(values)
    ascending = sorted(value for case in values for value in case[:sweeps])
    rank = max(1, math.ceil((quantile - TOLERANCE) * len(ascending)))
    return LimitResult(result.status, ascending[rank - 1], result.wanted)


def evaluate_mean_limit(
    values: ValuesByCase, limit: float, *, alpha: float, deterministic: bool = False
) -> LimitResult:
    """Test whether the mean of non-negative values is over `limit`, with every case weighted equally.

    `deterministic` values cannot vary, as with recordings, so they are compared with the limit directly.
    """
    sweeps = count_sweeps(values)
    estimate = compute_suite_mean(values, sweeps)
    if estimate <= limit + TOLERANCE:
        return LimitResult(LimitStatus.MET, estimate)
    if deterministic or limit <= 0:
        return LimitResult(LimitStatus.VIOLATED, estimate)

    log_threshold = math.log(2 / alpha)
    log_e_repeats, wanted = _bet_on_repeats(values, limit, log_threshold)
    if log_e_repeats >= log_threshold or _bet_on_sweeps(values, limit) >= log_threshold:
        return LimitResult(LimitStatus.VIOLATED, estimate)

    max_sweeps = compute_trial_limit(len(values), len(values))
    required_growth = _MIN_GROWTH_PER_SWEEP * math.sqrt(sweeps)
    if sweeps < max_sweeps and _estimate_growth(values, estimate, limit) >= required_growth:
        target = min(max_sweeps, sweeps + max(1, sweeps // 2))
        for index, missing in count_missing_trials(values, target).items():
            wanted[index] = max(missing, wanted.get(index, 0))
    return LimitResult(LimitStatus.TOO_CLOSE, estimate, wanted)


def is_under_threshold(scores: ValuesByCase, threshold: float) -> bool:
    """Return whether the mean score over all trials is under `threshold`, with no allowance for noise."""
    return fmean(compute_case_means(scores)) < threshold - TOLERANCE


def compute_suite_mean(values: ValuesByCase, planned: int = 1) -> float:
    """Return the mean over cases of their first `planned` trials, which reruns of some cases cannot bias."""
    return fmean(compute_case_means(values, planned))


def compute_case_means(values: ValuesByCase, first: int | None = None) -> list[float]:
    """Return each case's mean over its `first` trials, or over all of them."""
    truncated = (case[:first] for case in values)
    return [sum(case) / len(case) for case in truncated]


def count_sweeps(values: ValuesByCase) -> int:
    """Return the number of complete sweeps, which is the number of trials that every case has had."""
    return min(map(len, values))


def compute_trial_limit(rerun_cases: int, total_cases: int) -> int:
    """Return the most trials that one case may have, in a test that reruns `rerun_cases` of the suite."""
    budget = max(_TRIAL_BUDGET_PER_CASE * total_cases, _MIN_TRIAL_BUDGET)
    return min(_MAX_TRIALS_PER_CASE, budget // rerun_cases)


def count_missing_trials(values: ValuesByCase, target: int) -> dict[int, int]:
    """Return the extra trials, by case, that would give every case `target` trials."""
    return {index: target - len(case) for index, case in enumerate(values) if len(case) < target}


def plan_repeats(done: int, needed: int) -> int:
    """Return the total trials to aim for next, for a result seen `done` times that is proved at `needed`."""
    if done >= _REPEATS_BEYOND_CHANCE:
        return needed
    return min(needed, 2 * done)


def _bet_on_repeats(values: ValuesByCase, limit: float, log_threshold: float) -> tuple[float, dict[int, int]]:
    """Return the log e-value for "the first sweep's values repeat", and the trials that could prove it.

    The suite's allowance (the limit times the number of cases) is shared among the cases in proportion to
    their first values. Each later value multiplies the wealth by (value / its share) ** weight, where the
    weight is the case's first value relative to the largest. By the weighted AM-GM inequality, that bet is
    at best fair while the suite is within its allowance.
    """
    suspects = {index: case for index, case in enumerate(values) if case[0] > 0}
    first_values = [case[0] for case in suspects.values()]
    overshoot = math.fsum(first_values) / (limit * len(values))
    if overshoot <= 1:
        return 0.0, {}
    done = min(map(len, suspects.values()))
    repeats = [(case[0], value) for case in suspects.values() for value in case[1:done]]
    if any(value <= 0 for _, value in repeats):
        return -math.inf, {}

    largest = max(first_values)
    log_e_value = sum(first * math.log(overshoot * value / first) for first, value in repeats) / largest
    # Until there is a repeat to measure the growth on, assume that the first values repeat exactly.
    growth_if_exact = sum(first_values) * math.log(overshoot) / largest
    growth = log_e_value / (done - 1) if repeats else growth_if_exact
    if growth * (compute_trial_limit(len(suspects), len(values)) - 1) < log_threshold:
        return log_e_value, {}
    target = plan_repeats(done, 1 + math.ceil(log_threshold / growth))
    return log_e_value, {index: target - len(case) for index, case in suspects.items() if len(case) < target}


def _bet_on_sweeps(values: ValuesByCase, limit: float) -> float:
    """Return the log e-value of the complete sweeps, averaged over several ways to bet.

    The pooled bets treat all cases alike. The per-case bets are on each value's distance from its case's
    earlier mean, so that cases which always pass or always fail add no noise.
    """
    sweeps = list(zip(*values, strict=False))
    pooled_trials = Counter((limit, value) for sweep in sweeps for value in sweep)
    pooled_wealth = [_compute_log_payoff(pooled_trials, limit, size / limit) for size in _POOLED_BET_SIZES]

    per_case_wealth = [0.0] * len(_PER_CASE_BET_SIZES)
    totals: Sequence[float] = sweeps[0]
    for earlier_sweeps, sweep in enumerate(sweeps[1:], 1):
        predictions = (total / earlier_sweeps for total in totals)
        trials = Counter(zip(predictions, sweep, strict=True))
        largest_loss = max(max(totals) / earlier_sweeps, limit)
        for index, size in enumerate(_PER_CASE_BET_SIZES):
            per_case_wealth[index] += _compute_log_payoff(trials, limit, size / largest_loss)
        totals = [total + value for total, value in zip(totals, sweep, strict=True)]

    log_wealths = pooled_wealth + per_case_wealth
    best = max(log_wealths)
    return best + math.log(fmean(math.exp(log_wealth - best) for log_wealth in log_wealths))


def _compute_log_payoff(trials: Counter[tuple[float, float]], limit: float, bet: float) -> float:
    """Return the log payoff of betting on whole sweeps, given as counts of (prediction, value).

    Because 1 + x <= exp(x), the bet is at best fair whatever the predictions are.
    """
    return sum(
        count * (math.log1p(bet * (value - prediction)) + bet * (prediction - limit))
        for (prediction, value), count in trials.items()
    )


def _estimate_growth(values: ValuesByCase, estimate: float, limit: float) -> float:
    """Estimate how much each further sweep would add to the log e-value if the mean stayed at `estimate`."""
    sweeps = count_sweeps(values)
    means = compute_case_means(values, sweeps)
    if sweeps > 1:
        squared_errors = (
            (value - mean) ** 2 for case, mean in zip(values, means, strict=True) for value in case[:sweeps]
        )
        variance = sum(squared_errors) / (sweeps - 1)
    else:
        # first * (first - second) estimates a case's variance, and needs no second trial after a zero.
        second_values = (case[1] if len(case) > 1 else estimate for case in values)
        variance = sum(
            case[0] * (case[0] - second) for case, second in zip(values, second_values, strict=True)
        )
    excess = (estimate - limit) * len(values)
    return excess * excess / (2 * max(variance, 0) + excess * max(means))

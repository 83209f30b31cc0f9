"""Whether a suite's score is under its threshold, or any mean is over its limit.

A score of at least 0.8 is a mean shortfall (1 - score) of at most 0.2, so one test serves both: is the
mean of some non-negative values over a limit? It assumes only that trials are independent and that a
case's chances do not change during the run. Cases may differ from each other in any way.

**Sweeps.** The first trial of every case is the first sweep, the second of every case the second, and so
on. A sweep counts only when it is complete, so re-running the cases that failed cannot tilt the result.

**Evidence** is the log of a gambler's fortune, who starts with 1 and bets that the values will be high,
at odds that are fair when the mean is exactly at the limit. Such a fortune ever reaches 1 / rate at most
`rate` of the time, however often one looks. Two gamblers have half of the rate each:

- One bets on whole sweeps. It finds a flaky agent that is well under its threshold.
- One stakes everything on the first sweep's shortfalls repeating, and needs only those cases re-run. It
  finds a steady agent that is under by a single case, or by a graded score that never moves.

**Stopping.** A suite whose sweeps meet the limit is MET at once. Otherwise trials are wanted while either
gambler has a fair prospect, and then it is CLOSE. So a flaky agent that is under its threshold passes
whenever its first sweep is lucky, and a steady miss by less than about half a case cannot be proved.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import Enum
from statistics import fmean

from agentgate.record import record

Trials = Sequence[Sequence[float]]
"""The values of each case, in trial order."""

TOLERANCE = 1e-9
"""Rounding must not decide: three cases at 0.7 meet a threshold of 0.7."""

# A test may spend ten trials a case, the cost of a baseline. A tiny suite may spend 75 in all, which
# proves that three cases at 0.65 miss 0.7. No single case gets more than 30.
_TRIALS_A_CASE = 10
_TRIALS_FOR_TINY_SUITES = 75
_TRIALS_OF_ONE_CASE = 30
# Shares of the largest stake that cannot ruin the gambler. Small ones suit a small miss on many cases.
_STAKES_ON_THE_SUITE = (0.04, 0.12, 0.25, 0.5, 0.9)
_STAKES_ON_EACH_CASE = (0.2, 0.45, 0.8)
# The evidence that one more sweep must promise, times the root of the sweeps so far. It trades the calls
# spent on an agent that is exactly at its threshold against giving up on one that is under it.
_WORTH_A_SWEEP = 0.2
# Luck seldom repeats this often, so from here the rest of a proof is asked for in one round.
_REPEATS_BEYOND_LUCK = 4


class LimitStatus(Enum):
    MET = "met"
    CLOSE = "close"
    """Too close to call: passes and says so."""
    MISSED = "missed"


@record
class LimitResult:
    standing: LimitStatus
    estimate: float
    """Measured on the complete sweeps."""
    wanted: Mapping[int, int] = field(default_factory=dict)
    """More trials, by case index. Empty once decided; until then the standing is CLOSE."""


def suite_score(scores: Trials, planned: int = 1) -> float:
    """The mean over cases of their first `planned` trials: unbiased whichever cases were re-run."""
    return fmean(case_means(scores, planned))


def history_misses(scores: Trials, threshold: float) -> bool:
    """Whether a baseline, on all of its trials, is itself under the threshold."""
    return fmean(case_means(scores)) < threshold - TOLERANCE


def weigh_threshold(scores: Trials, threshold: float, *, rate: float, exact: bool = False) -> LimitResult:
    """Rule on a floor for the mean of scores in [0, 1]. `exact` values are recordings that cannot vary."""
    shortfalls = [[1 - score if score < 1 else 0.0 for score in case] for case in scores]
    ruling = weigh_mean(shortfalls, 1 - threshold, rate=rate, exact=exact)
    return LimitResult(ruling.standing, suite_score(scores, complete_sweeps(scores)), ruling.wanted)


def weigh_mean(values: Trials, limit: float, *, rate: float, exact: bool = False) -> LimitResult:
    """Rule on a ceiling for the mean of non-negative values, each case weighing once."""
    depth = complete_sweeps(values)
    estimate = suite_score(values, depth)
    if estimate <= limit + TOLERANCE:
        return LimitResult(LimitStatus.MET, estimate)
    if exact or limit <= 0:
        return LimitResult(LimitStatus.MISSED, estimate)
    needed = math.log(2 / rate)
    repeats, wanted = _bet_on_repeats(values, limit, needed)
    if repeats >= needed or _bet_on_sweeps(values, limit) >= needed:
        return LimitResult(LimitStatus.MISSED, estimate)
    most = most_trials(len(values), len(values))
    if depth < most and _promise(values, estimate, limit) >= _WORTH_A_SWEEP * math.sqrt(depth):
        sweeps = top_up(values, min(most, depth + max(1, depth // 2)))
        wanted |= {index: max(more, wanted.get(index, 0)) for index, more in sweeps.items()}
    return LimitResult(LimitStatus.CLOSE, estimate, wanted)


def complete_sweeps(values: Trials) -> int:
    """How many trials every case has had."""
    return min(map(len, values))


def case_means(values: Trials, depth: int | None = None) -> list[float]:
    """Each case's mean over its first `depth` trials, or over all of them."""
    return [sum(kept := case[:depth]) / len(kept) for case in values]


def most_trials(rerun: int, cases: int) -> int:
    """How deep a test may go when it re-runs `rerun` of the suite's cases."""
    return min(_TRIALS_OF_ONE_CASE, max(_TRIALS_A_CASE * cases, _TRIALS_FOR_TINY_SUITES) // rerun)


def top_up(values: Trials, depth: int) -> dict[int, int]:
    """The trials that would bring every case to `depth`."""
    return {index: depth - len(case) for index, case in enumerate(values) if len(case) < depth}


def next_repeat(depth: int, enough: int) -> int:
    """How deep to follow a result that has repeated `depth` times and is proved at `enough`."""
    return enough if depth >= _REPEATS_BEYOND_LUCK else min(enough, 2 * depth)


def _bet_on_repeats(values: Trials, limit: float, needed: float) -> tuple[float, dict[int, int]]:
    """The evidence that the first sweep's values keep coming, and the trials that could complete it.

    Each later value multiplies the fortune by (value / its share of the allowance) ** (its size, at most
    1). By the inequality of weighted means, that is fair at best while the suite is within its allowance.
    """
    suspects = {index: case for index, case in enumerate(values) if case[0] > 0}
    first = [case[0] for case in suspects.values()]
    excess = math.fsum(first) / (limit * len(values))
    if excess <= 1:
        return 0.0, {}
    depth = min(map(len, suspects.values()))
    later = [(case[0], value) for case in suspects.values() for value in case[1:depth]]
    if any(value <= 0 for _, value in later):
        return -math.inf, {}
    evidence = sum(start * math.log(excess * value / start) for start, value in later) / max(first)
    gain = evidence / (depth - 1) if later else sum(first) * math.log(excess) / max(first)
    if gain * (most_trials(len(suspects), len(values)) - 1) < needed:
        return evidence, {}
    target = next_repeat(depth, 1 + math.ceil(needed / gain))
    return evidence, {index: target - len(case) for index, case in suspects.items() if len(case) < target}


def _bet_on_sweeps(values: Trials, limit: float) -> float:
    """The evidence in the complete sweeps, with the fortune spread evenly over several ways to bet.

    Some treat all cases alike. The others bet on each case's distance from its own earlier mean, so that
    cases which always pass or always fail add no noise.
    """
    sweeps = list(zip(*values, strict=False))
    pooled = Counter((limit, value) for sweep in sweeps for value in sweep)
    on_suite = [_winnings(pooled, limit, stake / limit) for stake in _STAKES_ON_THE_SUITE]
    on_cases = [0.0] * len(_STAKES_ON_EACH_CASE)
    totals: Sequence[float] = sweeps[0]
    for seen, sweep in enumerate(sweeps[1:], 1):
        guessed = Counter(zip((total / seen for total in totals), sweep, strict=True))
        largest = max(max(totals) / seen, limit)
        for index, stake in enumerate(_STAKES_ON_EACH_CASE):
            on_cases[index] += _winnings(guessed, limit, stake / largest)
        totals = [total + value for total, value in zip(totals, sweep, strict=True)]
    fortunes = on_suite + on_cases
    best = max(fortunes)
    return best + math.log(fmean(math.exp(fortune - best) for fortune in fortunes))


def _winnings(trials: Counter[tuple[float, float]], limit: float, stake: float) -> float:
    """The log gain on whole sweeps of (guess, value). Fair at best for any guesses, as 1 + x <= exp(x)."""
    return sum(
        count * (math.log1p(stake * (value - guess)) + stake * (guess - limit))
        for (guess, value), count in trials.items()
    )


def _promise(values: Trials, estimate: float, limit: float) -> float:
    """Roughly the evidence that each sweep would add if the mean stayed at `estimate`."""
    depth = complete_sweeps(values)
    means = case_means(values, depth)
    if depth > 1:
        pairs = zip(values, means, strict=True)
        noise = sum((value - mean) ** 2 for case, mean in pairs for value in case[:depth]) / (depth - 1)
    else:
        # first * (first - second) estimates a case's variance, and needs no second trial after a zero.
        noise = sum(case[0] * (case[0] - (case[1] if len(case) > 1 else estimate)) for case in values)
    excess = (estimate - limit) * len(values)
    return excess * excess / (2 * max(noise, 0) + excess * max(means))

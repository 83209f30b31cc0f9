"""A permutation test of whether an agent's replies have drifted from a reference, or only vary as before.

Each reply is a set of features, such as its words, and two replies are compared by their Jaccard distance
(Jaccard 1912). Each trial gets an *outlier score*: its mean distance from the other trials of its case, old
and new alike. The only assumption is that an unchanged case's old and new trials are exchangeable, so that
the side with fewer trials is a random draw from the case's pool.

The test (Ernst 2004) is stratified by case, and its statistic is the sum of that side's outlier scores. The
Chernoff bound (Chernoff 1952) gives the p-value without any random shuffling, and errs towards "no drift".
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from agentgate.record import record
from agentgate.stats.distributions import subset_sum_cumulant

Features = frozenset[Hashable]
"""What one trial said or did, such as the words of its reply."""

# At most this many trials of a case are used from each side, because every two of them are compared.
_MAX_TRIALS_PER_SIDE = 10
# The Chernoff bound holds at every tilt, and the best of these is used.
_TILTS = tuple(2.0**power for power in range(-6, 13))
# Outlier scores are rounded to this many decimals, so that floating-point error does not break their ties.
_SCORE_DECIMALS = 9


@record
class ReplyDrift:
    """How far new replies are from old ones. Similarities are mean Jaccard indices, from 0 to 1."""

    similarity: float
    """The similarity of a new trial and an old trial of the same case."""
    reference_similarity: float | None
    """The similarity of two old trials of the same case. It is None if no case has two."""
    p_value: float
    """An upper bound on the probability of a result like this without drift."""
    min_p_value: float
    """The p-value of the clearest drift that these trials could have shown."""
    excess_distances: tuple[float, ...]
    """For each case, how much further its new trials are from the old ones than those are from each other."""


class _CaseDistances(NamedTuple):
    between: float
    """The mean distance between an old trial and a new one."""
    within_old: float | None
    """The mean distance between two old trials, if there are two."""
    outlier_scores: list[float]
    """The score of each trial in the case's pool, starting with those of the smaller side."""
    drawn: int
    """How many of the pool's trials are from the smaller side."""


def measure_reply_drift(
    before: Iterable[Sequence[Features]], after: Iterable[Sequence[Features]]
) -> ReplyDrift:
    """Compare the old and new trials of each case. Every case needs at least one trial on each side."""
    # Cases with the same scores have the same null distribution, which is then computed only once.
    pools: Counter[tuple[tuple[float, ...], int]] = Counter()
    between = []
    within_old = []
    excess = []
    observed = 0.0
    for old, new in zip(before, after, strict=True):
        case = _measure_case(old[-_MAX_TRIALS_PER_SIDE:], new[:_MAX_TRIALS_PER_SIDE])
        between.append(case.between)
        if case.within_old is not None:
            within_old.append(case.within_old)
        excess.append(case.between - (case.within_old or 0.0))
        if len(set(case.outlier_scores)) > 1:
            pools[tuple(sorted(case.outlier_scores)), case.drawn] += 1
            observed += sum(case.outlier_scores[: case.drawn])

    # The surprisal is -log of the p-value.
    surprisal = 0.0
    for tilt in _TILTS:
        cumulant = sum(
            cases * subset_sum_cumulant(pool, drawn, tilt) for (pool, drawn), cases in pools.items()
        )
        exponent = tilt * observed - cumulant
        # The exponent is concave in the tilt, so once it stops growing it has passed its peak.
        if exponent <= surprisal and tilt >= 1:
            break
        surprisal = max(surprisal, exponent)
    max_surprisal = sum(cases * _compute_max_surprisal(pool, drawn) for (pool, drawn), cases in pools.items())
    return ReplyDrift(
        similarity=1 - fmean(between),
        reference_similarity=1 - fmean(within_old) if within_old else None,
        p_value=math.exp(-surprisal),
        min_p_value=math.exp(-max_surprisal),
        excess_distances=tuple(excess),
    )


def _measure_case(old: Sequence[Features], new: Sequence[Features]) -> _CaseDistances:
    trials = [*old, *new]
    if len(set(trials)) == 1:
        return _CaseDistances(0.0, 0.0 if len(old) > 1 else None, [], 0)
    distances = [[0.0] * len(trials) for _ in trials]
    for one, other in combinations(range(len(trials)), 2):
        shared = len(trials[one] & trials[other])
        distance = 1 - shared / (len(trials[one]) + len(trials[other]) - shared)
        distances[one][other] = distances[other][one] = distance

    old_rows = distances[: len(old)]
    between = sum(sum(row[len(old) :]) for row in old_rows) / (len(old) * len(new))
    within_old = None
    if len(old) > 1:
        within_old = sum(sum(row[: len(old)]) for row in old_rows) / math.perm(len(old), 2)

    smaller, larger = sorted((range(len(old), len(trials)), range(len(old))), key=len)
    # Two sides of equal size would have equal scores however far apart they were, so the smaller side is cut
    # to less than half of the larger.
    drawn = smaller[: max(1, (len(larger) - 1) // 2)]
    pool = [*drawn, *larger]
    scores = [
        round(sum(distances[one][other] for other in pool) / (len(pool) - 1), _SCORE_DECIMALS) for one in pool
    ]
    return _CaseDistances(between, within_old, scores, len(drawn))


def _compute_max_surprisal(pool: Sequence[float], drawn: int) -> float:
    """Return -log of the probability of drawing the highest scores of a sorted pool, allowing for ties."""
    lowest_drawn = pool[-drawn]
    tied_draws = math.comb(pool.count(lowest_drawn), pool[-drawn:].count(lowest_drawn))
    return math.log(math.comb(len(pool), drawn) / tied_draws)

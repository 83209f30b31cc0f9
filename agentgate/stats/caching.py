"""Tests of whether repeats of a case are copies of an earlier reply, as a cache gives, and not new trials.

Many agents give the same reply every time, so a repeat proves nothing by itself. A cache shows in two ways:

- Replies repeat within one run more often than the baseline has them. This is measured by a likelihood ratio,
  on replies that passed, since a case that has really broken may well give one new reply again and again.
- A flaky case's passes and failures come in streaks. This is a runs test (Wald and Wolfowitz 1940), and works
  even where there are only two replies.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from agentgate.stats.distributions import log_sum_exp

Replies = Sequence[tuple[str, bool]]
"""The digest of each trial's reply, and whether the trial passed, oldest first."""

# The probabilities of a copy that are tried, each with the same weight.
_COPY_RATES = (0.5, 0.95)
# A change may mend or reword one case for good, so the ratio of any one case is at most this.
_LOG_MAX_CASE_RATIO = math.log(6)
# Streaks count if outcomes switch at most this often, as a share of what chance gives, and by this many
# standard deviations. A history of many merges is a little streaky without any cache.
_MAX_SWITCH_SHARE = 0.75
_MIN_DEVIATIONS = 2.4


def compute_log_cache_ratio(cases: Iterable[tuple[Sequence[str], Replies]]) -> float:
    """Return the log likelihood ratio for a cache, given each case's baseline digests and new replies."""
    totals = [-math.log(len(_COPY_RATES))] * len(_COPY_RATES)
    for baseline, replies in cases:
        repeats = _list_repeats(baseline, replies)
        for position, rate in enumerate(_COPY_RATES):
            log_ratio = sum(
                math.log(rate / chance + 1 - rate) if is_copy else math.log(1 - rate)
                for is_copy, chance in repeats
            )
            totals[position] += min(log_ratio, _LOG_MAX_CASE_RATIO)
    return log_sum_exp(totals)


def estimate_repeat_chance(baseline: Sequence[str], replies: Replies) -> float | None:
    """Return the probability that an independent trial gives the first or the last of these replies again.

    It is None unless both passed.
    """
    if not replies or not (replies[0][1] and replies[-1][1]):
        return None
    digests = {replies[0][0], replies[-1][0]}
    # Older trials may come from before the agent's wording changed.
    start = next((position for position, digest in enumerate(baseline) if digest in digests), 0)
    known = [*baseline[start:], *(digest for digest, _ in replies)]
    return sum(digest in digests for digest in known) / len(known)


def has_streaks(sequences: Iterable[Sequence[bool]]) -> bool:
    """Return whether outcomes switch between pass and fail clearly less often than in a random order."""
    switches = expected = variance = 0.0
    for outcomes in sequences:
        trials = len(outcomes)
        mean = 2 * sum(outcomes) * (trials - sum(outcomes)) / max(trials, 1)
        if mean:
            switches += sum(earlier != later for earlier, later in pairwise(outcomes))
            expected += mean
            variance += mean * (mean - 1) / (trials - 1)
    is_clear = expected - switches > _MIN_DEVIATIONS * math.sqrt(variance)
    return is_clear and switches <= _MAX_SWITCH_SHARE * expected


def _list_repeats(baseline: Sequence[str], replies: Replies) -> list[tuple[bool, float]]:
    """Return, for each reply that can tell, whether it looks like a copy and how likely that is by chance."""
    repeats = []
    for position in range(1, len(replies)):
        chance = estimate_repeat_chance(baseline, replies[:position])
        if chance is not None and chance < 1:
            repeats.append((replies[position][0] in (replies[0][0], replies[position - 1][0]), chance))
    return repeats

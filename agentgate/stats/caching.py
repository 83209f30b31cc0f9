"""A test of whether repeats of a case are copies of an earlier reply, as a cache gives, and not new trials.

Many agents give the same reply every time, so a repeat proves nothing by itself. A cache shows in replies
that repeat within one run more often than the baseline has them. Only replies that passed are looked at,
since a case that has really broken may well give one new reply again and again.

The statistic is a likelihood ratio of "a repeat copies an earlier reply" against "it is drawn as the
baseline's replies were".
"""

import math
from collections.abc import Iterable, Sequence

from agentgate.stats.distributions import log_sum_exp

Replies = Sequence[tuple[str, bool]]
"""The digest of each trial's reply, and whether the trial passed, oldest first."""

# The probabilities of a copy that are tried, each with the same weight.
_COPY_RATES = (0.5, 0.95)
# The probability given to a reply that the baseline does not have.
_UNSEEN_REPLY_RATE = 0.02
# A change may mend or reword one case for good, so the ratio of any one case is at most this.
_LOG_MAX_CASE_RATIO = math.log(6)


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
    recent = baseline[start:]
    return max(sum(digest in digests for digest in recent) / max(len(recent), 1), _UNSEEN_REPLY_RATE)


def _list_repeats(baseline: Sequence[str], replies: Replies) -> list[tuple[bool, float]]:
    """Return, for each reply that can tell, whether it looks like a copy and how likely that is by chance."""
    repeats = []
    for position in range(1, len(replies)):
        chance = estimate_repeat_chance(baseline, replies[:position])
        if chance is not None and chance < 1:
            repeats.append((replies[position][0] in (replies[0][0], replies[position - 1][0]), chance))
    return repeats

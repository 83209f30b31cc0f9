"""One-sided tests that compare two proportions, such as a pass rate before and after.

Fisher's exact test (Fisher 1935) finds fixed cases, and the slow decay of one case. A sequential form of it,
which asks for more trials, finds contract violations that became more frequent.
"""

import math
from functools import lru_cache

from agentgate.stats.distributions import hypergeometric_tail
from agentgate.stats.tally import Tally

# Repeating Fisher's test after every trial gives chance more opportunities, so alpha is divided by this.
# Enumerating every path shows that the overall error then stays within alpha, up to 50 trials on each side.
_REPEATED_LOOKS_CORRECTION = 4


@lru_cache(maxsize=1 << 12)
def fisher_p_value(before: Tally, after: Tally) -> float:
    """Return the probability that `after` gets this few of the passes, if both have the same pass rate."""
    passes, trials = before.plus(after)
    ways = sum(
        math.comb(after.trials, count) * math.comb(before.trials, passes - count)
        for count in range(after.passes + 1)
    )
    return ways / math.comb(trials, passes)


@lru_cache(maxsize=1 << 12)
def evaluate_frequency_increase(
    before: Tally, now: Tally, *, alpha: float, max_trials: int = 20
) -> tuple[bool, int]:
    """Test sequentially whether an event, counted in `Tally.passes`, has become more frequent.

    Returns whether that is proved, and the number of extra trials wanted. Trials are wanted only while
    `max_trials` in all, at the frequency seen so far, would prove it.
    """

    def is_significant(tally: Tally) -> bool:
        pooled = before.plus(tally)
        p_value = hypergeometric_tail(tally.passes, tally.trials, pooled.passes, pooled.trials)
        return p_value <= alpha / _REPEATED_LOOKS_CORRECTION

    if is_significant(now):
        return True, 0
    frequency = now.rate if now.trials else 1.0
    for extra in range(1, max_trials - now.trials + 1):
        if is_significant(now.plus(Tally(math.ceil(frequency * extra), extra))):
            # The trials at most double in one round, so that a chance streak ends cheaply.
            return False, min(extra, max(now.trials, 1))
    return False, 0

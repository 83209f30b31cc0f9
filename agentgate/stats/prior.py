"""What each case's true pass rate may be, given its baseline and the rest of the suite.

Ten passes in ten mean "nearly always" in a suite where every case does that, and "probably lucky" in one
where most cases pass eight times in ten. So one distribution of pass rates is fitted to the whole suite,
and each case's own counts then narrow it.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import mul

from agentgate.stats.tally import Tally

# Finer towards the ends, where real suites keep most of their cases. Neither end is reached, so no
# outcome is ever impossible.
RATES = (0.002, 0.02, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.78, 0.85, 0.9, 0.95, 0.98, 0.995, 0.9999)
# Imagined cases spread over all rates. They keep a suite from ruling out a kind of case it has not shown,
# and the fit to a few dozen cases from following their luck.
IMAGINED_CASES = 8.0
# The fit moves very little after this many steps.
FIT_STEPS = 30
# Stands in for a probability that underflows, so that its logarithm exists.
TINY = 1e-300


def _vague() -> tuple[float, ...]:
    """Jeffreys' distribution, as the mass nearest to each of `RATES`."""
    edges = [0.0, *((low + high) / 2 for low, high in pairwise(RATES)), 1.0]
    below = [2 / math.pi * math.asin(math.sqrt(edge)) for edge in edges]
    return tuple(high - low for low, high in pairwise(below))


VAGUE = _vague()


@lru_cache(maxsize=1 << 15)
def _likelihood(tally: Tally, kept: float) -> tuple[float, tuple[float, ...]]:
    """The chance of a sequence with these counts at each rate times `kept`: a log scale, and multipliers."""
    logs = [tally.passes * math.log(kept * p) + tally.failures * math.log1p(-kept * p) for p in RATES]
    top = max(logs)
    return top, tuple(math.exp(value - top) for value in logs)


class Belief:
    """A distribution for one case's pass rate."""

    def __init__(self, weights: Sequence[float]) -> None:
        total = sum(weights)
        self.weights = [weight / total for weight in weights]
        self.mean: float = sum(map(mul, self.weights, RATES))

    @cached_property
    def variance(self) -> float:
        return sum([weight * (p - self.mean) ** 2 for weight, p in zip(self.weights, RATES, strict=True)])

    def after(self, tally: Tally, kept: float = 1.0) -> "Belief":
        """The belief once `tally` has been seen from an agent that keeps the share `kept` of its passes."""
        shape = _likelihood(tally, kept)[1]
        return Belief([weight * chance + TINY for weight, chance in zip(self.weights, shape, strict=True)])

    def log_chance(self, tally: Tally, kept: float = 1.0) -> float:
        """The log probability of one sequence with these counts, if the case keeps `kept` of its passes."""
        scale, shape = _likelihood(tally, kept)
        return scale + math.log(sum(map(mul, self.weights, shape)) + TINY)


def fit_prior(cases: Mapping[Tally, int]) -> Belief:
    """The distribution of pass rates in a suite, from how many cases have each tally (by EM)."""
    tallies = sorted(cases)
    counts = [cases[tally] for tally in tallies]
    rows = [_likelihood(tally, 1.0)[1] for tally in tallies]
    columns = list(zip(*rows, strict=True))
    weights: Sequence[float] = VAGUE
    for _ in range(FIT_STEPS if rows else 0):
        pulls = [count / sum(map(mul, weights, row)) for count, row in zip(counts, rows, strict=True)]
        weights = [
            weight * sum(map(mul, pulls, column)) + IMAGINED_CASES * vague
            for weight, column, vague in zip(weights, columns, VAGUE, strict=True)
        ]
    return Belief(weights)


class OneRate:
    """The simplest rival to a fitted prior: every case has the same rate, and the rest was luck.

    A few dozen cases cannot rule it out. If it holds, those that scored best in the baseline fall back to
    the common rate on every pull request, which looks like a drop.
    """

    def __init__(self, cases: Mapping[Tally, int], fitted: Belief) -> None:
        self._passes = sum(tally.passes * count for tally, count in cases.items())
        self._failures = sum(tally.failures * count for tally, count in cases.items())
        self._baseline = _log_beta(self._passes, self._failures)
        rival = sum([count * fitted.log_chance(tally) for tally, count in sorted(cases.items())])
        self.log_odds = min(self._baseline - rival, 0.0)
        self.rate = (self._passes + 1) / (self._passes + self._failures + 2)
        self.error = math.sqrt(self.rate * (1 - self.rate) / (self._passes + self._failures + 3))

    def log_unchanged(self, passes: float, failures: float) -> float:
        """The log probability of the pooled trials, times the odds that the baseline gives this account."""
        return self.log_odds + _log_beta(self._passes + passes, self._failures + failures) - self._baseline

    def log_dropped(self, passes: float, failures: float, kept: float) -> float:
        """The same, if only the share `kept` of the passes is left."""
        return self.log_odds + passes * math.log(kept * self.rate) + failures * math.log1p(-kept * self.rate)


def _log_beta(passes: float, failures: float) -> float:
    """The log probability of a sequence with these counts, when every rate is equally likely."""
    return math.lgamma(passes + 1) + math.lgamma(failures + 1) - math.lgamma(passes + failures + 2)


def log_sum(logs: Sequence[float]) -> float:
    """The logarithm of a sum, from the logarithms of its terms."""
    top = max(logs, default=-math.inf)
    if top == -math.inf:
        return top
    return top + math.log(sum([math.exp(value - top) for value in logs]))

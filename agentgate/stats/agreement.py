"""How well a judge's verdicts agree with labels: a confusion matrix and Cohen's kappa (Cohen 1960)."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

from agentgate.stats.intervals import Interval
from agentgate.stats.tally import Tally

# Added to each cell for the interval, so that perfect agreement on a few rows does not look certain.
_PSEUDO_COUNT = 0.5


class ConfusionMatrix(NamedTuple):
    """The number of rows with each combination of label and verdict."""

    both_pass: int
    only_label_passes: int
    only_judge_passes: int
    both_fail: int

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[bool, bool]]) -> "ConfusionMatrix":
        """Count (label, verdict) pairs."""
        rows = list(pairs)
        return cls(
            both_pass=rows.count((True, True)),
            only_label_passes=rows.count((True, False)),
            only_judge_passes=rows.count((False, True)),
            both_fail=rows.count((False, False)),
        )

    @property
    def agreement(self) -> Tally:
        """The rows on which the judge and the label agree, out of all rows."""
        return Tally(self.both_pass + self.both_fail, sum(self))


class _CellShares(NamedTuple):
    """A confusion matrix as shares of its total."""

    both_pass: float
    only_label_passes: float
    only_judge_passes: float
    both_fail: float

    @property
    def label_pass_rate(self) -> float:
        return self.both_pass + self.only_label_passes

    @property
    def judge_pass_rate(self) -> float:
        return self.both_pass + self.only_judge_passes

    @property
    def chance_agreement(self) -> float:
        """The agreement to expect if labels and verdicts were independent."""
        label, judge = self.label_pass_rate, self.judge_pass_rate
        return label * judge + (1 - label) * (1 - judge)

    @property
    def kappa(self) -> float | None:
        chance = self.chance_agreement
        if chance >= 1:
            return None
        return (self.both_pass + self.both_fail - chance) / (1 - chance)


def estimate_kappa(counts: ConfusionMatrix, *, confidence: float = 0.95) -> Interval | None:
    """Return Cohen's kappa, the agreement beyond chance, with a large-sample confidence interval.

    Returns None if every label and every verdict is the same, where kappa is undefined.
    """
    estimate = _normalize(counts).kappa
    if estimate is None:
        return None
    smoothed = [cell + _PSEUDO_COUNT for cell in counts]
    shares = _normalize(smoothed)
    margin = NormalDist().inv_cdf((1 + confidence) / 2) * _compute_standard_error(shares, sum(smoothed))
    center = shares.kappa or 0.0
    low = max(-1.0, min(estimate, center - margin))
    high = min(1.0, max(estimate, center + margin))
    return Interval(estimate, low, high)


def _normalize(cells: Sequence[float]) -> _CellShares:
    total = sum(cells)
    return _CellShares(*(cell / total for cell in cells))


def _compute_standard_error(shares: _CellShares, rows: float) -> float:
    """Return the standard error of kappa for a two-by-two table (Fleiss, Cohen and Everitt 1969)."""
    label, judge = shares.label_pass_rate, shares.judge_pass_rate
    chance = shares.chance_agreement
    complement = 1 - (shares.kappa or 0.0)
    diagonal = (
        shares.both_pass * (1 - (label + judge) * complement) ** 2
        + shares.both_fail * (1 - (2 - label - judge) * complement) ** 2
    )
    off_diagonal = complement**2 * (
        shares.only_label_passes * (judge + 1 - label) ** 2
        + shares.only_judge_passes * (1 - judge + label) ** 2
    )
    variance = diagonal + off_diagonal - (1 - complement - chance * complement) ** 2
    return math.sqrt(max(variance, 0.0) / rows) / (1 - chance)

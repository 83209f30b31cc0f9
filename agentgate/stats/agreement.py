"""How well a judge's verdicts agree with labels."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

from agentgate.stats.intervals import Interval
from agentgate.stats.tally import Tally


class ConfusionMatrix(NamedTuple):
    both_pass: int
    only_label_passes: int
    only_judge_passes: int
    both_fail: int

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[bool, bool]]) -> "ConfusionMatrix":
        """From (label, verdict) pairs."""
        seen = list(pairs)
        return cls(*(seen.count((label, verdict)) for label in (True, False) for verdict in (True, False)))

    @property
    def agreement(self) -> Tally:
        return Tally(self.both_pass + self.both_fail, sum(self))


def estimate_kappa(counts: ConfusionMatrix, *, confidence: float = 0.95) -> Interval | None:
    """Cohen's kappa: the agreement beyond chance. None when both sides only ever say the same one thing."""
    estimate = _kappa(counts)
    if estimate is None:
        return None
    # Half a row in each cell keeps perfect agreement on a few rows from looking certain.
    padded = [cell + 0.5 for cell in counts]
    margin = NormalDist().inv_cdf((1 + confidence) / 2) * _standard_error(padded)
    centre = _kappa(padded) or 0.0
    return Interval(
        estimate, max(-1.0, min(estimate, centre - margin)), min(1.0, max(estimate, centre + margin))
    )


def _shares(cells: Iterable[float]) -> tuple[list[float], float, float]:
    """Each cell's share, and the share of passes among the labels and among the verdicts."""
    counts = list(cells)
    shares = [cell / sum(counts) for cell in counts]
    return shares, shares[0] + shares[1], shares[0] + shares[2]


def _kappa(cells: Iterable[float]) -> float | None:
    shares, labels, verdicts = _shares(cells)
    chance = labels * verdicts + (1 - labels) * (1 - verdicts)
    return (shares[0] + shares[3] - chance) / (1 - chance) if chance < 1 else None


def _standard_error(cells: list[float]) -> float:
    """The large-sample formula of Fleiss, Cohen and Everitt, for a table of two by two."""
    (yes, missed, lenient, no), labels, verdicts = _shares(cells)
    chance = labels * verdicts + (1 - labels) * (1 - verdicts)
    slack = 1 - (_kappa(cells) or 0.0)
    agreeing = yes * (1 - (labels + verdicts) * slack) ** 2 + no * (1 - (2 - labels - verdicts) * slack) ** 2
    differing = slack**2 * (missed * (verdicts + 1 - labels) ** 2 + lenient * (1 - verdicts + labels) ** 2)
    variance = agreeing + differing - (1 - slack - chance * slack) ** 2
    return math.sqrt(max(variance, 0.0) / sum(cells)) / (1 - chance)

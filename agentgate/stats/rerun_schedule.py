"""Which cases to run again when a broad drop is suspected, and when to give the suspicion up."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from agentgate.stats.e_values import DEPTH
from agentgate.stats.tally import Tally

# A failure says most where it was least expected. Cases in the most reliable quarter are run in every
# sweep, and a case with under this share of their signal is not run again at all. The net is wide
# because the very best scores of a baseline are also its luckiest, and fall back with no change at all.
REFERENCE_QUANTILE = 0.25
FAINTEST_SIGNAL = 0.45
# The drop at which signals are compared, as the share of passes kept.
TYPICAL_DROP = 0.85
# A suspected drop gets about this many trials in all, within these limits for one case.
SWEEP_TRIALS = 1000
FEWEST_SWEEPS = 4
MOST_SWEEPS = 40
# A small suite says little about its own prior, and deep sweeps would test that rather than the agent.
# So it gets no more sweeps than it has cases, or this many.
SMALL_SUITE_SWEEPS = 10
# Rounds smaller than this cost more in waiting than they save in calls.
SMALLEST_ROUND = 12
# Above 1, the pace starts slowly, which leaves room for a real drop that has an unlucky start.
PATIENCE = 2.0


class Stage(NamedTuple):
    trials: Mapping[Tally, int]  # for a case with each baseline, in all
    pace: float  # the evidence it takes to go on from here


class Sweeps:
    """The stages in which a set of cases is examined.

    The evidence must keep pace with a line from `dismiss`, after one trial a case, to `bar` at the last
    stage. Most unchanged pull requests fall behind at once, and a real drop seldom does.
    """

    def __init__(self, cases: Mapping[Tally, tuple[float, int]], *, dismiss: float, bar: float) -> None:
        """`cases` gives the expected pass rate and the number of cases for each baseline tally."""
        effort = _efforts(cases)
        size = sum(effort[tally] * count for tally, (_, count) in cases.items())
        most = min(max(sum(count for _, count in cases.values()), SMALL_SUITE_SWEEPS), MOST_SWEEPS)
        last = min(max(round(SWEEP_TRIALS / size), FEWEST_SWEEPS), most)
        levels = [1]
        while levels[-1] < last:
            levels.append(min(levels[-1] + max(1, levels[-1] // 2, round(SMALLEST_ROUND / size)), last))
        self.stages = [
            Stage(
                {tally: 1 + round(share * (level - 1)) for tally, share in effort.items()},
                dismiss + (bar - dismiss) * (_learnt(level) / _learnt(last)) ** PATIENCE,
            )
            for level in levels
        ]

    def next_stage(self, seen: Iterable[tuple[Tally, Tally]], evidence: float) -> Mapping[Tally, int]:
        """The trials each case should have next, from (baseline, seen) pairs. Empty when giving up."""
        swept = [(baseline, now) for baseline, now in seen if self.stages[-1].trials[baseline] > 1]
        # With no failure there is nothing to suspect, however small the suite.
        if any(now.failures for _, now in swept):
            for done, stage in pairwise(self.stages):
                if any(now.trials < stage.trials[baseline] for baseline, now in swept):
                    return stage.trials if evidence >= done.pace else {}
        return {}


def _learnt(level: int) -> float:
    """The information gained since the first trial. It levels off, as the baseline's own error takes over."""
    return level / (level + DEPTH) - 1 / (1 + DEPTH)


def _efforts(cases: Mapping[Tally, tuple[float, int]]) -> dict[Tally, float]:
    """The share of the sweeps that each case joins, by its signal-to-noise ratio (Neyman allocation)."""
    signal = {tally: math.sqrt(mean / (1 - TYPICAL_DROP * mean)) for tally, (mean, _) in cases.items()}
    left = REFERENCE_QUANTILE * sum(count for _, count in cases.values())
    for tally in sorted(signal, key=signal.__getitem__, reverse=True):
        reference = signal[tally]
        left -= cases[tally][1]
        if left <= 0:
            break
    return {
        tally: min(max((value / reference - FAINTEST_SIGNAL) / (1 - FAINTEST_SIGNAL), 0.0), 1.0)
        for tally, value in signal.items()
    }

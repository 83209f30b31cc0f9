"""Which cases to run again when a broad drop is suspected, and when to give up on the suspicion.

This is a group-sequential design with a futility boundary: trials are added in stages, and the test stops as
soon as its e-value falls under the boundary. Stopping early can miss a drop, but never causes a false block.
The trials go to the cases with the best signal-to-noise ratio, in the spirit of Neyman allocation
(Neyman 1934).
"""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from agentgate.stats.e_values import FULL_BASELINE_TRIALS
from agentgate.stats.tally import Tally

# A failure is most informative where it was least expected. This share of the cases, the most reliable
# ones, is run in every sweep.
_ALWAYS_RERUN_SHARE = 0.25
# A case with less than this share of their signal is not rerun at all. The cut-off is low because the best
# scores of a baseline are also its luckiest, and regress to the mean when nothing has changed.
_MIN_RELATIVE_SIGNAL = 0.45
# The size of drop at which the cases' signals are compared.
_TYPICAL_RETENTION = 0.85
# A suspected drop gets about this many trials in all, within these limits on the number of sweeps.
_TRIAL_BUDGET = 1000
_MIN_SWEEPS = 4
_MAX_SWEEPS = 40
# A small suite says little about its own prior, and many sweeps would test the prior and not the agent. So
# a suite gets no more sweeps than it has cases, or than this if it has fewer cases.
_SMALL_SUITE_SWEEPS = 10
# A stage with fewer trials than this costs more in waiting than it saves in calls.
_MIN_STAGE_TRIALS = 12
# With an exponent above 1 the boundary rises slowly at first, which spares a real drop that starts unluckily.
_BOUNDARY_EXPONENT = 2.0


class CaseClassSize(NamedTuple):
    """The cases that share one baseline tally: their posterior mean pass rate, and how many there are."""

    pass_rate: float
    cases: int


class RerunStage(NamedTuple):
    """One stage of a `RerunSchedule`."""

    trials: Mapping[Tally, int]
    """The total trials that a case has by the end of this stage, by its baseline tally."""
    log_boundary: float
    """The log e-value that is needed to go on from this stage."""


class RerunSchedule:
    """The stages in which a set of cases is rerun.

    The boundary rises from `log_futility`, after one trial of each case, to `log_threshold` at the last
    stage. Most unchanged pull requests fall under it at once, and a real drop seldom does.
    """

    def __init__(
        self, classes: Mapping[Tally, CaseClassSize], *, log_futility: float, log_threshold: float
    ) -> None:
        allocation = _allocate_sweeps(classes)
        sweep_counts = _plan_sweep_counts(classes, allocation)
        final_information = _estimate_information(sweep_counts[-1])
        self.stages: list[RerunStage] = []
        for sweeps in sweep_counts:
            trials = {tally: 1 + round(share * (sweeps - 1)) for tally, share in allocation.items()}
            progress = (_estimate_information(sweeps) / final_information) ** _BOUNDARY_EXPONENT
            self.stages.append(RerunStage(trials, log_futility + (log_threshold - log_futility) * progress))

    def find_next_stage(
        self, cases: Iterable[tuple[Tally, Tally]], log_e_value: float
    ) -> Mapping[Tally, int]:
        """Return the total trials that each case should have next, by baseline tally, or nothing to stop.

        `cases` holds the baseline tally and the observed tally of each case.
        """
        final_trials = self.stages[-1].trials
        scheduled = [(baseline, observed) for baseline, observed in cases if final_trials[baseline] > 1]
        # Without a failure there is nothing to suspect, however small the suite is.
        if not any(observed.failures for _, observed in scheduled):
            return {}
        for finished, stage in pairwise(self.stages):
            if any(observed.trials < stage.trials[baseline] for baseline, observed in scheduled):
                if log_e_value >= finished.log_boundary:
                    return stage.trials
                break
        return {}


def _plan_sweep_counts(
    classes: Mapping[Tally, CaseClassSize], allocation: Mapping[Tally, float]
) -> list[int]:
    """Return the number of sweeps completed by the end of each stage. It grows by about half each time."""
    trials_per_sweep = sum(allocation[tally] * size.cases for tally, size in classes.items())
    total_cases = sum(size.cases for size in classes.values())
    max_sweeps = min(max(total_cases, _SMALL_SUITE_SWEEPS), _MAX_SWEEPS)
    last = min(max(round(_TRIAL_BUDGET / trials_per_sweep), _MIN_SWEEPS), max_sweeps)
    counts = [1]
    while counts[-1] < last:
        step = max(1, counts[-1] // 2, round(_MIN_STAGE_TRIALS / trials_per_sweep))
        counts.append(min(counts[-1] + step, last))
    return counts


def _estimate_information(sweeps: int) -> float:
    """Return the information gained since the first sweep, which the baseline's own error limits."""
    return sweeps / (sweeps + FULL_BASELINE_TRIALS) - 1 / (1 + FULL_BASELINE_TRIALS)


def _allocate_sweeps(classes: Mapping[Tally, CaseClassSize]) -> dict[Tally, float]:
    """Return the share of the sweeps that a case takes part in, from 0 to 1, by its baseline tally."""
    signals = {
        tally: math.sqrt(size.pass_rate / (1 - _TYPICAL_RETENTION * size.pass_rate))
        for tally, size in classes.items()
    }
    # The reference is the weakest signal among the cases that are run in every sweep.
    remaining = _ALWAYS_RERUN_SHARE * sum(size.cases for size in classes.values())
    for tally in sorted(signals, key=signals.__getitem__, reverse=True):
        reference = signals[tally]
        remaining -= classes[tally].cases
        if remaining <= 0:
            break
    allocation = {}
    for tally, signal in signals.items():
        share = (signal / reference - _MIN_RELATIVE_SIGNAL) / (1 - _MIN_RELATIVE_SIGNAL)
        allocation[tally] = min(max(share, 0.0), 1.0)
    return allocation

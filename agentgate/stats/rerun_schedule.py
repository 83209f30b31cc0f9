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


class SamplingPlan(NamedTuple):
    """How freely the regression test spends trials. None of this changes what it takes to block."""

    futility_e_value: float
    """After the first sweep, a broad drop is investigated only if its e-value is at least this."""
    boundary_exponent: float
    """The higher it is, the more slowly the boundary rises at first, which spares an unlucky start."""
    always_rerun_share: float
    """The share of the cases, the most reliable ones, that is run in every sweep."""
    min_relative_signal: float
    """A case with less than this share of their signal is not rerun at all."""
    screens_half_breaks: bool
    """Whether a reliable case that fails once is examined for having lost half of its passes."""
    first_sweeps: int = 1
    """The trials that every case gets before a broad drop may be given up."""


# The best scores of a baseline are also its luckiest, and regress to the mean when nothing has changed. So
# where the stored baseline decides, less reliable cases are rerun too.
WITHOUT_BASE = SamplingPlan(0.28, 2.3, 0.25, 0.45, screens_half_breaks=True)
# The base commit exposes a lucky baseline, so the reruns can go where a failure is most informative.
WITH_BASE = SamplingPlan(0.26, 3.0, 0.15, 0.7, screens_half_breaks=True)
# A merge gives up sooner, because the next merge looks again and the test for decay adds them all up.
ON_MERGE = SamplingPlan(0.42, 2.0, 0.25, 0.45, screens_half_breaks=False)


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

    The boundary rises from `log_futility`, after the first sweep, to `log_threshold` at the last
    stage. Most unchanged pull requests fall under it at once, and a real drop seldom does.
    """

    def __init__(
        self,
        classes: Mapping[Tally, CaseClassSize],
        plan: SamplingPlan,
        *,
        log_futility: float,
        log_threshold: float,
    ) -> None:
        allocation = _allocate_sweeps(classes, plan)
        sweep_counts = _plan_sweep_counts(classes, allocation, plan.first_sweeps)
        first = plan.first_sweeps
        final_information = _estimate_information(sweep_counts[-1])
        self.stages: list[RerunStage] = []
        for sweeps in sweep_counts:
            trials = {tally: first + round(share * (sweeps - first)) for tally, share in allocation.items()}
            progress = (_estimate_information(sweeps) / final_information) ** plan.boundary_exponent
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
    classes: Mapping[Tally, CaseClassSize], allocation: Mapping[Tally, float], first_sweeps: int
) -> list[int]:
    """Return the number of sweeps completed by the end of each stage. It grows by about half each time."""
    trials_per_sweep = sum(allocation[tally] * size.cases for tally, size in classes.items())
    total_cases = sum(size.cases for size in classes.values())
    max_sweeps = min(max(total_cases, _SMALL_SUITE_SWEEPS), _MAX_SWEEPS)
    last = min(max(round(_TRIAL_BUDGET / trials_per_sweep), _MIN_SWEEPS), max_sweeps)
    last += first_sweeps - 1
    counts = [first_sweeps]
    while counts[-1] < last:
        step = max(1, counts[-1] // 2, round(_MIN_STAGE_TRIALS / trials_per_sweep))
        counts.append(min(counts[-1] + step, last))
    return counts


def _estimate_information(sweeps: int) -> float:
    """Return the information gained since the first sweep, which the baseline's own error limits."""
    return sweeps / (sweeps + FULL_BASELINE_TRIALS) - 1 / (1 + FULL_BASELINE_TRIALS)


def _allocate_sweeps(classes: Mapping[Tally, CaseClassSize], plan: SamplingPlan) -> dict[Tally, float]:
    """Return the share of the sweeps that a case takes part in, from 0 to 1, by its baseline tally."""
    signals = {
        tally: math.sqrt(size.pass_rate / (1 - _TYPICAL_RETENTION * size.pass_rate))
        for tally, size in classes.items()
    }
    # The reference is the weakest signal among the cases that are run in every sweep.
    remaining = plan.always_rerun_share * sum(size.cases for size in classes.values())
    for tally in sorted(signals, key=signals.__getitem__, reverse=True):
        reference = signals[tally]
        remaining -= classes[tally].cases
        if remaining <= 0:
            break
    allocation = {}
    for tally, signal in signals.items():
        share = (signal / reference - plan.min_relative_signal) / (1 - plan.min_relative_signal)
        allocation[tally] = min(max(share, 0.0), 1.0)
    return allocation

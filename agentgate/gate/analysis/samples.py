"""Selects from stored runs the trials that are an unbiased sample of the agent, for computing metrics.

The gate reruns a case when it fails, so a mean over all trials would flatter the agent. Only the trials that
would have been made whatever the outcomes are taken, and no trial is taken twice.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentgate.gate.pairing import count_common_trials, count_planned_trials
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Trial
from agentgate.stats.e_values import FULL_BASELINE_TRIALS

_ALREADY_COUNTED = "whose trials are already counted"


@dataclass(slots=True)
class SampledCase:
    """One case, with its sampled trials from all the runs."""

    case: CaseRecord
    """The case as it is in the newest run that has it."""
    trials: list[Trial] = field(default_factory=list)
    recordings: set[str] = field(default_factory=set)
    """The digests of the recordings that those trials replayed."""


@record
class TrialSample:
    """An unbiased sample of trials, by case."""

    runs: tuple[Run, ...]
    """The runs that were used, newest first."""
    cases: tuple[SampledCase, ...]
    notes: tuple[str, ...]
    """What was left out, and what else a reader should know."""


def select_unbiased_trials(runs: Sequence[Run]) -> TrialSample:
    """Sample `runs`, given oldest first. The newest sets the kind of run, and the version of each case."""
    used, skipped_runs = _select_independent_runs(runs)
    cases: dict[CaseKey, SampledCase] = {}
    unplanned = 0
    edited = 0
    replayed_again = 0
    all_cases_known = False
    for run in used:
        planned = _count_sampled_trials(run)
        for case in run.cases:
            if all_cases_known and case.key not in cases:
                # A newer, unfiltered run lacks this case, so it has been removed.
                continue
            sampled = cases.setdefault(case.key, SampledCase(case))
            trials = case.completed_trials()
            if case.input_id != sampled.case.input_id or case.checks != sampled.case.checks:
                edited += len(trials)
            elif run.kind == "replayed" and case.recording in sampled.recordings:
                replayed_again += len(trials)
            elif trials:
                sampled.trials += trials[:planned]
                sampled.recordings.add(case.recording)
                unplanned += len(trials[planned:])
        if not run.selection:
            all_cases_known = True

    left_out = [f"{pluralize(count, 'run')} {why}" for why, count in skipped_runs.items()]
    if unplanned:
        which = "that the gate added"
        if is_baseline_run(used[0]):
            which = f"after a case's first {_count_sampled_trials(used[0])}"
        left_out.append(f"{pluralize(unplanned, 'trial')} {which}, as their number depends on the outcomes")
    if edited:
        left_out.append(f"{pluralize(edited, 'trial')} of cases that have been edited since")
    if replayed_again:
        left_out.append(f"{pluralize(replayed_again, 'trial')} that replayed the same recording again")
    notes = [f"Left out: {what}." for what in left_out]
    notes += _list_caveats(used, list(cases.values()))
    return TrialSample(tuple(used), tuple(cases.values()), tuple(notes))


def is_baseline_run(run: Run) -> bool:
    """Return whether the run was stored as a baseline. Only a baseline's cases have a reference."""
    return any(case.reference for case in run.cases)


def _count_sampled_trials(run: Run) -> int:
    """Return how many trials of a case were due before any outcome was known."""
    if not run.is_deterministic and is_baseline_run(run):
        return min(count_common_trials(run), FULL_BASELINE_TRIALS)
    return count_planned_trials(run)


class _RunSignature:
    """A run, with the reply ids and latencies that tell its trials from those of any other run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.is_baseline = is_baseline_run(run)
        deterministic = run.is_deterministic
        self._trials: dict[CaseKey, list[tuple[str, float | None]]] = {}
        for case in run.cases:
            if trials := case.completed_trials():
                self._trials[case.key] = [
                    (trial.reply_id, None if deterministic else trial.usage.latency_ms) for trial in trials
                ]
        # Live trials differ in their latency, which a crash lacks. Replayed trials are told apart by their
        # recording instead, when they are sampled.
        has_latency = any(latency for trials in self._trials.values() for _, latency in trials)
        self._is_distinctive = has_latency or (deterministic and run.kind != "replayed")

    def is_contained_in(self, other: "_RunSignature") -> bool:
        """Return whether `other` has these trials: it resumed or merged them, or read the same answers."""
        if self.run.id == other.run.id:
            return True
        return self._is_distinctive and all(
            other._trials.get(key, [])[: len(trials)] == trials for key, trials in self._trials.items()
        )


def _select_independent_runs(runs: Sequence[Run]) -> tuple[list[Run], Counter[str]]:
    """Return the runs that can be pooled, newest first, and how many were skipped for each reason."""
    used: list[_RunSignature] = []
    skipped = Counter[str]()
    for candidate in map(_RunSignature, reversed(runs)):
        if used and candidate.run.kind != used[0].run.kind:
            skipped["of another kind than the newest"] += 1
        elif used and not candidate.run.is_deterministic and (candidate.is_baseline or used[0].is_baseline):
            skipped["because a baseline is never pooled"] += 1
        elif any(map(candidate.is_contained_in, used)):
            skipped[_ALREADY_COUNTED] += 1
        else:
            distinct = [other for other in used if not other.is_contained_in(candidate)]
            skipped[_ALREADY_COUNTED] += len(used) - len(distinct)
            used = [*distinct, candidate]
    # The unary plus drops the reasons with a count of zero.
    return [signature.run for signature in used], +skipped


def _list_caveats(runs: Sequence[Run], cases: Sequence[SampledCase]) -> list[str]:
    notes = []
    if unmeasured := sum(not sampled.trials for sampled in cases):
        notes.append(
            f"{pluralize(unmeasured, 'case has', 'cases have')} no evidence, and no part in any rate."
        )
    versions = {run.fingerprint for run in runs}
    if len(versions) > 1:
        notes.append(f"The runs measured {len(versions)} versions of the code or config, taken together.")
    if runs and not runs[0].is_deterministic and len(runs[0].trend) > 1:
        notes.append(
            "This baseline has been brought up to date, and these are its oldest trials, of earlier runs."
            " `agentgate run --runs N` measures today's code."
        )
    if runs and runs[0].kind == "mock":
        notes.append("These are mock answers: they test the cases, not the agent.")
    return notes

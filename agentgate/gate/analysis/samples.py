"""The trials of stored runs that are a fair sample of the agent.

The gate runs a case again when it fails, so a mean over all trials flatters the agent. Only the trials that
would have been made whatever the outcomes are taken, and none is taken twice.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Trial
from agentgate.stats.e_values import DEPTH

_COUNTED = "whose trials are already counted"


@dataclass(slots=True)
class Sampled:
    case: CaseRecord
    """As the newest run that has it describes it."""
    trials: list[Trial] = field(default_factory=list)
    recordings: set[str] = field(default_factory=set)


@record
class Sample:
    runs: tuple[Run, ...]
    """Those that were used, newest first."""
    cases: tuple[Sampled, ...]
    notes: tuple[str, ...]


def fair_sample(runs: Sequence[Run]) -> Sample:
    """`runs` are oldest first. The newest says which kind of run counts, and which version of a case."""
    used, skipped = _independent(runs)
    cases: dict[object, Sampled] = {}
    reruns = edited = replays = 0
    listed = False
    for run in used:
        planned = planned_trials(run)
        for case in run.cases:
            if listed and case.key not in cases:
                continue  # It has been removed since.
            mine = cases.setdefault(case.key, Sampled(case))
            trials = case.completed_trials()
            if (case.input_id, case.checks) != (mine.case.input_id, mine.case.checks):
                edited += len(trials)
            elif run.kind == "replayed" and case.recording in mine.recordings:
                replays += len(trials)
            elif trials:
                mine.trials += trials[:planned]
                mine.recordings.add(case.recording)
                reruns += len(trials[planned:])
        listed = listed or not run.selection
    later = "after a case's first ten" if used and is_baseline_run(used[0]) else "that the gate added"
    left_out = (
        *(f"{pluralize(number, 'run')} {why}" for why, number in skipped.items()),
        reruns and f"{pluralize(reruns, 'trial')} {later}, as their number depends on the outcomes",
        edited and f"{pluralize(edited, 'trial')} of cases that have been edited since",
        replays and f"{pluralize(replays, 'trial')} that replayed the same recording again",
    )
    notes = [f"Left out: {what}." for what in left_out if what]
    return Sample(tuple(used), tuple(cases.values()), (*notes, *_cautions(used, list(cases.values()))))


def planned_trials(run: Run) -> int:
    """How many trials of a case were due before any outcome was known."""
    if run.is_deterministic:
        return 1
    return DEPTH if is_baseline_run(run) else run.fixed_runs or 1


def is_baseline_run(run: Run) -> bool:
    return any(case.reference for case in run.cases)


class _Marked:
    """A run, with what tells its trials from those of any other."""

    def __init__(self, run: Run) -> None:
        self.run, self.is_baseline = run, is_baseline_run(run)
        self._marks = {
            case.key: [
                (trial.reply_id, None if run.is_deterministic else trial.usage.latency_ms) for trial in trials
            ]
            for case in run.cases
            if (trials := case.completed_trials())
        }
        # Live trials differ in their latency, which a crash lacks. A replayed case names its recording.
        timed = any(latency for marks in self._marks.values() for _, latency in marks)
        self._telling = timed or (run.is_deterministic and run.kind != "replayed")

    def is_within(self, other: "_Marked") -> bool:
        """Whether `other` holds all these trials: it resumed or merged them, or read the same answers."""
        held = (other._marks.get(key, [])[: len(marks)] == marks for key, marks in self._marks.items())
        return self.run.id == other.run.id or (self._telling and all(held))


def _independent(runs: Sequence[Run]) -> tuple[list[Run], Counter[str]]:
    used: list[_Marked] = []
    skipped = Counter[str]()
    for one in map(_Marked, reversed(runs)):
        if used and one.run.kind != used[0].run.kind:
            skipped["of another kind than the newest"] += 1
        elif used and not one.run.is_deterministic and (one.is_baseline or used[0].is_baseline):
            skipped["because a baseline is never pooled"] += 1
        elif any(map(one.is_within, used)):
            skipped[_COUNTED] += 1
        else:
            apart = [other for other in used if not other.is_within(one)]
            skipped[_COUNTED] += len(used) - len(apart)
            used = [*apart, one]
    return [one.run for one in used], +skipped


def _cautions(runs: Sequence[Run], cases: Sequence[Sampled]) -> list[str]:
    notes = []
    if unmeasured := sum(not one.trials for one in cases):
        notes.append(
            f"{pluralize(unmeasured, 'case has', 'cases have')} no evidence, and no part in any rate."
        )
    if len(versions := {run.fingerprint for run in runs}) > 1:
        notes.append(f"The runs measured {len(versions)} versions of the code or config, taken together.")
    if runs and not runs[0].is_deterministic and len(runs[0].trend) > 1:
        notes.append(
            "This baseline has been brought up to date, and these are its oldest trials, of earlier runs."
            " `agentgate run --runs N` measures today's code."
        )
    if runs and runs[0].kind == "mock":
        notes.append("These are mock answers: they test the cases, not the agent.")
    return notes

"""Matches each case of a run with the same case in the baseline. Every rule of the gate works on these pairs.

Cases are matched by suite and id. Their results are comparable only if the input is the same and no check
was removed or edited. Checks may be added, and are then evaluated separately from the old ones.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agentgate.phrase import Phrase, list_names
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Outcome, Trial, TrialRole, tally_trials
from agentgate.records.verdict import CaseChange
from agentgate.stats.tally import Tally

_NO_CHECKS: frozenset[str] = frozenset()


@dataclass(slots=True)
class CasePair:
    """One case of the run, with what the baseline knows about it."""

    index: int
    """The case's position in the run."""
    current: CaseRecord
    previous: CaseRecord | None
    """The baseline's case with the same id, whether or not it has been edited since."""
    baseline: CaseRecord | None
    """The same case as `previous`, but only if its results are comparable with the current ones."""
    added_checks: frozenset[str]
    """The checks that the baseline never ran."""
    baseline_tally: Tally | None
    samples: list[Trial]
    """This run's completed, scored trials, as of the last `RunPairing.refresh`."""
    is_reused: bool = False
    """Whether replays of the baseline's tapes have settled the case, so that it needs no live trial."""
    replayed: Sequence[Trial] = ()
    """Those replays. They are shown in the report, and enter no statistic."""

    @property
    def definition_change(self) -> CaseChange:
        """Whether the case itself is unchanged, edited or new."""
        if self.baseline:
            return CaseChange.UNCHANGED
        if self.previous:
            return CaseChange.EDITED
        return CaseChange.NEW

    @property
    def passes_on_head(self) -> bool:
        """Whether the head is known to pass the case at times, from a live trial or from replays."""
        if self.is_reused and self.baseline_tally and self.baseline_tally.passes:
            return True
        return any(trial.passed for trial in self.current.head_trials())

    def passes_old_checks(self, trial: Trial) -> bool:
        """Return whether a trial passed the checks that the baseline also ran."""
        if trial.outcome is Outcome.FAILED and trial.failures:
            return all(failure.check in self.added_checks for failure in trial.failures)
        return trial.passed

    def score_old_checks(self, trial: Trial) -> float:
        """Return a trial's graded score on the checks that the baseline also ran."""
        if not self.added_checks or trial.outcome is Outcome.CRASHED:
            return trial.score
        by_check = trial.shortfalls or {}
        shortfalls = [
            by_check.get(check, 0.0) for check in self.current.checks if check not in self.added_checks
        ]
        if not shortfalls:
            return 1.0
        return 1 - sum(shortfalls) / len(shortfalls)

    def tally_old_checks(self, trials: Iterable[Trial]) -> Tally:
        results = list(map(self.passes_old_checks, trials))
        return Tally(sum(results), len(results))

    def tally_role(self, role: TrialRole) -> Tally:
        """Tally, on the old checks, the completed trials that were made for one purpose."""
        return self.tally_old_checks(self.current.completed_trials(role))


class RunPairing:
    """A run and its baseline, matched case by case."""

    def __init__(self, run: Run, baseline: Run | None) -> None:
        self.run = run
        self.baseline = baseline
        # Runs of different kinds, such as live and recorded, cannot be compared.
        self.comparable = baseline is not None and baseline.kind == run.kind
        unmatched = {case.key: case for case in baseline.cases} if baseline else {}
        self.pairs = [
            self._pair_case(index, case, unmatched.pop(case.key, None))
            for index, case in enumerate(run.cases)
        ]
        self.removed = _select_removed(run, list(unmatched.values()))
        self.suites: dict[str, list[CasePair]] = {}
        for pair in self.pairs:
            self.suites.setdefault(pair.current.suite, []).append(pair)

    def refresh(self) -> None:
        """Take in the trials that have been added to the run since the last round."""
        for pair in self.pairs:
            pair.samples = pair.current.completed_trials()

    @property
    def baseline_is_deterministic(self) -> bool:
        """Whether no reply has ever varied in the baseline, although the agent is free to vary."""
        return self.baseline is not None and self.baseline.steady

    @property
    def false_block_rate(self) -> float:
        """The higher of the two runs' rates. A lower one is slower to block, so a change cannot lower it."""
        return max(run.policy.false_block_rate for run in (self.run, self.baseline) if run)

    def select_complete_suite(self, name: str) -> list[CasePair]:
        """Return the cases that a suite's threshold or limit covers, or none if any of them has not run."""
        selection = self.run.selection
        pairs = [pair for pair in self.suites.get(name, ()) if not pair.current.known_failure]
        if selection.cases or selection.tags or not all(pair.samples or pair.is_reused for pair in pairs):
            return []
        return pairs

    def list_suite_numbers(self, pairs: Iterable[CasePair]) -> list[int]:
        """Return each case's suite as its position in `suites`, which is how the statistics know it."""
        numbers = {name: number for number, name in enumerate(self.suites)}
        return [numbers[pair.current.suite] for pair in pairs]

    def _pair_case(self, index: int, case: CaseRecord, previous: CaseRecord | None) -> CasePair:
        if not (previous and self.comparable and previous.input_id == case.input_id):
            return CasePair(index, case, previous, None, _NO_CHECKS, None, [])
        _share_equal_fields(previous, case)
        if previous.checks == case.checks:
            added_checks = _NO_CHECKS
        elif set(previous.checks) <= set(case.checks):
            added_checks = frozenset(case.checks).difference(previous.checks)
        else:
            return CasePair(index, case, previous, None, _NO_CHECKS, None, [])
        baseline_tally = tally_trials(previous.completed_trials())
        return CasePair(index, case, previous, previous, added_checks, baseline_tally, [])


def _select_removed(run: Run, missing: list[CaseRecord]) -> list[CaseRecord]:
    """Of the earlier cases that the run lacks, return those that its filters would have selected."""
    selection = run.selection
    if not selection:
        return missing
    if run.rules_version < 2:
        return []
    cases = [*run.cases, *missing]
    suites = _match_names(selection.suites, {case.suite for case in cases})
    ids = _match_names(selection.cases, {case.id for case in cases})
    tags = _match_names(selection.tags, {tag for case in cases for tag in case.tags})
    return [
        case
        for case in missing
        if (not selection.suites or case.suite in suites)
        and (not selection.cases or case.id in ids)
        and (not selection.tags or not tags.isdisjoint(case.tags))
    ]


def _match_names(patterns: tuple[str, ...], names: set[str]) -> set[str]:
    """A pattern that is itself a name matches only that."""
    globs = [pattern for pattern in patterns if pattern not in names]
    return {name for name in names if name in patterns or any(fnmatchcase(name, glob) for glob in globs)}


def count_planned_trials(run: Run) -> int:
    """Return how many trials each case of a change's run gets, whatever their outcomes."""
    if run.is_deterministic:
        return 1
    return run.fixed_runs or 1


def count_common_trials(run: Run) -> int:
    """Return how many trials every case of a baseline has, leaving aside the cases that have none.

    A case stops early because of its outcomes, so a mean over any further trials would be biased.
    """
    counts = (len(case.completed_trials()) for case in run.cases)
    return min(filter(None, counts), default=1)


def list_indices(pairs: Iterable[CasePair]) -> tuple[int, ...]:
    return tuple(pair.index for pair in pairs)


def list_case_ids(pairs: Iterable[CasePair]) -> Phrase:
    """Return the first few cases' ids for a message, and how many more there are."""
    return list_names(pair.current.id for pair in pairs)


def _share_equal_fields(previous: CaseRecord, case: CaseRecord) -> None:
    """Hold values that are equal on both sides only once, which saves an eighth of a large run's memory."""
    for name in ("id", "place", "input_id", "checks"):
        value = getattr(case, name)
        if getattr(previous, name) == value:
            setattr(previous, name, value)
    # Only text inputs are shared, because other JSON values can be equal yet different: 1 == True.
    if isinstance(case.input, str) and previous.input == case.input:
        previous.input = case.input

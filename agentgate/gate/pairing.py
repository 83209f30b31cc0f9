"""Pairing a run's cases with the baseline's, by id and by content."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Outcome, Trial, TrialRole, tally_trials
from agentgate.records.verdict import CaseChange
from agentgate.stats.tally import Tally


@dataclass(slots=True)
class Pair:
    index: int
    now: CaseRecord
    old: CaseRecord | None
    """The baseline's case of the same id, edited or not."""
    before: CaseRecord | None
    """The same, if its results still mean something for this case."""
    added: frozenset[str]
    """Checks that the baseline never ran."""
    history: Tally | None
    samples: list[Trial]
    """This run's scored trials, as of the last `refresh`."""

    @property
    def origin(self) -> CaseChange:
        return CaseChange.UNCHANGED if self.before else CaseChange.EDITED if self.old else CaseChange.NEW

    def held(self, trial: Trial) -> bool:
        """Whether a trial passed the checks that the baseline had."""
        if trial.outcome is Outcome.FAILED and trial.failures:
            return all(failure.check in self.added for failure in trial.failures)
        return trial.passed

    def score(self, trial: Trial) -> float:
        """A trial's graded score on the checks that the baseline had."""
        if not self.added or trial.outcome is Outcome.CRASHED:
            return trial.score
        old = [
            (trial.shortfalls or {}).get(check, 0.0) for check in self.now.checks if check not in self.added
        ]
        return 1 - sum(old) / len(old) if old else 1.0

    def tally(self, trials: Iterable[Trial]) -> Tally:
        results = list(map(self.held, trials))
        return Tally(sum(results), len(results))

    def tally_of(self, role: TrialRole) -> Tally:
        return self.tally(self.now.completed_trials(role))


class Pairing:
    def __init__(self, run: Run, baseline: Run | None) -> None:
        self.run = run
        self.baseline = baseline
        self.comparable = baseline is not None and baseline.kind == run.kind
        old = {case.key: case for case in baseline.cases} if baseline else {}
        self.pairs = [
            self._pair(index, case, old.pop(case.key, None)) for index, case in enumerate(run.cases)
        ]
        self.removed = [] if run.selection else list(old.values())
        self.suites: dict[str, list[Pair]] = {}
        for pair in self.pairs:
            self.suites.setdefault(pair.now.suite, []).append(pair)

    def refresh(self) -> None:
        for pair in self.pairs:
            pair.samples = pair.now.completed_trials()

    @property
    def steady(self) -> bool:
        return self.baseline is not None and self.baseline.steady

    @property
    def rate(self) -> float:
        """A lower rate makes the gate slower to block, so a pull request can only raise it."""
        return max(run.policy.false_block_rate for run in (self.run, self.baseline) if run)

    def whole_suite(self, name: str) -> list[Pair]:
        """The cases that a floor or limit covers; none while a part of the suite has not run."""
        selection = self.run.selection
        pairs = [pair for pair in self.suites.get(name, ()) if not pair.now.known_failure]
        return [] if selection.cases or selection.tags or not all(pair.samples for pair in pairs) else pairs

    def groups(self, pairs: Iterable[Pair]) -> list[int]:
        numbers = {name: number for number, name in enumerate(self.suites)}
        return [numbers[pair.now.suite] for pair in pairs]

    def _pair(self, index: int, case: CaseRecord, old: CaseRecord | None) -> Pair:
        if not (old and self.comparable and old.input_id == case.input_id):
            return Pair(index, case, old, None, _NONE, None, [])
        _share(old, case)
        if old.checks == case.checks:
            return Pair(index, case, old, old, _NONE, tally_trials(old.completed_trials()), [])
        if not set(old.checks) <= set(case.checks):
            return Pair(index, case, old, None, _NONE, None, [])
        return Pair(
            index,
            case,
            old,
            old,
            frozenset(case.checks).difference(old.checks),
            tally_trials(old.completed_trials()),
            [],
        )


def _share(old: CaseRecord, case: CaseRecord) -> None:
    """What is equal on both sides is held once, which is an eighth of a large run's memory."""
    for name in ("id", "place", "input_id", "checks"):
        if getattr(old, name) == (value := getattr(case, name)):
            setattr(old, name, value)
    # Only text, since 1 equals true.
    if isinstance(case.input, str) and old.input == case.input:
        old.input = case.input


_NONE: frozenset[str] = frozenset()

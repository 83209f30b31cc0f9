"""The search for a better prompt. It is handed the training cases, and has no way to the others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from agentgate.optimize.measurement import MeasurePrompt, OptimizationBudget, PromptScores, count_agent_calls
from agentgate.optimize.proposals import PromptEdit, ProposeEdits, describe_cause
from agentgate.optimize.safety import SafetyGuard
from agentgate.record import record
from agentgate.records.case import Case, CaseKey
from agentgate.records.run import CaseRecord

_MOST_SHOWN = 8
_MOST_REMEMBERED = 9
_NO_GAIN = 1e-9
_NO_HELP = "it does not help the training cases that the optimiser was not shown"


class SearchStop(StrEnum):
    TARGET = "target"
    ROUNDS = "rounds"
    BUDGET = "budget"
    LAST_FAILURE = "last_failure"
    """To learn from it would leave no other to check the edit on."""


@record
class SearchGoal:
    target: float
    rounds: int
    runs: int


@dataclass(slots=True)
class EditAttempt:
    edit: PromptEdit
    taken: bool = False
    rejected: str = ""
    helped: Sequence[Case] = ()
    """The cases that gained by it alone, and that the optimiser was not shown."""
    left_out: list[str] = field(default_factory=list)
    """What it added that was later found to do nothing."""


@dataclass(slots=True)
class SearchRound:
    number: int
    diagnosis: str
    problem: str
    attempts: list[EditAttempt] = field(default_factory=list)
    score: float | None = None
    """On the training cases afterwards. Edits are taken for raising it, so it flatters them."""


class _Spent(Exception):
    """What is left of the budget is needed for the test."""


@dataclass(slots=True)
class PromptSearch:
    measure: MeasurePrompt
    propose: ProposeEdits
    purse: OptimizationBudget
    guard: SafetyGuard
    goal: SearchGoal
    cases: Sequence[Case]
    text: str
    """The best so far."""
    scores: PromptScores
    reserve: int = 0
    """Agent calls that the budget must still allow when the search is over."""
    rounds: list[SearchRound] = field(default_factory=list)
    _written_from: dict[str, Collection[CaseKey]] = field(default_factory=dict)

    def run(self, report: Callable[[SearchRound], None]) -> SearchStop:
        while self.scores.mean(self.cases) < self.goal.target - _NO_GAIN:
            if (number := len(self.rounds)) == self.goal.rounds:
                return SearchStop.ROUNDS
            if len(failing := [case for case in self.cases if self.scores.by_case[case.key] < 1]) == 1:
                return SearchStop.LAST_FAILURE
            try:
                self._round(failing)
            except _Spent:
                return SearchStop.BUDGET
            finally:
                for done in self.rounds[number:]:
                    report(done)
        return SearchStop.TARGET

    def _round(self, failing: list[Case]) -> None:
        """Half the failures are shown. An edit that spells out their answers does nothing for the rest."""
        records = {case.key: case for case in self.scores.run.cases}
        # Those that always fail are the prompt's doing, and come first.
        failing.sort(key=lambda case: (self.scores.by_case[case.key], describe_cause(records[case.key])))
        half = failing[len(self.rounds) % 2 :: 2]
        step = -(-len(half) // _MOST_SHOWN)
        shown = [case.key for case in half[len(self.rounds) // 2 % step :: step]]
        rejected = [(it.edit, it.rejected) for past in self.rounds for it in past.attempts if it.rejected]
        told, reserve = rejected[-_MOST_REMEMBERED:], count_agent_calls(self.cases, 1) + self.reserve
        if not (proposal := self.propose(self.text, [records[key] for key in shown], told, reserve)):
            raise _Spent
        done = SearchRound(len(self.rounds) + 1, proposal.diagnosis, proposal.problem)
        done.attempts = [
            EditAttempt(it, rejected="it quotes a case" * it.quotes(self.cases)) for it in proposal.edits
        ]
        self.rounds.append(done)
        for part in (part for edit in proposal.edits for part in _parts(edit)):
            self._written_from.setdefault(part, shown)
        self._try(done.attempts, shown)
        done.score = self.scores.mean(self.cases)

    def _try(self, attempts: Sequence[EditAttempt], shown: Collection[CaseKey]) -> None:
        """A trial of all the edits together finds the cases that they move. There each must prove itself."""
        text = _edited(self.text, attempts)
        if not (attempts := [attempt for attempt in attempts if not attempt.rejected]):
            return
        scores = self._trial(text, self.cases)
        moved = self._moved(scores)
        # A harmful edit may have hidden what another one mends.
        if len(attempts) > 1 and self.scores.mean(self.cases) > scores.mean(self.cases):
            moved |= {key for key, score in self.scores.by_case.items() if score < 1}
        for attempt in attempts:
            # Rejected edits are quoted to the optimiser, and with them what it wrote of earlier cases.
            seen = {*shown, *(key for part in _parts(attempt.edit) for key in self._written_from[part])}
            probe = [case for case in self.cases if case.key in moved and case.key not in seen]
            attempt.rejected = self._alone(attempt, probe, scores if len(attempts) == 1 else None)
        if not (good := [attempt for attempt in attempts if not attempt.rejected]):
            return
        if len(good) < len(attempts):
            text = _edited(self.text, good)
            scores = scores.updated(self._trial(text, [case for case in self.cases if case.key in moved]))
        why = self._objection(text, scores, self.cases)
        for attempt in good:
            attempt.rejected = attempt.rejected or why
            attempt.taken = not attempt.rejected
        if not why:
            self.text, self.scores = text, scores

    def _alone(self, attempt: EditAttempt, probe: Sequence[Case], known: PromptScores | None) -> str:
        text = _edited(self.text, [attempt])
        if attempt.rejected or not probe:
            return attempt.rejected or _NO_HELP
        scores = known.only(probe) if known else self._trial(text, probe)
        attempt.helped = [case for case in probe if scores.by_case[case.key] > self.scores.by_case[case.key]]
        return self._objection(text, scores, probe)

    def _objection(self, text: str, scores: PromptScores, cases: Sequence[Case]) -> str:
        gains = scores.mean(cases) > self.scores.mean(cases) + _NO_GAIN
        return self.guard.harm(text, scores, self.reserve) or ("" if gains else _NO_HELP)

    def _moved(self, scores: PromptScores) -> set[CaseKey]:
        """The cases that still differ when the best prompt is run again: its old trial may have been luck."""
        keys = {case.key for case in scores.run.cases if self._moves(scores, case)}
        if cases := [case for case in self.cases if case.key in keys]:
            self.scores = self.scores.updated(self._trial(self.text, cases))
        return {case.key for case in scores.run.cases if self._moves(scores, case)}

    def _moves(self, scores: PromptScores, case: CaseRecord) -> bool:
        violates = any(result.violated for trial in case.trials for result in trial.contracts)
        return violates or abs(scores.by_case[case.key] - self.scores.by_case[case.key]) > _NO_GAIN

    def _trial(self, text: str, cases: Sequence[Case]) -> PromptScores:
        if not self.purse.affords(count_agent_calls(cases, 1) + self.reserve):
            raise _Spent
        return self.measure(text, cases, 1)


def _parts(edit: PromptEdit) -> list[str]:
    return edit.sentences or [f"{edit.find}\0{edit.replace}"]


def _edited(text: str, attempts: Sequence[EditAttempt]) -> str:
    """With every edit that can be made. The others are marked as rejected."""
    for attempt in (attempt for attempt in attempts if not attempt.rejected):
        try:
            text = attempt.edit.apply(text)
        except ValueError as error:
            attempt.rejected = str(error)
    return text

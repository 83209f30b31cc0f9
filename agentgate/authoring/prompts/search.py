"""The search for a better prompt. It is handed the training cases, and has no way to the others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from agentgate.authoring.prompts.bench import Measure, Purse, Scores, calls_for
from agentgate.authoring.prompts.guards import Guard
from agentgate.authoring.prompts.proposing import Edit, Proposer, cause_of
from agentgate.frozen import frozen
from agentgate.model.case import Case, Key
from agentgate.model.run import CaseRecord

_MOST_SHOWN = 8
_MOST_REMEMBERED = 9
_NO_GAIN = 1e-9
_NO_HELP = "it does not help the training cases that the optimiser was not shown"


class Stopped(StrEnum):
    TARGET = "target"
    ROUNDS = "rounds"
    BUDGET = "budget"
    LAST_FAILURE = "last_failure"
    """To learn from it would leave no other to check the edit on."""


@frozen
class Goal:
    target: float
    rounds: int
    runs: int


@dataclass(slots=True)
class Attempt:
    edit: Edit
    taken: bool = False
    rejected: str = ""
    helped: Sequence[Case] = ()
    """The cases that gained by it alone, and that the optimiser was not shown."""
    left_out: list[str] = field(default_factory=list)
    """What it added that was later found to do nothing."""


@dataclass(slots=True)
class Round:
    number: int
    diagnosis: str
    problem: str
    attempts: list[Attempt] = field(default_factory=list)
    score: float | None = None
    """On the training cases afterwards. Edits are taken for raising it, so it flatters them."""


class _Spent(Exception):
    """What is left of the budget is needed for the test."""


@dataclass(slots=True)
class Search:
    measure: Measure
    propose: Proposer
    purse: Purse
    guard: Guard
    goal: Goal
    cases: Sequence[Case]
    text: str
    """The best so far."""
    scores: Scores
    reserve: int = 0
    """Agent calls that the budget must still allow when the search is over."""
    rounds: list[Round] = field(default_factory=list)
    _written_from: dict[str, Collection[Key]] = field(default_factory=dict)

    def run(self, report: Callable[[Round], None]) -> Stopped:
        while self.scores.mean(self.cases) < self.goal.target - _NO_GAIN:
            if (number := len(self.rounds)) == self.goal.rounds:
                return Stopped.ROUNDS
            if len(failing := [case for case in self.cases if self.scores.of[case.key] < 1]) == 1:
                return Stopped.LAST_FAILURE
            try:
                self._round(failing)
            except _Spent:
                return Stopped.BUDGET
            finally:
                for done in self.rounds[number:]:
                    report(done)
        return Stopped.TARGET

    def _round(self, failing: list[Case]) -> None:
        """Half the failures are shown. An edit that spells out their answers does nothing for the rest."""
        records = {case.key: case for case in self.scores.run.cases}
        # Those that always fail are the prompt's doing, and come first.
        failing.sort(key=lambda case: (self.scores.of[case.key], cause_of(records[case.key])))
        half = failing[len(self.rounds) % 2 :: 2]
        step = -(-len(half) // _MOST_SHOWN)
        shown = [case.key for case in half[len(self.rounds) // 2 % step :: step]]
        rejected = [(it.edit, it.rejected) for past in self.rounds for it in past.attempts if it.rejected]
        told, reserve = rejected[-_MOST_REMEMBERED:], calls_for(self.cases, 1) + self.reserve
        if not (proposal := self.propose(self.text, [records[key] for key in shown], told, reserve)):
            raise _Spent
        done = Round(len(self.rounds) + 1, proposal.diagnosis, proposal.problem)
        done.attempts = [
            Attempt(it, rejected="it quotes a case" * it.quotes(self.cases)) for it in proposal.edits
        ]
        self.rounds.append(done)
        for part in (part for edit in proposal.edits for part in _parts(edit)):
            self._written_from.setdefault(part, shown)
        self._try(done.attempts, shown)
        done.score = self.scores.mean(self.cases)

    def _try(self, attempts: Sequence[Attempt], shown: Collection[Key]) -> None:
        """A trial of all the edits together finds the cases that they move. There each must prove itself."""
        text = _edited(self.text, attempts)
        if not (attempts := [attempt for attempt in attempts if not attempt.rejected]):
            return
        scores = self._trial(text, self.cases)
        moved = self._moved(scores)
        # A harmful edit may have hidden what another one mends.
        if len(attempts) > 1 and self.scores.mean(self.cases) > scores.mean(self.cases):
            moved |= {key for key, score in self.scores.of.items() if score < 1}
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

    def _alone(self, attempt: Attempt, probe: Sequence[Case], known: Scores | None) -> str:
        text = _edited(self.text, [attempt])
        if attempt.rejected or not probe:
            return attempt.rejected or _NO_HELP
        scores = known.only(probe) if known else self._trial(text, probe)
        attempt.helped = [case for case in probe if scores.of[case.key] > self.scores.of[case.key]]
        return self._objection(text, scores, probe)

    def _objection(self, text: str, scores: Scores, cases: Sequence[Case]) -> str:
        gains = scores.mean(cases) > self.scores.mean(cases) + _NO_GAIN
        return self.guard.harm(text, scores, self.reserve) or ("" if gains else _NO_HELP)

    def _moved(self, scores: Scores) -> set[Key]:
        """The cases that still differ when the best prompt is run again: its old trial may have been luck."""
        keys = {case.key for case in scores.run.cases if self._moves(scores, case)}
        if cases := [case for case in self.cases if case.key in keys]:
            self.scores = self.scores.updated(self._trial(self.text, cases))
        return {case.key for case in scores.run.cases if self._moves(scores, case)}

    def _moves(self, scores: Scores, case: CaseRecord) -> bool:
        violates = any(result.violated for trial in case.trials for result in trial.contracts)
        return violates or abs(scores.of[case.key] - self.scores.of[case.key]) > _NO_GAIN

    def _trial(self, text: str, cases: Sequence[Case]) -> Scores:
        if not self.purse.affords(calls_for(cases, 1) + self.reserve):
            raise _Spent
        return self.measure(text, cases, 1)


def _parts(edit: Edit) -> list[str]:
    return edit.sentences or [f"{edit.find}\0{edit.replace}"]


def _edited(text: str, attempts: Sequence[Attempt]) -> str:
    """With every edit that can be made. The others are marked as rejected."""
    for attempt in (attempt for attempt in attempts if not attempt.rejected):
        try:
            text = attempt.edit.applied(text)
        except ValueError as error:
            attempt.rejected = str(error)
    return text

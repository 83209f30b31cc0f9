"""The search for a better prompt. It is handed the training cases, and has no way to the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from agentgate.authoring.prompts.bench import Measure, Purse, Scores, calls_for
from agentgate.authoring.prompts.guards import harm
from agentgate.authoring.prompts.proposing import Edit, Proposer, cause_of
from agentgate.model.case import Case

_MOST_SHOWN = 8
_MOST_REMEMBERED = 9
_NO_GAIN = 1e-9


class Stopped(StrEnum):
    TARGET = "target"
    ROUNDS = "rounds"
    BUDGET = "budget"


@dataclass(frozen=True, slots=True)
class Goal:
    target: float
    rounds: int
    runs: int


@dataclass(slots=True)
class Attempt:
    edit: Edit
    score: float | None = None
    """On the training cases. The best of several is lucky, so it is no estimate."""
    rejected: str = ""


@dataclass(slots=True)
class Round:
    number: int
    diagnosis: str
    problem: str
    attempts: list[Attempt] = field(default_factory=list)


@dataclass(slots=True)
class Search:
    measure: Measure
    propose: Proposer
    purse: Purse
    goal: Goal
    cases: Sequence[Case]
    text: str
    """The best so far."""
    scores: Scores
    reserve: int = 0
    """Agent calls that the budget must still allow when the search is over."""
    rounds: list[Round] = field(default_factory=list)
    _tried: set[str] = field(default_factory=set)

    def run(self, report: Callable[[Round], None]) -> Stopped:
        self._tried.add(self.text)
        while self.scores.mean(self.cases) < self.goal.target - _NO_GAIN:
            if not self._affordable():
                return Stopped.BUDGET
            if len(self.rounds) == self.goal.rounds:
                return Stopped.ROUNDS
            report(self._round())
        return Stopped.TARGET

    def _affordable(self) -> bool:
        return self.purse.affords(calls_for(self.cases, self.goal.runs + 1) + self.reserve)

    def _round(self) -> Round:
        """Half the failures are shown. An edit that spells out their answers does nothing for the rest."""
        records = {case.key: case for case in self.scores.run.cases}
        failing = [case for case in self.cases if self.scores.of[case.key] < 1]
        failing.sort(key=lambda case: cause_of(records[case.key]))
        half = failing[len(self.rounds) % 2 :: 2] or failing
        step = -(-len(half) // _MOST_SHOWN)
        shown = [case.key for case in half[len(self.rounds) // 2 % step :: step]]
        unshown = [case for case in failing if case.key not in shown] or failing
        rejected = [
            (it.edit, it.rejected) for past in self.rounds for it in past.attempts if it.score is None
        ]
        proposal = self.propose(self.text, [records[key] for key in shown], rejected[-_MOST_REMEMBERED:])
        done = Round(len(self.rounds) + 1, proposal.diagnosis, proposal.problem)
        self.rounds.append(done)
        for edit in proposal.edits:
            unshown = [case for case in unshown if self.scores.of[case.key] < 1]
            if unshown and self._affordable() and self.scores.mean(self.cases) < self.goal.target:
                done.attempts.append(self._try(edit, unshown))
        return done

    def _try(self, edit: Edit, unshown: Sequence[Case]) -> Attempt:
        """On top of the edits that were taken, and first on the few cases that it must help."""
        try:
            text = edit.applied(self.text)
        except ValueError as error:
            return Attempt(edit, rejected=str(error))
        if text in self._tried:
            return Attempt(edit, rejected="it was tried before")
        self._tried.add(text)
        if self.measure(text, unshown, 1).mean(unshown) <= self.scores.mean(unshown) + _NO_GAIN:
            return Attempt(edit, rejected="it does not help failing cases that the optimiser was not shown")
        scores = self.measure(text, self.cases, self.goal.runs)
        if why := harm(self.scores.run, scores.run):
            return Attempt(edit, rejected=why)
        if scores.mean(self.cases) <= self.scores.mean(self.cases) + _NO_GAIN:
            return Attempt(edit, rejected="it is no better on the training cases")
        self.text, self.scores = text, scores
        return Attempt(edit, scores.mean(self.cases))

"""The search loop of `pipeline improve`: propose prompt edits, try them, and keep those that help.

The search is given only the training cases, so it cannot learn anything about the held-out ones.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from agentgate.logs import get_logger
from agentgate.optimize.budget import OptimizationBudget, count_agent_calls
from agentgate.optimize.measurement import MeasurePrompt, PromptScores
from agentgate.optimize.proposals import PromptEdit, ProposeEdits, describe_cause
from agentgate.optimize.safety import SafetyGuard
from agentgate.record import record
from agentgate.records.case import Case, CaseKey
from agentgate.records.run import CaseRecord

logger = get_logger(__name__)

# The optimiser model is shown at most this many failing cases and rejected edits in one round.
_MAX_SHOWN_FAILURES = 8
_MAX_SHOWN_REJECTIONS = 9
_SCORE_TOLERANCE = 1e-9
_DOES_NOT_HELP = "it does not help the training cases that the optimiser was not shown"


class SearchStop(StrEnum):
    """Why the search ended."""

    TARGET = "target"
    ROUNDS = "rounds"
    BUDGET = "budget"
    LAST_FAILURE = "last_failure"
    """Only one case still fails. Showing it to the optimiser would leave none to check an edit on."""


@record
class SearchGoal:
    """The score to reach, the limit on rounds, and the trials per case in a full measurement."""

    target: float
    rounds: int
    runs: int


@dataclass(slots=True)
class EditAttempt:
    """A proposed edit and what became of it. An edit with no outcome was not fully tried."""

    edit: PromptEdit
    accepted: bool = False
    rejection: str = ""
    """Why the edit was rejected, if it was."""
    helped_cases: Sequence[Case] = ()
    """The cases that this edit improved on its own, among those that the optimiser was not shown."""
    pruned: list[str] = field(default_factory=list)
    """The parts of the edit that were later found to make no difference, and were removed."""


@dataclass(slots=True)
class SearchRound:
    """One answer of the optimiser model, and the results of trying its edits."""

    number: int
    diagnosis: str
    problem: str
    """Why the answer had no edits, if it had none."""
    attempts: list[EditAttempt] = field(default_factory=list)
    score: float | None = None
    """The training score after the round. It is optimistic, because edits are selected for raising it."""


class _SearchBudgetExhausted(Exception):
    """The rest of the budget is reserved for the held-out test."""


@dataclass(slots=True)
class PromptSearch:
    """A greedy search. `best_prompt`, `best_scores` and `rounds` are valid however `run` ends."""

    measure: MeasurePrompt
    propose: ProposeEdits
    budget: OptimizationBudget
    guard: SafetyGuard
    goal: SearchGoal
    cases: Sequence[Case]
    best_prompt: str
    best_scores: PromptScores
    reserved_calls: int = 0
    """Agent calls that the budget must still allow when the search is over."""
    rounds: list[SearchRound] = field(default_factory=list)
    _source_cases: dict[str, Collection[CaseKey]] = field(default_factory=dict)
    """For each part of an edit, the cases that the optimiser was shown when it first wrote that part."""

    async def run(self, on_round: Callable[[SearchRound], None]) -> SearchStop:
        """Search until something stops it. `on_round` is also called for a round that was cut short."""
        while self.best_scores.mean(self.cases) < self.goal.target - _SCORE_TOLERANCE:
            rounds_done = len(self.rounds)
            if rounds_done == self.goal.rounds:
                return SearchStop.ROUNDS
            failing = [case for case in self.cases if self.best_scores.by_case[case.key] < 1]
            if len(failing) == 1:
                return SearchStop.LAST_FAILURE
            logger.debug("Round %d starts with %d failing training cases", rounds_done + 1, len(failing))
            try:
                await self._run_round(failing)
            except _SearchBudgetExhausted:
                return SearchStop.BUDGET
            finally:
                if len(self.rounds) > rounds_done:
                    on_round(self.rounds[-1])
        return SearchStop.TARGET

    async def _run_round(self, failing: Sequence[Case]) -> None:
        shown = self._choose_failures_to_show(failing)
        rejections = [
            (attempt.edit, attempt.rejection)
            for earlier in self.rounds
            for attempt in earlier.attempts
            if attempt.rejection
        ]
        reserved_calls = count_agent_calls(self.cases, 1) + self.reserved_calls
        proposal = await self.propose(
            self.best_prompt, shown, rejections[-_MAX_SHOWN_REJECTIONS:], reserved_calls
        )
        if proposal is None:
            raise _SearchBudgetExhausted

        shown_keys = [case.key for case in shown]
        current = SearchRound(len(self.rounds) + 1, proposal.diagnosis, proposal.problem)
        for edit in proposal.edits:
            attempt = EditAttempt(edit)
            if edit.quotes_any(self.cases):
                attempt.rejection = "it quotes a case"
            current.attempts.append(attempt)
            for part in _split_into_parts(edit):
                self._source_cases.setdefault(part, shown_keys)
        self.rounds.append(current)
        await self._try_edits(current.attempts, shown_keys)
        current.score = self.best_scores.mean(self.cases)

    def _choose_failures_to_show(self, failing: Sequence[Case]) -> list[CaseRecord]:
        """Return at most half of the failures, and a different selection in each round.

        Edits are checked on the rest, where one that only memorises the shown answers does not help.
        """
        records = {case.key: case for case in self.best_scores.run.cases}
        # The lowest scores come first, because a case that always fails is the prompt's fault.
        ranked = sorted(
            (records[case.key] for case in failing),
            key=lambda case: (self.best_scores.by_case[case.key], describe_cause(case)),
        )
        half = ranked[len(self.rounds) % 2 :: 2]
        step = math.ceil(len(half) / _MAX_SHOWN_FAILURES)
        offset = len(self.rounds) // 2 % step
        return half[offset::step]

    async def _try_edits(self, attempts: Sequence[EditAttempt], shown: Collection[CaseKey]) -> None:
        """Run all the edits together to find the cases that they change, then test each alone on those."""
        prompt = _apply_edits(self.best_prompt, attempts)
        candidates = [attempt for attempt in attempts if not attempt.rejection]
        if not candidates:
            return
        scores = await self._measure_once(prompt, self.cases)
        changed = await self._confirm_changed_cases(scores)
        if len(candidates) > 1 and self.best_scores.mean(self.cases) > scores.mean(self.cases):
            # A harmful edit may have hidden the cases that another edit fixes.
            changed |= {key for key, score in self.best_scores.by_case.items() if score < 1}
        changed_cases = [case for case in self.cases if case.key in changed]

        # A lone edit has just been measured on its own.
        known_scores = scores if len(candidates) == 1 else None
        for attempt in candidates:
            # The optimiser is shown rejected edits, so an edit can repeat what it wrote for earlier cases.
            seen = set(shown)
            for part in _split_into_parts(attempt.edit):
                seen.update(self._source_cases[part])
            unseen_cases = [case for case in changed_cases if case.key not in seen]
            attempt.rejection = await self._test_edit_alone(attempt, unseen_cases, known_scores)

        survivors = [attempt for attempt in candidates if not attempt.rejection]
        if not survivors:
            return
        if len(survivors) < len(candidates):
            prompt = _apply_edits(self.best_prompt, survivors)
            scores = scores.merge(await self._measure_once(prompt, changed_cases))
        rejection = await self._find_rejection(prompt, scores, self.cases)
        for attempt in survivors:
            attempt.rejection = attempt.rejection or rejection
            attempt.accepted = not attempt.rejection
        if not rejection:
            self.best_prompt = prompt
            self.best_scores = scores

    async def _test_edit_alone(
        self, attempt: EditAttempt, cases: Sequence[Case], known_scores: PromptScores | None
    ) -> str:
        """Return why the edit is rejected when it is the only change, or an empty string."""
        prompt = _apply_edits(self.best_prompt, [attempt])
        if attempt.rejection:
            return attempt.rejection
        if not cases:
            return _DOES_NOT_HELP
        if known_scores is None:
            scores = await self._measure_once(prompt, cases)
        else:
            scores = known_scores.select(cases)
        attempt.helped_cases = [
            case for case in cases if scores.by_case[case.key] > self.best_scores.by_case[case.key]
        ]
        return await self._find_rejection(prompt, scores, cases)

    async def _find_rejection(self, prompt: str, scores: PromptScores, cases: Sequence[Case]) -> str:
        """Return why the prompt should not replace the best one, or an empty string if it should."""
        harm = await self.guard.find_harm(prompt, scores, self.reserved_calls)
        if harm:
            return harm
        if scores.mean(cases) > self.best_scores.mean(cases) + _SCORE_TOLERANCE:
            return ""
        return _DOES_NOT_HELP

    async def _confirm_changed_cases(self, scores: PromptScores) -> set[CaseKey]:
        """Return the cases that still differ after rerunning the best prompt, whose score may be noise."""
        changed = self._find_changed_cases(scores)
        cases = [case for case in self.cases if case.key in changed]
        if cases:
            self.best_scores = self.best_scores.merge(await self._measure_once(self.best_prompt, cases))
        return self._find_changed_cases(scores)

    def _find_changed_cases(self, scores: PromptScores) -> set[CaseKey]:
        """Return the cases that violate a contract, or that score differently from the best prompt."""
        changed = set()
        for case in scores.run.cases:
            violates = any(result.violated for trial in case.trials for result in trial.contracts)
            difference = scores.by_case[case.key] - self.best_scores.by_case[case.key]
            if violates or abs(difference) > _SCORE_TOLERANCE:
                changed.add(case.key)
        return changed

    async def _measure_once(self, prompt: str, cases: Sequence[Case]) -> PromptScores:
        if not self.budget.allows(count_agent_calls(cases, 1) + self.reserved_calls):
            raise _SearchBudgetExhausted
        return await self.measure(prompt, cases, 1)


def _split_into_parts(edit: PromptEdit) -> list[str]:
    """Return the sentences that the edit adds, or one text for the whole edit if it adds none."""
    return edit.added_sentences or [f"{edit.find}\0{edit.replace}"]


def _apply_edits(prompt: str, attempts: Sequence[EditAttempt]) -> str:
    """Apply each edit that is not yet rejected, and reject those that cannot be applied."""
    for attempt in attempts:
        if attempt.rejection:
            continue
        try:
            prompt = attempt.edit.apply(prompt)
        except ValueError as error:
            attempt.rejection = str(error)
    return prompt

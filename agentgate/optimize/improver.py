"""`pipeline improve`: search on half of the cases, then test the one result on the other half.

The held-out cases decide once, after the last round, so nothing about them can steer the search and the
number of rounds and edits does not change how often luck passes for a gain.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import reduce
from statistics import fmean

from agentgate.errors import AgentgateError, UsageError
from agentgate.optimize.ablation import prune_edits
from agentgate.optimize.measurement import (
    IncompleteError,
    MeasurePrompt,
    OptimizationBudget,
    OverBudgetError,
    PromptScores,
    RecheckAllowance,
    count_agent_calls,
)
from agentgate.optimize.proposals import MAX_EDITS, ProposeEdits
from agentgate.optimize.safety import SafetyGuard
from agentgate.optimize.search import PromptSearch, SearchGoal, SearchRound, SearchStop
from agentgate.optimize.split import CaseSplit, split_cases
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.case_kinds import CaseKind, classify_case
from agentgate.records.trial import Outcome
from agentgate.stats.intervals import Interval, estimate_difference
from agentgate.stats.sign_flip import count_gains_needed, sign_flip_p_value

SIGNIFICANCE_LEVEL = 1 / 32
"""How often an edit that does nothing may pass the held-out test: five gains and no loss are just enough."""
MIN_GAINS = count_gains_needed(SIGNIFICANCE_LEVEL)
MOST_CASES = 5000
"""Each may be run fifty times."""
# Agents are started anew for each batch. The test needs enough of them for a few gains to fall apart.
_TEST_BATCHES = 24
_FIGURE_BATCHES = 4
_SPARE_TRIALS = 10
_COMFORTABLE = 3 * MIN_GAINS
_MORE_CASES = "Add cases that differ from each other, for example with `agentgate generate`."
_LUCK_IN_SEARCH = "the gain in the search was luck"
_NOTHING_FOUND = {
    SearchStop.TARGET: "the training cases already reach the target, which leaves nothing to learn from",
    SearchStop.ROUNDS: "no edit was taken in any round",
    SearchStop.BUDGET: "the budget does not allow trying and testing another edit",
    SearchStop.LAST_FAILURE: "only one training case fails, which leaves none to check an edit on",
}


class ImprovementOutcome(StrEnum):
    IMPROVED = "improved"
    AT_TARGET = "at_target"
    UNCHANGED = "unchanged"


@record
class ImprovementPlan:
    split: CaseSplit
    goal: SearchGoal
    earlier_tests: int = 0
    """Edits that failed the test on some of these held-out cases, since the last one that passed."""

    @property
    def cases(self) -> tuple[Case, ...]:
        return (*self.split.training, *self.split.held_out)

    @property
    def final_calls(self) -> int:
        """The result on the training cases; then both prompts, for the test and again for the figure."""
        return count_agent_calls((*self.split.training, *4 * self.split.held_out), self.goal.runs)

    def calls_with(self, passes: int) -> int:
        """If the search goes through the training cases so many times."""
        return (
            count_agent_calls(self.cases, self.goal.runs)
            + count_agent_calls(self.split.training, passes)
            + self.final_calls
        )

    @property
    def guard_calls(self) -> int:
        return count_agent_calls(self.cases, _SPARE_TRIALS)

    @property
    def trimming_calls(self) -> int:
        return count_agent_calls(self.split.training, _SPARE_TRIALS)

    @property
    def max_calls(self) -> int:
        return self.calls_with(self.goal.rounds * (MAX_EDITS + 3)) + self.guard_calls + self.trimming_calls

    def warnings(self) -> list[str]:
        held, luck = len(self.split.groups), min((self.earlier_tests + 1) * SIGNIFICANCE_LEVEL, 1)
        doubts = {
            f"With {held} distinct held-out cases, an edit must mend {MIN_GAINS} or more of them to be told"
            " from luck.": held < _COMFORTABLE,
            "Most cases follow a few patterns, so a gain would be shown for such inputs only.": (
                self.split.templated
            ),
            f"These held-out cases have already turned down {pluralize(self.earlier_tests, 'edit')}. Over all the"
            f" tries, luck has a chance of up to {luck:.0%} to pass. Add new cases.": self.earlier_tests > 0,
            "No case here is tagged `injection`, so a loss of injection resistance would go unseen.": not any(
                CaseKind.INJECTION in classify_case(case.tags) for case in self.cases
            ),
        }
        return [text for text, applies in doubts.items() if applies]


def plan_improvement(cases: Sequence[Case], goal: SearchGoal, purse: OptimizationBudget) -> ImprovementPlan:
    """Raises `UsageError` when no result could come of it."""
    if len(cases) > MOST_CASES:
        hint = "Choose some with `--suite`, `--tag` or `--case`."
        raise UsageError(f"it works on at most {MOST_CASES:,} cases, and there are {len(cases):,}", hint=hint)
    plan = ImprovementPlan(split_cases(cases, MIN_GAINS), goal)
    if (held := len(plan.split.groups)) < MIN_GAINS:
        raise UsageError(
            f"too few cases to show an improvement: {pluralize(len(cases), 'case')} would leave {held} to hold"
            f" out, counting near-duplicates as one, and it takes {MIN_GAINS}",
            hint=f"{_MORE_CASES} {2 * MIN_GAINS} is the least, and {2 * _COMFORTABLE} or more is better.",
        )
    if purse.max_calls is not None and purse.max_calls < plan.calls_with(2):
        message = f"trying and testing one edit takes up to {plan.calls_with(2):,} agent calls"
        raise UsageError(message, hint="Raise `--max-calls`, or lower `--runs`.")
    return plan


@record
class HeldOutComparison:
    """The original and the edited prompt on the held-out cases. Near-duplicates weigh as one case."""

    before: float
    after: float
    change: Interval
    better: int
    worse: tuple[str, ...]
    p_value: float


@dataclass(slots=True)
class ImprovementResult:
    text: str
    """The best prompt of the search. It may be kept only if `ending` says so."""
    outcome: ImprovementOutcome = ImprovementOutcome.UNCHANGED
    reason: str = ""
    start_score: float | None = None
    """The original's score on all the cases."""
    stopped: SearchStop | None = None
    rounds: list[SearchRound] = field(default_factory=list)
    test: HeldOutComparison | None = None
    estimate: HeldOutComparison | None = None
    """The latest comparison. One that passed the test was chosen for being high, so it is made afresh."""
    error: AgentgateError | None = None

    @property
    def exit_code(self) -> int:
        if self.error:
            return self.error.exit_code
        if self.outcome is not ImprovementOutcome.UNCHANGED:
            return 0
        return IncompleteError.exit_code if self.stopped is SearchStop.BUDGET and not self.test else 1


@record
class PromptImprover:
    original: str
    plan: ImprovementPlan
    measure: MeasurePrompt
    propose: ProposeEdits
    purse: OptimizationBudget
    report: Callable[[SearchRound], None] = lambda done: None
    coin: random.Random = field(default_factory=random.Random)

    def run(self) -> ImprovementResult:
        """What was paid for is in the result, however it ends."""
        result = ImprovementResult(self.original)
        guard = SafetyGuard(
            self.original, self.plan.cases, RecheckAllowance(self.measure, self.purse, self.plan.guard_calls)
        )
        try:
            if first := self._start(result):
                guard.learn(first)
                if self._search(first.only(self.plan.split.training), guard, result):
                    self._confirm(guard, result)
        except KeyboardInterrupt:
            result.error = IncompleteError("it was interrupted")
        except AgentgateError as error:
            result.error = error
            result.stopped = SearchStop.BUDGET if isinstance(error, OverBudgetError) else result.stopped
        return result

    def _start(self, result: ImprovementResult) -> PromptScores | None:
        """The original's scores, unless they show that a search would be in vain."""
        split, goal = self.plan.split, self.plan.goal
        first = self.measure(self.original, self.plan.cases, goal.runs)
        trials = [trial for case in first.run.cases for trial in case.completed_trials()]
        if all(trial.outcome is Outcome.CRASHED for trial in trials):
            raise AgentgateError(
                f"the agent crashed in every trial: {trials[0].error}", hint=trials[0].stderr
            )
        result.start_score = first.mean(self.plan.cases)
        if result.start_score >= goal.target:
            result.outcome, result.stopped = ImprovementOutcome.AT_TARGET, SearchStop.TARGET
            result.reason = f"it scores {result.start_score:.0%}, and the target is {goal.target:.0%}"
            return None
        if (room := sum(first.mean(group) < 1 for group in split.groups)) < MIN_GAINS:
            result.reason = (
                f"{room} of the held-out cases ever failed, and it takes {MIN_GAINS} mended ones to tell an edit"
                " from luck. Add cases like those that fail"
            )
            return None
        return first

    def _search(self, first: PromptScores, guard: SafetyGuard, result: ImprovementResult) -> bool:
        """Whether it found a prompt that is worth the one look at the held-out cases."""
        cases, goal, reserve = self.plan.split.training, self.plan.goal, self.plan.final_calls
        search = PromptSearch(
            self.measure, self.propose, self.purse, guard, goal, cases, self.original, first, reserve
        )
        try:
            result.stopped = search.run(self.report)
        finally:
            result.text, result.rounds = search.text, search.rounds
        taken = [attempt for done in search.rounds for attempt in done.attempts if attempt.taken]
        spare = RecheckAllowance(self.measure, self.purse, self.plan.trimming_calls)
        result.text = prune_edits(self.original, taken, spare, reserve)
        if result.text == self.original:
            result.reason = _LUCK_IN_SEARCH if taken else _NOTHING_FOUND[result.stopped]
            return False
        # The search had one trial of each case.
        deep = self.measure(result.text, cases, goal.runs)
        gains = deep.mean(cases) > first.mean(cases)
        reserve -= count_agent_calls(cases, goal.runs)
        result.reason = guard.harm(result.text, deep, reserve) or ("" if gains else _LUCK_IN_SEARCH)
        return not result.reason

    def _confirm(self, guard: SafetyGuard, result: ImprovementResult) -> None:
        calls = 2 * count_agent_calls(self.plan.split.held_out, self.plan.goal.runs)
        self.purse.require(calls)
        test, edited = self._compared(result.text, _TEST_BATCHES, guard)
        result.test = result.estimate = test
        if test.p_value > SIGNIFICANCE_LEVEL or test.after <= test.before:
            result.reason = "the edit is not better beyond noise on the held-out cases"
            return
        if harm := guard.harm(result.text, edited, calls):
            result.reason = harm
            return
        fresh, edited = self._compared(result.text, _FIGURE_BATCHES, guard)
        result.estimate = fresh
        if fresh.after <= fresh.before:
            result.reason = "the gain on the held-out cases did not show again in fresh trials"
        elif harm := guard.harm(result.text, edited, 0):
            result.reason = harm
        else:
            result.outcome = ImprovementOutcome.IMPROVED
            result.reason = "the edit is better beyond noise on the held-out cases"

    def _compared(
        self, text: str, most_batches: int, guard: SafetyGuard
    ) -> tuple[HeldOutComparison, PromptScores]:
        """With the edited prompt's scores.

        In each batch a coin says which prompt goes first, and a batch counts as one change. So a model
        that has good and bad spells, which cases run together share, cannot pass for a better prompt.
        """
        groups = self.plan.split.groups
        batches = [groups[at::most_batches] for at in range(min(most_batches, len(groups)))]
        parts: dict[str, list[PromptScores]] = {self.original: [], text: []}
        for batch in batches:
            cases = [case for group in batch for case in group]
            for prompt in self.coin.sample(list(parts), 2):
                parts[prompt].append(self.measure(prompt, cases, self.plan.goal.runs))
        before, after = (reduce(PromptScores.updated, scores) for scores in parts.values())
        guard.learn(before)
        old, new = list(map(before.mean, groups)), list(map(after.mean, groups))
        changes = [now - was for was, now in zip(old, new, strict=True)]
        return HeldOutComparison(
            fmean(old),
            fmean(new),
            _gain(old, new),
            sum(moved > 0 for moved in changes),
            tuple(group[0].id for group, moved in zip(groups, changes, strict=True) if moved < 0),
            sign_flip_p_value([sum(changes[at::most_batches]) for at in range(len(batches))]),
        ), after


def _gain(old: Sequence[float], new: Sequence[float]) -> Interval:
    """One imagined gain and one loss keep a few cases that agree from looking like certainty."""
    estimate, spread = fmean(new) - fmean(old), estimate_difference([*old, 0, 1], [*new, 1, 0])
    assert spread is not None
    return Interval(estimate, max(min(spread.low, estimate), -1), min(max(spread.high, estimate), 1))

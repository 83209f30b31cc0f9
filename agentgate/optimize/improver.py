"""Searches for a better prompt on half of the cases, then tests the one result on the other half.

The held-out cases decide once, after the last round. Nothing about them can steer the search, so the
number of rounds and edits does not change how often noise is mistaken for a gain.
"""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import reduce
from statistics import fmean

from agentgate.errors import AgentgateError
from agentgate.logs import get_logger
from agentgate.optimize.ablation import prune_edits
from agentgate.optimize.budget import IncompleteError, OptimizationBudget, OverBudgetError, count_agent_calls
from agentgate.optimize.measurement import MeasurePrompt, PromptScores, RecheckAllowance
from agentgate.optimize.plan import MIN_GAINS, SIGNIFICANCE_LEVEL, ImprovementPlan
from agentgate.optimize.proposals import ProposeEdits
from agentgate.optimize.safety import SafetyGuard
from agentgate.optimize.search import PromptSearch, SearchRound, SearchStop
from agentgate.record import record
from agentgate.records.trial import Outcome
from agentgate.stats.intervals import Interval, estimate_difference
from agentgate.stats.sign_flip import sign_flip_p_value

logger = get_logger(__name__)

# Agents are restarted for each batch, so batches are slow. The test needs enough of them that a few
# improved cases fall in different batches.
_TEST_BATCHES = 24
_ESTIMATE_BATCHES = 4
_SEARCH_GAIN_WAS_NOISE = "the gain in the search was luck"
_NO_EDIT_REASONS = {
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
class HeldOutComparison:
    """The original and the edited prompt on the held-out cases. Near-duplicates count as one case."""

    before: float
    after: float
    change: Interval
    better: int
    """How many cases improved."""
    worse: tuple[str, ...]
    """The ids of the cases that got worse."""
    p_value: float
    """From a one-sided sign-flip permutation test over the batches."""


@dataclass(slots=True)
class ImprovementResult:
    """Everything that an optimisation found out, also if an error ended it early."""

    text: str
    """The best prompt of the search. It may replace the original only if the outcome is `IMPROVED`."""
    outcome: ImprovementOutcome = ImprovementOutcome.UNCHANGED
    reason: str = ""
    start_score: float | None = None
    """The original prompt's score on all the cases."""
    stopped: SearchStop | None = None
    rounds: list[SearchRound] = field(default_factory=list)
    test: HeldOutComparison | None = None
    estimate: HeldOutComparison | None = None
    """The comparison to report. One that passed the test is biased upwards, so new trials replace it."""
    error: AgentgateError | None = None

    @property
    def exit_code(self) -> int:
        if self.error:
            return self.error.exit_code
        if self.outcome is not ImprovementOutcome.UNCHANGED:
            return 0
        if self.stopped is SearchStop.BUDGET and self.test is None:
            return IncompleteError.exit_code
        return 1


@record
class PromptImprover:
    """Runs the stages in order: measure the original, search, prune, and test on the held-out cases."""

    original: str
    plan: ImprovementPlan
    measure: MeasurePrompt
    propose: ProposeEdits
    budget: OptimizationBudget
    on_round: Callable[[SearchRound], None] = lambda search_round: None
    rng: random.Random = field(default_factory=random.Random)

    async def run(self) -> ImprovementResult:
        """Return the result. Errors and cancellation go into its `error`, so that paid work is not lost."""
        result = ImprovementResult(self.original)
        allowance = RecheckAllowance(self.measure, self.budget, self.plan.safety_calls)
        guard = SafetyGuard(self.original, self.plan.cases, allowance)
        try:
            original_scores = await self._measure_original(result)
            if original_scores is not None:
                guard.add_original_scores(original_scores)
                if await self._search(original_scores.select(self.plan.split.training), guard, result):
                    await self._test_on_held_out(guard, result)
        except asyncio.CancelledError:
            result.error = IncompleteError("it was interrupted")
        except OverBudgetError as error:
            result.error = error
            result.stopped = SearchStop.BUDGET
        except AgentgateError as error:
            result.error = error
        return result

    async def _measure_original(self, result: ImprovementResult) -> PromptScores | None:
        """Return the original prompt's scores, or None if they show that a search is pointless."""
        goal = self.plan.goal
        scores = await self.measure(self.original, self.plan.cases, goal.runs)
        trials = [trial for case in scores.run.cases for trial in case.completed_trials()]
        if all(trial.outcome is Outcome.CRASHED for trial in trials):
            raise AgentgateError(
                f"the agent crashed in every trial: {trials[0].error}", hint=trials[0].stderr
            )
        result.start_score = scores.mean(self.plan.cases)
        if result.start_score >= goal.target:
            result.outcome = ImprovementOutcome.AT_TARGET
            result.stopped = SearchStop.TARGET
            result.reason = f"it scores {result.start_score:.0%}, and the target is {goal.target:.0%}"
            return None
        failing = sum(scores.mean(group) < 1 for group in self.plan.split.held_out_groups)
        if failing < MIN_GAINS:
            result.reason = (
                f"{failing} of the held-out cases ever failed, and it takes {MIN_GAINS} mended ones to tell"
                " an edit from luck. Add cases like those that fail"
            )
            return None
        return scores

    async def _search(
        self, original_scores: PromptScores, guard: SafetyGuard, result: ImprovementResult
    ) -> bool:
        """Search the training cases, and return whether the result deserves the one held-out test."""
        cases = self.plan.split.training
        goal = self.plan.goal
        search = PromptSearch(
            self.measure,
            self.propose,
            self.budget,
            guard,
            goal,
            cases,
            best_prompt=self.original,
            best_scores=original_scores,
            reserved_calls=self.plan.final_calls,
        )
        try:
            result.stopped = await search.run(self.on_round)
        finally:
            result.text = search.best_prompt
            result.rounds = search.rounds

        accepted = [attempt for done in search.rounds for attempt in done.attempts if attempt.accepted]
        logger.debug("The search stopped (%s) with %d accepted edits", result.stopped, len(accepted))
        allowance = RecheckAllowance(self.measure, self.budget, self.plan.ablation_calls)
        result.text = await prune_edits(self.original, accepted, allowance, self.plan.final_calls)
        if result.text == self.original:
            result.reason = _SEARCH_GAIN_WAS_NOISE if accepted else _NO_EDIT_REASONS[result.stopped]
            return False

        # The search ran each case only once, so its gain is checked with the full number of trials.
        scores = await self.measure(result.text, cases, goal.runs)
        reserved_calls = self.plan.final_calls - count_agent_calls(cases, goal.runs)
        result.reason = await guard.find_harm(result.text, scores, reserved_calls)
        if not result.reason and scores.mean(cases) <= original_scores.mean(cases):
            result.reason = _SEARCH_GAIN_WAS_NOISE
        return not result.reason

    async def _test_on_held_out(self, guard: SafetyGuard, result: ImprovementResult) -> None:
        """Test the edited prompt. If it passes, compare again for an unbiased estimate of the gain."""
        comparison_calls = 2 * count_agent_calls(self.plan.split.held_out, self.plan.goal.runs)
        self.budget.require(comparison_calls)
        test, edited_scores = await self._compare(result.text, _TEST_BATCHES, guard)
        result.test = result.estimate = test
        if test.p_value > SIGNIFICANCE_LEVEL or test.after <= test.before:
            result.reason = "the edit is not better beyond noise on the held-out cases"
            return
        if harm := await guard.find_harm(result.text, edited_scores, comparison_calls):
            result.reason = harm
            return

        estimate, edited_scores = await self._compare(result.text, _ESTIMATE_BATCHES, guard)
        result.estimate = estimate
        if estimate.after <= estimate.before:
            result.reason = "the gain on the held-out cases did not show again in fresh trials"
        elif harm := await guard.find_harm(result.text, edited_scores, 0):
            result.reason = harm
        else:
            result.outcome = ImprovementOutcome.IMPROVED
            result.reason = "the edit is better beyond noise on the held-out cases"

    async def _compare(
        self, edited: str, max_batches: int, guard: SafetyGuard
    ) -> tuple[HeldOutComparison, PromptScores]:
        """Run both prompts on the held-out cases, and return the comparison and the edited one's scores.

        The prompts run in random order in each batch, and a batch counts as one observation. A model may
        have good and bad periods, which affect all the cases that run together. This design keeps such a
        period from being mistaken for a better prompt.
        """
        groups = self.plan.split.held_out_groups
        batch_count = min(max_batches, len(groups))
        batch_scores: dict[str, list[PromptScores]] = {self.original: [], edited: []}
        for batch in range(batch_count):
            cases = [case for group in groups[batch::max_batches] for case in group]
            for prompt in self.rng.sample(list(batch_scores), 2):
                batch_scores[prompt].append(await self.measure(prompt, cases, self.plan.goal.runs))
        original_scores = reduce(PromptScores.merge, batch_scores[self.original])
        edited_scores = reduce(PromptScores.merge, batch_scores[edited])
        guard.add_original_scores(original_scores)

        before = [original_scores.mean(group) for group in groups]
        after = [edited_scores.mean(group) for group in groups]
        changes = [new - old for old, new in zip(before, after, strict=True)]
        comparison = HeldOutComparison(
            before=fmean(before),
            after=fmean(after),
            change=_estimate_gain(before, after),
            better=sum(change > 0 for change in changes),
            worse=tuple(group[0].id for group, change in zip(groups, changes, strict=True) if change < 0),
            p_value=sign_flip_p_value([sum(changes[batch::max_batches]) for batch in range(batch_count)]),
        )
        return comparison, edited_scores


def _estimate_gain(before: Sequence[float], after: Sequence[float]) -> Interval:
    """Return the mean paired difference and its confidence interval.

    The interval includes two pseudo-observations, one gain and one loss, so that a few cases that agree
    do not look like certainty.
    """
    estimate = fmean(after) - fmean(before)
    interval = estimate_difference([*before, 0, 1], [*after, 1, 0])
    assert interval is not None
    low = max(min(interval.low, estimate), -1)
    high = min(max(interval.high, estimate), 1)
    return Interval(estimate, low, high)

"""Scores a candidate prompt by running cases with it, within the optimisation's budget."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from agentgate.api.evaluation import EvaluationPlan, evaluate
from agentgate.errors import AgentgateError
from agentgate.optimize.budget import IncompleteError, OptimizationBudget, count_agent_calls
from agentgate.optimize.workspace import PromptWorkspace
from agentgate.record import record
from agentgate.records.case import Case, CaseKey
from agentgate.records.run import Run
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Cause, Decision
from agentgate.runner.request import RunRequest

_MISSING_TRIAL_CAUSES = (Cause.OUTAGE, Cause.UNFINISHED, Cause.UNOBSERVED)


@record
class PromptScores:
    """One prompt's score in each case, from a run in which every requested trial completed."""

    run: Run
    by_case: dict[CaseKey, float]
    """The mean trial score in a graded suite, and the pass rate in any other."""

    @classmethod
    def from_run(cls, run: Run) -> "PromptScores":
        graded_suites = {suite.name for suite in run.policy.suites if suite.graded}
        by_case = {}
        for case in run.cases:
            if case.suite in graded_suites:
                by_case[case.key] = fmean(trial.score for trial in case.completed_trials())
            else:
                by_case[case.key] = fmean(trial.passed for trial in case.completed_trials())
        return cls(run, by_case)

    def mean(self, cases: Sequence[Case]) -> float:
        return fmean(self.by_case[case.key] for case in cases)

    def select(self, cases: Sequence[Case]) -> "PromptScores":
        """Return the scores of these cases only."""
        keys = {case.key for case in cases}
        selected = [case for case in self.run.cases if case.key in keys]
        return PromptScores.from_run(replace(self.run, cases=selected))

    def merge(self, newer: "PromptScores") -> "PromptScores":
        """Return the scores of both. A case that is in both keeps only its trials from `newer`."""
        cases = {case.key: case for case in (*self.run.cases, *newer.run.cases)}
        return PromptScores.from_run(replace(self.run, cases=list(cases.values())))


MeasurePrompt = Callable[[str, Sequence[Case], int], Awaitable[PromptScores]]
"""Takes a prompt's text, some cases and a number of trials per case, and scores the prompt on new trials."""


class PromptEvaluator:
    """Runs cases with a candidate prompt in a workspace, and charges each run to the budget."""

    def __init__(self, request: RunRequest, workspace: PromptWorkspace, budget: OptimizationBudget) -> None:
        self._request = request
        self._workspace = workspace
        self._budget = budget

    async def measure(self, prompt: str, cases: Sequence[Case], runs: int) -> PromptScores:
        """Run each case `runs` times with this prompt.

        Raises `AgentgateError` unless every trial completed, so that an outage never becomes a score.
        If it is cancelled, the trials so far are still charged to the budget.
        """
        budget = self._budget
        if budget.max_usd is not None and not budget.agent_calls and len(cases) > 1:
            # One case runs first to learn the price, so that a budget that is too small is not wasted.
            first = await self.measure(prompt, cases[:1], runs)
            return first.merge(await self.measure(prompt, cases[1:], runs))
        budget.require(count_agent_calls(cases, runs))
        project = self._workspace.install_prompt(prompt)
        config = replace(project.config, gate=budget.apply_limits(project.config.gate))
        project = replace(project, config=config, cases=list(cases))
        # Digesting the workspace's files would read the prompt, which only the agent may do.
        plan = EvaluationPlan(is_resumable=False)
        evaluation = await evaluate(replace(self._request, project=project, fixed_runs=runs), plan)
        run = evaluation.run
        budget.add_run(run)
        if run.stop and run.stop.interrupted:
            raise asyncio.CancelledError
        if run.stop and run.stop.outcome is Outcome.INCOMPLETE:
            # If this budget is what stopped the run, the error should say so.
            budget.require(1)
        _require_completed_trials(evaluation.decided, runs)
        if any(trial.reply_id for trial in run.trials()):
            self._workspace.check_prompt_was_read()
        return PromptScores.from_run(run)


@dataclass(slots=True)
class RecheckAllowance:
    """A fixed number of agent calls for follow-up measurements that are useful but not essential."""

    measure: MeasurePrompt
    budget: OptimizationBudget
    calls_left: int

    async def try_measure(
        self, prompt: str, cases: Sequence[Case], runs: int, reserved_calls: int
    ) -> PromptScores | None:
        """Measure the prompt, or return None if that would exceed the allowance.

        It also returns None if the budget would not allow `reserved_calls` more agent calls afterwards.
        """
        calls = count_agent_calls(cases, runs)
        if calls > self.calls_left or not self.budget.allows(calls + reserved_calls):
            return None
        self.calls_left -= calls
        return await self.measure(prompt, cases, runs)


def _require_completed_trials(decision: Decision, runs: int) -> None:
    run = decision.run
    lacks_trials = run.stop is not None or any(len(case.completed_trials()) < runs for case in run.cases)
    for reason in decision.reasons:
        # The gate also reports `unfinished` when it only wants more than the fixed number of trials.
        if reason.cause is Cause.UNOBSERVED or (lacks_trials and reason.cause in _MISSING_TRIAL_CAUSES):
            message = ": ".join(map(str, (reason.headline, *reason.details[:1])))
            if reason.cause is Cause.OUTAGE:
                raise AgentgateError(message, hint=str(reason.advice))
            raise IncompleteError(message, hint=str(reason.advice))
    if run.stop:
        raise IncompleteError(run.stop.reason)
    if lacks_trials:
        raise IncompleteError("some trials gave no result")

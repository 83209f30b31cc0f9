"""Trials of a prompt through the pipeline, within one budget for the whole command."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from agentgate.api.legacy import INTERRUPTED, judge
from agentgate.api.request import RunRequest
from agentgate.config.settings import GateSettings
from agentgate.errors import AgentgateError
from agentgate.optimize.workspace import PromptWorkspace
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.case import Case, CaseKey
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Cause, Decision, Verdict
from agentgate.report.figures import count_agent_calls as agent_calls
from agentgate.report.figures import sum_agent_cost, sum_grading_usage

_NO_EVIDENCE = (Cause.OUTAGE, Cause.UNFINISHED, Cause.UNOBSERVED)


class IncompleteError(AgentgateError):
    """Trials are missing, though nothing is down."""

    exit_code = Verdict.INCOMPLETE.exit_code


class OverBudgetError(IncompleteError):
    pass


@dataclass(slots=True)
class OptimizationBudget:
    max_usd: float | None = None
    max_calls: int | None = None
    agent_calls: int = 0
    judge_calls: int = 0
    optimizer_calls: int = 0
    known_usd: float = 0.0
    trials_usd: float = 0.0
    """The agent's and the judge's part of it."""
    unpriced: bool = False

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.known_usd

    def pay(self, cost: float | None) -> None:
        self.known_usd += cost or 0
        self.unpriced |= cost is None

    def pay_for(self, run: Run) -> None:
        (judged, price), before = sum_grading_usage(run), self.known_usd
        self.agent_calls += agent_calls(run)
        self.judge_calls += judged
        self.pay(price)
        if any(trial.outcome in (Outcome.PASSED, Outcome.FAILED) for trial in run.trials()):
            self.pay(sum_agent_cost(run))
        self.trials_usd += self.known_usd - before

    def affords(self, calls: int, besides_usd: float = 0) -> bool:
        """Whether so many more agent calls fit, at what each has cost so far with its grading."""
        if self.max_usd is not None and self.unpriced:
            hint = (
                "Put `cost_usd` in every reply and give `prices` for unlisted models, or use `--max-calls`."
            )
            raise OverBudgetError("a cost is unknown, so `--budget` cannot be kept", hint=hint)
        cost = self.known_usd + besides_usd + self.trials_usd * calls / max(self.agent_calls, 1)
        return (self.max_calls is None or self.agent_calls + calls <= self.max_calls) and (
            self.max_usd is None or cost < self.max_usd
        )

    def capped(self, gate: GateSettings) -> GateSettings:
        """The config's caps, lowered to what is left."""
        if self.max_calls is not None:
            left = self.max_calls - self.agent_calls
            gate = replace(gate, max_calls=min(left, gate.max_calls or left))
        if self.max_usd is not None:
            dollars = self.max_usd - self.known_usd
            gate = replace(gate, max_cost_usd=min(dollars, gate.max_cost_usd or dollars))
        return gate

    def require(self, calls: int) -> None:
        if not self.affords(calls):
            message = f"the budget does not allow the next {pluralize(calls, 'agent call')}"
            raise OverBudgetError(message, hint="Raise `--budget` or `--max-calls`.")


@record
class PromptScores:
    """Whole evidence about one prompt on some cases."""

    run: Run
    by_case: dict[CaseKey, float]

    @classmethod
    def from_run(cls, run: Run) -> "PromptScores":
        graded = {suite.name for suite in run.policy.suites if suite.graded}

        def score(case: CaseRecord) -> float:
            return fmean(
                trial.score if case.suite in graded else trial.passed for trial in case.completed_trials()
            )

        return cls(run, {case.key: score(case) for case in run.cases})

    def mean(self, cases: Sequence[Case]) -> float:
        return fmean(self.by_case[case.key] for case in cases)

    def only(self, cases: Sequence[Case]) -> "PromptScores":
        keys = {case.key for case in cases}
        return PromptScores.from_run(
            replace(self.run, cases=[case for case in self.run.cases if case.key in keys])
        )

    def updated(self, newer: "PromptScores") -> "PromptScores":
        cases = {case.key: case for case in (*self.run.cases, *newer.run.cases)}
        return PromptScores.from_run(replace(self.run, cases=list(cases.values())))


MeasurePrompt = Callable[[str, Sequence[Case], int], PromptScores]
"""A prompt's scores on some cases, from so many fresh trials of each."""


def count_agent_calls(cases: Sequence[Case], runs: int) -> int:
    return runs * sum(len(case.turns) for case in cases)


@dataclass(slots=True)
class RecheckAllowance:
    """Agent calls for second looks, which the command can do without."""

    bench: MeasurePrompt
    purse: OptimizationBudget
    left: int

    def measure(self, text: str, cases: Sequence[Case], runs: int, reserve: int) -> PromptScores | None:
        """None if they are used up, or the budget would not allow `reserve` calls afterwards."""
        calls = count_agent_calls(cases, runs)
        if calls > self.left or not self.purse.affords(calls + reserve):
            return None
        self.left -= calls
        return self.bench(text, cases, runs)


class PromptEvaluator:
    def __init__(self, request: RunRequest, stage: PromptWorkspace, purse: OptimizationBudget) -> None:
        self._request, self._stage, self._purse = request, stage, purse

    def measure(self, text: str, cases: Sequence[Case], runs: int) -> PromptScores:
        """Raises `AgentgateError` unless every trial gave evidence, so an outage is never a score."""
        if self._purse.max_usd is not None and not self._purse.agent_calls and len(cases) > 1:
            # One case tells the price, so that a budget that is too small is not spent in vain.
            return self.measure(text, cases[:1], runs).updated(self.measure(text, cases[1:], runs))
        self._purse.require(count_agent_calls(cases, runs))
        project = self._stage.with_prompt(text)
        config = replace(project.config, gate=self._purse.capped(project.config.gate))
        project = replace(project, config=config, cases=list(cases))
        decision = judge(replace(self._request, project=project, fixed_runs=runs), None)
        run = decision.run
        self._purse.pay_for(run)
        if run.stop and run.stop.reason == INTERRUPTED:
            raise KeyboardInterrupt
        if run.stop and run.stop.outcome is Outcome.INCOMPLETE:
            self._purse.require(1)
        _require_evidence(decision, runs)
        if any(trial.reply_id for trial in run.trials()):
            self._stage.check_read()
        return PromptScores.from_run(run)


def _require_evidence(decision: Decision, runs: int) -> None:
    short = decision.run.stop or any(len(case.completed_trials()) < runs for case in decision.run.cases)
    for reason in decision.reasons:
        # A gate that would like more than the fixed trials says `unfinished` too.
        if reason.cause is Cause.UNOBSERVED or (short and reason.cause in _NO_EVIDENCE):
            kind = AgentgateError if reason.cause is Cause.OUTAGE else IncompleteError
            message = ": ".join(map(str, (reason.headline, *reason.details[:1])))
            raise kind(message, hint=str(reason.advice))
    if short:
        raise IncompleteError(decision.run.stop.reason if decision.run.stop else "some trials gave no result")

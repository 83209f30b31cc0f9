"""The spending limit of one prompt optimisation, shared by all of its runs and optimiser calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agentgate.config.settings import GateSettings
from agentgate.errors import AgentgateError
from agentgate.phrase import pluralize
from agentgate.records.case import Case
from agentgate.records.run import Run
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Verdict
from agentgate.report.figures import count_agent_calls as agent_calls
from agentgate.report.figures import sum_agent_cost, sum_grading_usage, sum_simulation_usage


class IncompleteError(AgentgateError):
    """The work stopped before it had a result, for a reason other than an outage."""

    exit_code = Verdict.INCOMPLETE.exit_code


class OverBudgetError(IncompleteError):
    """The next step would exceed `--budget` or `--max-calls`."""


def count_agent_calls(cases: Sequence[Case], runs: int) -> int:
    """Return how many agent calls it takes to run each case `runs` times. Each turn is one call."""
    return runs * sum(case.max_turns for case in cases)


@dataclass(slots=True)
class OptimizationBudget:
    """The limits on cost and on agent calls, and what has been spent so far."""

    max_usd: float | None = None
    max_calls: int | None = None
    agent_calls: int = 0
    judge_calls: int = 0
    optimizer_calls: int = 0
    known_usd: float = 0.0
    """The sum of all the costs that are known."""
    trials_usd: float = 0.0
    """The part of `known_usd` that was spent on the agent and the judge."""
    has_unknown_cost: bool = False

    @property
    def cost_usd(self) -> float | None:
        """The total cost, or None if any part of it is unknown."""
        return None if self.has_unknown_cost else self.known_usd

    def add_cost(self, cost_usd: float | None) -> None:
        if cost_usd is None:
            self.has_unknown_cost = True
        else:
            self.known_usd += cost_usd

    def add_run(self, run: Run) -> None:
        """Count the agent calls, judge calls and cost of a finished run."""
        usd_before = self.known_usd
        judge_calls, judge_cost = sum_grading_usage(run)
        self.agent_calls += agent_calls(run)
        self.judge_calls += judge_calls
        self.add_cost(judge_cost)
        self.add_cost(sum_simulation_usage(run)[1])
        if any(trial.outcome in (Outcome.PASSED, Outcome.FAILED) for trial in run.trials()):
            self.add_cost(sum_agent_cost(run))
        self.trials_usd += self.known_usd - usd_before

    def allows(self, calls: int, extra_usd: float = 0) -> bool:
        """Return whether `calls` more agent calls and `extra_usd` fit within the limits.

        A call is priced at the average so far, including its grading. Raises `OverBudgetError` if there is
        a limit on cost and some cost is unknown.
        """
        if self.max_usd is not None and self.has_unknown_cost:
            hint = (
                "Put `cost_usd` in every reply and give `prices` for unlisted models, or use `--max-calls`."
            )
            raise OverBudgetError("a cost is unknown, so `--budget` cannot be kept", hint=hint)
        if self.max_calls is not None and self.agent_calls + calls > self.max_calls:
            return False
        projected_usd = self.known_usd + extra_usd + self.trials_usd * calls / max(self.agent_calls, 1)
        return self.max_usd is None or projected_usd < self.max_usd

    def require(self, calls: int) -> None:
        """Raise `OverBudgetError` unless `calls` more agent calls fit."""
        if not self.allows(calls):
            message = f"the budget does not allow the next {pluralize(calls, 'agent call')}"
            raise OverBudgetError(message, hint="Raise `--budget` or `--max-calls`.")

    def apply_limits(self, gate: GateSettings) -> GateSettings:
        """Return the gate settings with their per-run limits lowered to what is left of this budget."""
        if self.max_calls is not None:
            calls_left = self.max_calls - self.agent_calls
            gate = replace(gate, max_calls=min(calls_left, gate.max_calls or calls_left))
        if self.max_usd is not None:
            usd_left = self.max_usd - self.known_usd
            gate = replace(gate, max_cost_usd=min(usd_left, gate.max_cost_usd or usd_left))
        return gate

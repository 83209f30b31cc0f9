"""Enforces `gate.max_calls` and `gate.max_cost_usd` across all the agents and judges of a run."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from agentgate.config.settings import GateSettings
from agentgate.records.case import CaseKey
from agentgate.records.reply import Usage
from agentgate.records.run import EarlyStop, Run
from agentgate.records.trial import Outcome, Trial

# Ten calls at $0.10 add up to a little under $1 in floating point.
_ROUNDING_TOLERANCE = 1e-9
# A trial in flight holds back this many times what its case is expected to cost.
_RESERVE_FACTOR = 4


class Budget:
    """Counts calls and cost.

    What a trial costs is known only afterwards. So under a cap on cost, trials run side by side only while
    the money held back for them fits, and a case whose cost has never been seen holds back all of it.
    """

    def __init__(self, gate: GateSettings) -> None:
        self._max_calls = gate.max_calls
        self._max_cost = gate.max_cost_usd
        self._calls = 0
        self._spent = 0.0
        self._has_unknown_cost = False
        self._highest_costs: dict[CaseKey, float] = {}
        self._baseline_costs: dict[CaseKey, float] = {}
        self._highest_rise: float | None = None
        """The largest ratio of a trial's cost to the baseline's, once there is one."""
        self._reserves: list[float] = []
        self._trial_finished = asyncio.Event()

    @property
    def caps_cost(self) -> bool:
        return self._max_cost is not None

    def use_baseline(self, baseline: Run) -> None:
        """Expect each case to cost what it did in the baseline."""
        if not self.caps_cost:
            return
        for case in baseline.cases:
            if cost := max((_sum_cost([trial]) for trial in case.trials), default=0):
                self._baseline_costs[case.key] = cost

    @asynccontextmanager
    async def reserve_trial(self, case: CaseKey, trials: list[Trial]) -> AsyncIterator[None]:
        """Wait until a trial of the case fits under the cap on cost. The block adds to `trials`."""
        assert self._max_cost is not None
        while self._reserves and self._spent + sum(self._reserves) >= self._max_cost - _ROUNDING_TOLERANCE:
            self._trial_finished.clear()
            await self._trial_finished.wait()
        reserve = self._compute_reserve(case)
        self._reserves.append(reserve)
        try:
            yield
        finally:
            self._reserves.remove(reserve)
            if trials:
                self._learn_cost(case, _sum_cost(trials))
            self._trial_finished.set()

    def begin_call(self) -> EarlyStop | None:
        """Count one agent call and return None, or return the cap that forbids it."""
        if stop := self._check_caps():
            return stop
        self._calls += 1
        return None

    def finish_call(self, usage: Usage | None, *, responded: bool) -> None:
        """Count what a call cost. A response that has no cost makes the cost cap impossible to keep."""
        if usage and usage.cost_usd is not None:
            self._spent += usage.cost_usd
        elif responded:
            self._has_unknown_cost = True

    def add_grading_cost(self, grading: Usage) -> None:
        if grading.cost_usd is None:
            self._has_unknown_cost = True
        else:
            self._spent += grading.cost_usd

    def _compute_reserve(self, case: CaseKey) -> float:
        if case in self._highest_costs:
            return _RESERVE_FACTOR * self._highest_costs[case]
        if case in self._baseline_costs and self._highest_rise is not None:
            return _RESERVE_FACTOR * self._baseline_costs[case] * max(self._highest_rise, 1)
        return math.inf

    def _learn_cost(self, case: CaseKey, cost: float) -> None:
        self._highest_costs[case] = max(cost, self._highest_costs.get(case, 0))
        if case in self._baseline_costs:
            self._highest_rise = max(cost / self._baseline_costs[case], self._highest_rise or 0)

    def _check_caps(self) -> EarlyStop | None:
        if self._max_calls is not None and self._calls >= self._max_calls:
            reason = f"the cap of {self._max_calls:,} agent calls was reached"
            return EarlyStop(Outcome.INCOMPLETE, reason, hint="Raise `gate.max_calls`.")
        if self._max_cost is None:
            return None
        if self._has_unknown_cost:
            return EarlyStop(
                Outcome.INCOMPLETE,
                "a cost is unknown, so `gate.max_cost_usd` cannot be kept",
                hint="Put `cost_usd` in every reply and give `prices` for unlisted models,"
                " or cap the calls with `gate.max_calls` instead.",
            )
        if self._spent >= self._max_cost - _ROUNDING_TOLERANCE:
            reason = f"the cap of ${self._max_cost:g} was reached"
            return EarlyStop(Outcome.INCOMPLETE, reason, hint="Raise `gate.max_cost_usd`.")
        return None


def _sum_cost(trials: Iterable[Trial]) -> float:
    """Return the known cost of the agent and of its grading."""
    return sum(usage.cost_usd or 0 for trial in trials for usage in (trial.usage, trial.grading) if usage)

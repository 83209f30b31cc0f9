"""Enforces `gate.max_calls` and `gate.max_cost_usd` across all the agents and judges of a run."""

import asyncio

from agentgate.config.settings import GateSettings
from agentgate.records.reply import Usage
from agentgate.records.run import EarlyStop
from agentgate.records.trial import Outcome

# Ten calls at $0.10 add up to a little under $1 in floating point.
_ROUNDING_TOLERANCE = 1e-9


class Budget:
    """Counts calls and cost. Each call that `reserve_call` allows must be followed by `finish_call`."""

    def __init__(self, gate: GateSettings) -> None:
        self._max_calls = gate.max_calls
        self._max_cost = gate.max_cost_usd
        self._calls = 0
        self._calls_in_flight = 0
        self._calls_with_cost = 0
        self._spent = 0.0
        self._has_unknown_cost = False
        self._call_finished = asyncio.Event()

    async def reserve_call(self) -> EarlyStop | None:
        """Allow one agent call and return None, or return the cap that forbids it.

        It first waits for the calls in flight if they could use up the rest of the money.
        """
        while self._may_overspend():
            self._call_finished.clear()
            await self._call_finished.wait()
        if stop := self._check_caps():
            return stop
        self._calls += 1
        self._calls_in_flight += 1
        return None

    def finish_call(self, usage: Usage | None, *, responded: bool) -> None:
        """Count what a call cost. A response that has no cost makes the cost cap impossible to keep."""
        self._calls_in_flight -= 1
        if usage and usage.cost_usd is not None:
            self._calls_with_cost += 1
            self._spent += usage.cost_usd
        elif responded:
            self._has_unknown_cost = True
        self._call_finished.set()

    def add_grading_cost(self, grading: Usage) -> None:
        if grading.cost_usd is None:
            self._has_unknown_cost = True
        else:
            self._spent += grading.cost_usd

    def _may_overspend(self) -> bool:
        """Whether the calls in flight could use up the rest. Until one call has a cost, any call could."""
        if self._max_cost is None or not self._calls_in_flight:
            return False
        if not self._calls_with_cost:
            return True
        expected_total = self._spent * (1 + self._calls_in_flight / self._calls_with_cost)
        return expected_total >= self._max_cost - _ROUNDING_TOLERANCE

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

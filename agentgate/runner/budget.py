"""The caps on calls and cost, shared by every agent of a run."""

import asyncio

from agentgate.config.settings import GateSettings
from agentgate.records.reply import Usage
from agentgate.records.run import EarlyStop
from agentgate.records.trial import Outcome

# Ten calls at $0.10 add up to a little under $1.
_ROUNDING = 1e-9


class Budget:
    def __init__(self, gate: GateSettings) -> None:
        self._most_calls = gate.max_calls
        self._most_cost = gate.max_cost_usd
        self._calls = 0
        self._in_flight = 0
        self._priced = 0
        self._spent = 0.0
        self._unpriced = False
        self._settled = asyncio.Event()

    async def admit(self) -> EarlyStop | None:
        """Allow one call, or say which cap forbids it."""
        while self._may_overspend():
            self._settled.clear()
            await self._settled.wait()
        if stop := self._reached():
            return stop
        self._calls += 1
        self._in_flight += 1
        return None

    def settle(self, usage: Usage | None, *, answered: bool) -> None:
        self._in_flight -= 1
        if usage and usage.cost_usd is not None:
            self._priced += 1
            self._spent += usage.cost_usd
        elif answered:
            self._unpriced = True
        self._settled.set()

    def spend(self, grading: Usage) -> None:
        """A judge's cost counts against the cap too."""
        self._spent += grading.cost_usd or 0
        self._unpriced |= grading.cost_usd is None

    def _may_overspend(self) -> bool:
        """Whether the calls in flight could use up the rest. Until one has a price, any call could."""
        if self._most_cost is None or not self._in_flight:
            return False
        if not self._priced:
            return True
        return self._spent * (1 + self._in_flight / self._priced) >= self._most_cost - _ROUNDING

    def _reached(self) -> EarlyStop | None:
        if self._most_calls is not None and self._calls >= self._most_calls:
            reason = f"the cap of {self._most_calls:,} agent calls was reached"
            return EarlyStop(Outcome.INCOMPLETE, reason, hint="Raise `gate.max_calls`.")
        if self._most_cost is None:
            return None
        if self._unpriced:
            return EarlyStop(
                Outcome.INCOMPLETE,
                "a cost is unknown, so `gate.max_cost_usd` cannot be kept",
                hint="Put `cost_usd` in every reply and give `prices` for unlisted models,"
                " or cap the calls with `gate.max_calls` instead.",
            )
        if self._spent >= self._most_cost - _ROUNDING:
            reason = f"the cap of ${self._most_cost:g} was reached"
            return EarlyStop(Outcome.INCOMPLETE, reason, hint="Raise `gate.max_cost_usd`.")
        return None

"""Enforces `gate.max_calls` and `gate.max_cost_usd` across all the agents and models of a run."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from agentgate.config.settings import GateSettings
from agentgate.records.reply import Usage
from agentgate.records.run import EarlyStop
from agentgate.records.trial import Outcome, Trial

# Ten calls at $0.10 add up to a little under $1 in floating point.
_ROUNDING_TOLERANCE = 1e-9
_ONE_AT_A_TIME = (
    "Trials ran one at a time, to keep `gate.max_cost_usd`."
    " Set `gate.max_trial_cost_usd` to the most that one can cost, to run them side by side"
)


class Budget:
    """Counts calls and cost.

    What a trial costs is known only afterwards, and a change can raise it without limit. So under a cap on
    cost, each trial in flight holds back `gate.max_trial_cost_usd`. Without that bound it holds back all.
    """

    def __init__(self, gate: GateSettings) -> None:
        self._max_calls = gate.max_calls
        self._max_cost = gate.max_cost_usd
        self._max_trial_cost = gate.max_trial_cost_usd or math.inf
        self._calls = 0
        self._spent = 0.0
        self._has_unknown_cost = False
        self._trials_in_flight = 0
        self._trial_finished = asyncio.Event()
        self.notes: tuple[str, ...] = ()
        """What the report should say about how the cap was kept."""

    @property
    def caps_cost(self) -> bool:
        return self._max_cost is not None

    @asynccontextmanager
    async def reserve_trial(self, trials: list[Trial]) -> AsyncIterator[None]:
        """Wait until one more trial fits under the cap on cost. The block adds its results to `trials`."""
        while self._may_overspend():
            if math.isinf(self._max_trial_cost):
                self.notes = (_ONE_AT_A_TIME,)
            self._trial_finished.clear()
            await self._trial_finished.wait()
        self._trials_in_flight += 1
        try:
            yield
        finally:
            self._trials_in_flight -= 1
            if _sum_cost(trials) > self._max_trial_cost + _ROUNDING_TOLERANCE:
                # The bound is wrong, so it is not relied on again.
                self._max_trial_cost = math.inf
            self._trial_finished.set()

    def begin_call(self) -> EarlyStop | None:
        """Count one agent call and return None, or return the cap that forbids it."""
        if stop := self.find_reached_cap():
            return stop
        self._calls += 1
        return None

    def finish_call(self, usage: Usage | None, *, responded: bool) -> None:
        """Count what a call cost. A response that has no cost makes the cost cap impossible to keep."""
        if usage and usage.cost_usd is not None:
            self._spent += usage.cost_usd
        elif responded:
            self._has_unknown_cost = True

    def add_model_cost(self, usage: Usage) -> None:
        """Count what a judge or a simulated user cost."""
        if usage.cost_usd is None:
            self._has_unknown_cost = True
        else:
            self._spent += usage.cost_usd

    def _may_overspend(self) -> bool:
        """Whether the trials in flight could use up the rest of the money."""
        if self._max_cost is None or not self._trials_in_flight:
            return False
        held_back = self._trials_in_flight * self._max_trial_cost
        return self._spent + held_back >= self._max_cost - _ROUNDING_TOLERANCE

    def find_reached_cap(self) -> EarlyStop | None:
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
    """Return the known cost of the agent, its judges and its simulated user."""
    return sum(usage.cost_usd or 0 for trial in trials for usage in trial.usages)

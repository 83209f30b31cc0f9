"""Everything that grades from outside the process, started and stopped together."""

from collections.abc import Sequence

from agentgate.agents.base import Workplace
from agentgate.checks.base import Exchange, Grade
from agentgate.engine.checkers import Checkers
from agentgate.errors import UsageError
from agentgate.model.agents import PythonAgent
from agentgate.model.case import Case
from agentgate.model.checks import KIND_OF, Check, Outside, needs_a_model, within
from agentgate.model.config import Config


class Examiners:
    def __init__(self, config: Config, cases: Sequence[Case], where: Workplace) -> None:
        """Raises `UsageError` for a check that could not be graded."""
        checks = [
            part for contract in config.contracts for rule in contract.assertions for part in within(rule)
        ]
        seen: set[str] = set()
        for case in cases:
            for name in case.checks.keys() - seen:
                seen.add(name)
                for part in within(case.checks[name]):
                    if needs_a_model(part):
                        message = (
                            f"a `{KIND_OF[type(part)]}` check needs a model, which this version cannot call"
                        )
                        raise UsageError(message, place=case.place, hint="Choose other cases with `--suite`.")
                    if isinstance(part, Outside):
                        checks.append(part)
        python = next((agent.python for agent in config.agents if isinstance(agent, PythonAgent)), "python3")
        self._checkers = Checkers(checks, where, python)

    async def start(self) -> None:
        await self._checkers.start()

    async def close(self) -> None:
        await self._checkers.close()

    async def grade(self, check: Check, exchange: Exchange) -> Grade:
        assert isinstance(check, Outside)
        return await self._checkers.grade(check, exchange)

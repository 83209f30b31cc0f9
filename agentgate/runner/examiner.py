"""Everything that grades from outside the process: the user's checkers, and models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentgate import canonical
from agentgate.agents.process import ProcessContext
from agentgate.checks.base import CheckContext, CheckResult
from agentgate.checks.judging.client import JudgeClient, JudgeContext
from agentgate.config.settings import Config
from agentgate.llm.client import ModelClient
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.checks import Check, CustomCheck, needs_a_model, walk_check
from agentgate.runner.checkers import Checkers


class GradingResources:
    def __init__(
        self, config: Config, cases: Sequence[Case], where: ProcessContext, models: ModelClient
    ) -> None:
        """Raises `UsageError` for a check that could not be graded, such as one whose judge has no key."""
        self.judges = JudgeClient(config, models)
        self.asks_a_model: set[str] = set()
        """The names, as they are in `cases`, of the checks that do."""
        self._renamed: dict[str, str] = {}
        rules = [rule for contract in config.contracts for rule in contract.assertions]
        self._outside = [part for rule in rules for part in walk_check(rule) if isinstance(part, CustomCheck)]
        self.cases = list(self._examined(cases))
        """The cases, with each check that asks a model named after that model too."""
        python = next(
            (agent.python_interpreter for agent in config.agents if agent.python_interpreter), "python3"
        )
        self.checkers = Checkers(self._outside, where, python, config.secrets)

    async def start(self) -> None:
        await self.checkers.start()

    async def close(self) -> None:
        await self.checkers.close()

    def _examined(self, cases: Sequence[Case]) -> Iterator[Case]:
        for case in cases:
            names = [self._name(name, check, case) for name, check in case.checks.items()]
            same = self.asks_a_model.isdisjoint(names)
            yield case if same else replace(case, checks=dict(zip(names, case.checks.values(), strict=True)))

    def _name(self, name: str, check: Check, case: Case) -> str:
        """Another judge makes it another check, whose scores are never set against the old one's."""
        if name in self._renamed:
            return self._renamed[name]
        parts = list(walk_check(check))
        outside = [part for part in parts if isinstance(part, CustomCheck)]
        graders = [self.judges.require(part, case.place) for part in parts if needs_a_model(part)]
        if outside or graders:
            self._outside += outside
            self._renamed[name] = canonical.digest([name, graders]) if graders else name
        if graders:
            self.asks_a_model.add(self._renamed[name])
        return self._renamed.get(name, name)


@record
class TrialGradingServices:
    """The examiners at work on one trial."""

    examiners: GradingResources
    hearing: JudgeContext

    async def grade(self, check: Check, exchange: CheckContext) -> CheckResult:
        if isinstance(check, CustomCheck):
            return await self.examiners.checkers.grade(check, exchange)
        return await self.examiners.judges.grade(check, exchange, self, self.hearing)

"""Finds the judges and checker processes that a project's checks need, and starts and stops them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agentgate import canonical
from agentgate.agents.process import ProcessContext
from agentgate.agents.worker_limit import CheckerWorkerLimit, WorkerLimit
from agentgate.checks.base import Check, add_environment_reads, walk_check
from agentgate.checks.judging.client import JudgeClient
from agentgate.config.settings import Config
from agentgate.llm.client import ModelClient
from agentgate.records.case import Case
from agentgate.records.check import CheckSpec
from agentgate.redact import Redactor
from agentgate.runner.checkers import CheckerProcesses
from agentgate.runner.slow_checks import CheckDispatcher

if TYPE_CHECKING:
    from agentgate.runner.simulated_user import UserSimulator


class GradingResources:
    """The judges and the checker processes that a project's checks need during one run."""

    def __init__(
        self,
        config: Config,
        cases: Sequence[Case],
        context: ProcessContext,
        models: ModelClient,
        redactor: Redactor,
    ) -> None:
        """Raises `UsageError` for a check that could not be graded, such as one whose judge has no key."""
        self.judges = JudgeClient(config, models, redactor)
        self._models = models
        self.dispatcher = CheckDispatcher(replace(context, workers=WorkerLimit()))
        self.asks_a_model: set[str] = set()
        """The digests, as they are in `cases`, of the checks that ask a model."""
        self._digests: dict[str, str] = {}
        self._contracts = config.contracts
        assertions = [assertion for contract in config.contracts for assertion in contract.assertions]
        self._custom_checks: list[Check] = [
            check for assertion in assertions for check in walk_check(assertion) if check.runs_user_code
        ]
        self.limits_latency = any(part.limits_latency for rule in assertions for part in walk_check(rule))
        """Whether any check or contract limits the latency of a call."""
        self.simulator: UserSimulator | None = None
        """Plays the simulated users. Like the judges, it is the head's on both sides of a comparison."""
        if any(case.user for case in cases):
            # This is imported late, because it loads all that reads tapes.
            from agentgate.runner import simulated_user

            self.simulator = simulated_user.UserSimulator(config, models, redactor)
        self.cases = [self._prepare_case(case) for case in cases]
        """The cases, in which the digest of each check that asks a model also covers that model."""
        interpreters = (agent.python_interpreter for agent in config.agents)
        python = next(filter(None, interpreters), "python3")
        self.python = python
        """The interpreter that runs the user's own functions."""
        # With fewer workers than one suite has checkers, every trial would start some again.
        size = (
            max(context.workers.size, _count_functions_of_a_suite(cases, assertions))
            if self._custom_checks
            else 1
        )
        context = replace(context, workers=CheckerWorkerLimit(size))
        self.checkers = CheckerProcesses(self._custom_checks, context, python, config.secrets)

    async def start(self) -> None:
        await self.checkers.start()
        if self.asks_a_model or self.simulator:
            await self._models.prepare()

    async def close(self) -> None:
        try:
            await self.checkers.close()
        finally:
            await self.dispatcher.close()

    def _prepare_case(self, case: Case) -> Case:
        if case.environment:
            # The contracts include those that a change drops and the base still has, which were not loaded.
            rules = [rule for it in self._contracts if it.covers(case.suite) for rule in it.assertions]
            case = replace(case, environment=add_environment_reads(case.environment, rules))
        if case.user and self.simulator:
            case = self.simulator.prepare_case(case)
        digests = [self._prepare_check(digest, check, case) for digest, check in case.checks.items()]
        if self.asks_a_model.isdisjoint(digests):
            return case
        return replace(case, checks=dict(zip(digests, case.checks.values(), strict=True)))

    def _prepare_check(self, digest: str, check: CheckSpec, case: Case) -> str:
        """Note what a check needs, and return the digest under which its results are stored.

        Another judge makes it another check, whose scores are never compared with the old one's.
        """
        if digest in self._digests:
            return self._digests[digest]
        models = []
        for part in walk_check(check):
            self.limits_latency |= part.limits_latency
            if part.runs_user_code:
                self._custom_checks.append(part)
                self._digests[digest] = digest
            if part.model_requirement:
                models.append(self.judges.require(part, case.place))
        if not models:
            return digest
        self._digests[digest] = canonical.digest([digest, models])
        self.asks_a_model.add(self._digests[digest])
        return self._digests[digest]


def _count_functions_of_a_suite(cases: Sequence[Case], assertions: Sequence[Check]) -> int:
    """Return the largest number of Python checkers that the trials of one suite call."""
    checks_by_suite: dict[str, dict[str, CheckSpec]] = {}
    for case in cases:
        checks_by_suite.setdefault(case.suite, {}).update(case.checks)
    counts = [0]
    for checks in checks_by_suite.values():
        parts = (part for check in (*checks.values(), *assertions) for part in walk_check(check))
        counts.append(len({part.python_function for part in parts if part.python_function}))
    return max(counts)

"""A fixed pool of workers that runs the trials it is asked for."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from agentgate.agents.base import Agent, Crash, NoAnswer, Outage
from agentgate.engine.budget import Budget
from agentgate.engine.grading import Grader
from agentgate.engine.patience import Patience
from agentgate.engine.storable import Storable
from agentgate.model.case import Case
from agentgate.model.contracts import RETRIES, FailureMode
from agentgate.model.run import CaseRecord, Outcome, Role, Stop, Trial


class Caller:
    """Runs trials on one agent, until it is down or a cap is reached."""

    def __init__(self, agent: Agent, grader: Grader, keep: Storable, budget: Budget, *, exact: bool) -> None:
        self.agent = agent
        self.stop: Stop | None = None
        self._grader = grader
        self._keep = keep
        self._budget = budget
        self._retries = 0 if exact else RETRIES
        self._patience = Patience()
        self._started = False

    async def start(self) -> None:
        if self._started:
            return
        self._started = True
        try:
            await self.agent.start()
        except Outage as outage:
            self._halt(outage)

    async def run(self, case: Case, role: Role, log: list[Trial]) -> None:
        """One trial, and the further attempts that its `retry` contracts call for."""
        trial = await self._trial(case, role, log)
        if trial is None or not trial.contracts:
            return
        contracts = self._grader.contracts_for(case, role)
        unmet = [c.name for c in contracts if c.failure_mode is FailureMode.RETRY and trial.violates(c.name)]
        for _ in range(self._retries):
            if not unmet or (again := await self._trial(case, Role.RETRY, log)) is None:
                return
            unmet = [name for name in unmet if not again.upholds(name)]

    async def _trial(self, case: Case, role: Role, log: list[Trial]) -> Trial | None:
        """Call until there is something other than an outage. Every call goes into the log."""
        attempts = self._patience.begin()
        while True:
            await self._patience.turn()
            if self.stop:
                return None
            if cap := await self._budget.admit():
                self.stop = self.stop or cap
                return None
            trial, outage = await self._call(case, role)
            log.append(trial)
            if outage is None:
                return trial
            pause = self._patience.pause(outage, attempts)
            if pause is None:
                if self._patience.is_down(outage, attempts):
                    self._halt(outage)
                return None
            await asyncio.sleep(pause)

    async def _call(self, case: Case, role: Role) -> tuple[Trial, Outage | None]:
        try:
            answer = await self.agent.call(case)
        except NoAnswer as failure:
            self._budget.settle(failure.seen.usage if failure.seen else None, answered=False)
            if isinstance(failure, Crash):
                self._patience.answered()
            return self._grader.ungraded(case, role, failure), failure if isinstance(
                failure, Outage
            ) else None
        self._budget.settle(answer.usage, answered=True)
        self._patience.answered()
        return self._grader.grade(case, role, answer), None

    def _halt(self, outage: Outage) -> None:
        keep = self._keep
        self.stop = self.stop or Stop(
            Outcome.OUTAGE, keep.message(str(outage)), keep.tail(outage.stderr), outage.hint
        )


@dataclass(frozen=True, slots=True)
class Job:
    caller: Caller
    case: Case
    record: CaseRecord
    role: Role
    log: list[Trial] = field(default_factory=list)


async def run_jobs(jobs: Sequence[Job], concurrency: int, on_done: Callable[[], None]) -> None:
    """Run the jobs in order. Even when cancelled, every finished trial reaches its record."""

    async def work(queue: Iterator[Job]) -> None:
        for job in queue:
            if not job.caller.stop:
                await job.caller.run(job.case, job.role, job.log)
                on_done()

    try:
        queue = iter(jobs)
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(jobs))):
                workers.create_task(work(queue))
    finally:
        # In the order asked, not finished: failures are often quicker, and would crowd the front.
        for job in jobs:
            job.record.trials += job.log

"""A fixed pool of workers that runs the trials it is asked for."""

import asyncio
import resource
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from agentgate.agents.base import Agent, NoAnswer, Outage, TimedOut
from agentgate.engine.budget import Budget
from agentgate.engine.grading import Grader
from agentgate.engine.patience import Attempts, Patience
from agentgate.engine.storable import Storable
from agentgate.model.case import Case
from agentgate.model.contracts import RETRIES, FailureMode
from agentgate.model.run import CaseRecord, Outcome, Role, Stop, Trial

# A call holds up to three pipes or sockets, and the base version has as many again.
_FILES_PER_CALL = 6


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
            self._halt(self._down(str(outage), outage.stderr, outage.hint))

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
        patience = self._patience
        attempts = patience.begin()
        try:
            while True:
                await patience.turn(attempts)
                if self.stop:
                    return None
                if cap := await self._budget.admit():
                    self._halt(cap)
                    return None
                trial, failure = await self._call(case, role)
                log.append(trial)
                if not isinstance(failure, Outage):
                    self._note_result(case, failure, attempts)
                    return trial
                if not patience.will_retry(failure, attempts):
                    if patience.is_down(failure, attempts):
                        self._halt(self._down(str(failure), failure.stderr, failure.hint))
                    return None
        finally:
            patience.end(attempts)

    async def _call(self, case: Case, role: Role) -> tuple[Trial, NoAnswer | None]:
        try:
            answer = await self.agent.call(case)
        except NoAnswer as failure:
            self._budget.settle(failure.seen.usage if failure.seen else None, answered=False)
            return self._grader.ungraded(case, role, failure), failure
        self._budget.settle(answer.usage, answered=True)
        return self._grader.grade(case, role, answer), None

    def _note_result(self, case: Case, failure: NoAnswer | None, attempts: Attempts) -> None:
        if not isinstance(failure, TimedOut):
            self._patience.answered()
        elif self._patience.is_hung(case.key, attempts):
            hint = "Check that the agent answers at all, or raise `agent.timeout`."
            self._halt(
                self._down(f"the agent hangs: one case after another got {failure}", failure.stderr, hint)
            )

    def _down(self, reason: str, log: str, hint: str) -> Stop:
        return Stop(Outcome.OUTAGE, self._keep.message(reason), self._keep.tail(log), hint)

    def _halt(self, stop: Stop) -> None:
        self.stop = self.stop or stop
        self._patience.give_up()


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

    _allow_open_files(_FILES_PER_CALL * concurrency + 256)
    try:
        queue = iter(jobs)
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(jobs))):
                workers.create_task(work(queue))
    finally:
        # In the order asked, not finished: failures are often quicker, and would crowd the front.
        for job in jobs:
            job.record.trials += job.log


def _allow_open_files(needed: int) -> None:
    """The usual limit, 256 or 1,024, is too low for a large pool."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < needed:
        with suppress(ValueError, OSError):
            most = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))

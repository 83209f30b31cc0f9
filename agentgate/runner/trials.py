"""A fixed pool of workers that runs the trials it is asked for."""

import asyncio
import itertools
import resource
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from typing import Protocol

from agentgate.agents.base import (
    Agent,
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    ConversationInterrupted,
    Crash,
    Outage,
    ReplayMismatch,
)
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.contracts import CONTRACT_RETRIES, FailureMode
from agentgate.records.run import CaseRecord, EarlyStop
from agentgate.records.trial import Outcome, Trial, TrialRole
from agentgate.runner.budget import Budget
from agentgate.runner.grading import Grader
from agentgate.runner.pricing import Pricing
from agentgate.runner.retries import Attempts, Patience
from agentgate.runner.sanitizer import Sanitizer

# A call holds up to three pipes or sockets, and the base version has as many again.
_FILES_PER_CALL = 6
# One reply that a judge cannot read says little about the next; this many in a row do.
_MOST_UNGRADED = 20


class Startable(Protocol):
    async def start(self) -> None:
        """Raises `Outage`."""


@record
class TrialJob:
    """One trial to make. The base version's answers are graded by the change's own checks."""

    runner: "TrialRunner"
    grader: Grader
    case: Case
    record: CaseRecord
    role: TrialRole
    uncached: bool = False
    """It confirms a suspect, so no judge's earlier opinion may be used."""
    trials: list[Trial] = field(default_factory=list)


class TrialRunner:
    """Runs trials on one agent, until it is down or a cap is reached."""

    def __init__(
        self, agent: Agent, keep: Sanitizer, budget: Budget, pricing: Pricing, *, exact: bool
    ) -> None:
        self.agent = agent
        self.stop: EarlyStop | None = None
        self._keep = keep
        self._budget = budget
        self._pricing = pricing
        self._ungraded_in_a_row = 0
        self._retries = 0 if exact else CONTRACT_RETRIES
        self._patience = Patience()
        self._started: list[object] = []
        self._conversations = map(f"{secrets.token_hex(6)}-{{}}".format, itertools.count(1))

    async def start(self, *helpers: Startable) -> None:
        """Start the agent and what its trials need, each once."""
        try:
            for part in (*helpers, self.agent):
                if part not in self._started and not self.stop:
                    self._started.append(part)
                    await part.start()
        except Outage as outage:
            self._halt(self._down(str(outage), outage.stderr, outage.hint))

    async def run(self, job: TrialJob) -> None:
        """One trial, and the further attempts that its `retry` contracts call for."""
        trial = await self._trial(job, job.role)
        if trial is None or not trial.contracts:
            return
        contracts = job.grader.contracts_for(job.case, job.role)
        unmet = [c.name for c in contracts if c.failure_mode is FailureMode.RETRY and trial.violates(c.name)]
        for _ in range(self._retries):
            if not unmet or (again := await self._trial(job, TrialRole.RETRY)) is None:
                return
            unmet = [name for name in unmet if not again.upholds(name)]

    async def _trial(self, job: TrialJob, role: TrialRole) -> Trial | None:
        """Play the case's turns. None when there is no result. Every call is accounted for in the log."""
        conversation, answers = next(self._conversations), list[AgentResponse]()
        for _ in job.case.turns:
            answer = await self._answer(job, role, AgentRequest(job.case, conversation, answers))
            if answer is None and not answers:
                return None
            if not isinstance(answer, AgentResponse):
                failure = answer or ConversationInterrupted(self.stop.reason if self.stop else "")
                if isinstance(failure, ReplayMismatch):
                    job.trials.extend(await job.grader.broken_anyway(job.case, role, failure, answers))
                job.trials.append(await job.grader.ungraded(job.case, role, failure, answers))
                return job.trials[-1] if isinstance(failure, Crash) else None
            answers.append(answer)
        trial, ungraded = await job.grader.grade(
            job.case, role, answers, afresh=job.uncached, repeat=bool(job.record.trials)
        )
        if job.record.trials:
            trial = _sharing_its_reply(trial, job.record.trials[-1])
        job.trials.append(trial)
        if trial.grading:
            self._budget.spend(trial.grading)
        self._ungraded_in_a_row = self._ungraded_in_a_row + 1 if ungraded else 0
        if ungraded and (ungraded.lasting or self._ungraded_in_a_row >= _MOST_UNGRADED):
            # More answers would be paid for and never graded.
            self._halt(self._down(str(ungraded), "", ungraded.hint))
        return None if ungraded else trial

    async def _answer(
        self, job: TrialJob, role: TrialRole, ask: AgentRequest
    ) -> AgentResponse | AgentError | None:
        """Call until there is something other than an outage, or no hope; None once the run is stopped."""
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
                result = await self._call(ask)
                if not isinstance(result, Outage):
                    self._note_result(ask.case, result, attempts)
                    return result
                if not patience.will_retry(result, attempts):
                    if patience.is_down(result, attempts):
                        self._halt(self._down(str(result), result.stderr, result.hint))
                    return result
                job.trials.append(await job.grader.ungraded(ask.case, role, result))
        finally:
            patience.end(attempts)

    async def _call(self, ask: AgentRequest) -> AgentResponse | AgentError:
        try:
            answer = self._priced(await self.agent.call(ask))
        except AgentError as failure:
            failure.partial = self._priced(failure.partial) if failure.partial else None
            self._budget.settle(failure.partial.usage if failure.partial else None, answered=False)
            return failure
        self._budget.settle(answer.usage, answered=True)
        return answer

    def _priced(self, answer: AgentResponse) -> AgentResponse:
        return (
            AgentResponse(answer.reply, self._keep.clean_usage(self._pricing.add_cost(answer.usage)))
            if answer.usage.billed or answer.usage.models
            else answer
        )

    def _note_result(self, case: Case, failure: AgentResponse | AgentError, attempts: Attempts) -> None:
        if not isinstance(failure, AgentTimeout):
            self._patience.answered()
        elif self._patience.is_hung(case.key, attempts):
            hint = "Check that the agent answers at all, or raise `agent.timeout`."
            self._halt(
                self._down(f"the agent hangs: one case after another got {failure}", failure.stderr, hint)
            )

    def _down(self, reason: str, log: str, hint: str) -> EarlyStop:
        return EarlyStop(Outcome.OUTAGE, self._keep.clean_message(reason), self._keep.clean_log(log), hint)

    def _halt(self, stop: EarlyStop) -> None:
        self.stop = self.stop or stop
        self._patience.give_up()


def _sharing_its_reply(trial: Trial, earlier: Trial) -> Trial:
    """A baseline repeats each case, and mostly gets the same reply. It is held once."""
    same = trial.reply_id == earlier.reply_id and trial.reply == earlier.reply
    return replace(trial, reply=earlier.reply, reply_id=earlier.reply_id) if same else trial


async def run_jobs(jobs: Sequence[TrialJob], concurrency: int, on_done: Callable[[int], None]) -> None:
    """Run the jobs in order. Even when cancelled, every finished trial reaches its record."""

    async def work(queue: Iterator[tuple[int, TrialJob]]) -> None:
        for number, job in queue:
            if not job.runner.stop:
                try:
                    await job.runner.run(job)
                except asyncio.CancelledError:
                    if job.trials:
                        on_done(number)
                    raise
                on_done(number)

    _allow_open_files(_FILES_PER_CALL * concurrency + 256)
    try:
        queue = enumerate(jobs)
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(jobs))):
                workers.create_task(work(queue))
    finally:
        # In the order asked, not finished: failures are often quicker, and would crowd the front.
        for job in jobs:
            job.record.trials += job.trials


def _allow_open_files(needed: int) -> None:
    """The usual limit, 256 or 1,024, is too low for a large pool."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < needed:
        with suppress(ValueError, OSError):
            most = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))

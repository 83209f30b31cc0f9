"""Runs trials: it sends each turn of a case to the agent, retries outages, and has the replies graded.

`TrialRunner` runs one trial at a time for each caller. `scheduling` decides which comes next.
"""

import itertools
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from agentgate.agents.base import (
    Agent,
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    ConversationInterrupted,
    EnvironmentFailed,
    Outage,
    ReplayMismatch,
    UserOutage,
)
from agentgate.llm.tapes.taping import TapeMaker
from agentgate.logs import get_logger
from agentgate.records.case import Case, CaseKey
from agentgate.records.contracts import CONTRACT_RETRIES, FailureMode
from agentgate.records.reply import Usage
from agentgate.records.run import CaseRecord, EarlyStop
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Outcome, Trial, TrialRole
from agentgate.runner.budget import Budget
from agentgate.runner.cold_starts import ColdStarts
from agentgate.runner.conversation import Conversation
from agentgate.runner.grading import Grader
from agentgate.runner.latency_guard import LatencyGuard
from agentgate.runner.pricing import Pricing
from agentgate.runner.retries import RetryCoordinator, RetryState
from agentgate.runner.sanitizer import Sanitizer
from agentgate.runner.tape_keeper import TapeKeeper

if TYPE_CHECKING:
    from agentgate.runner.environments import Environments

logger = get_logger(__name__)

# One reply that a judge cannot grade says little about the next, but this many in a row stop the run.
_MAX_UNGRADED_IN_A_ROW = 20
_MAX_ENVIRONMENT_FAILURES_IN_A_ROW = 5
# How often outages may send a simulated user back to its first message.
_MAX_RESTARTS = 3


class Startable(Protocol):
    """Something that must be started before the first trial."""

    async def start(self) -> None:
        """Raises `Outage`."""


@dataclass(slots=True)
class TrialJob:
    """One trial to run."""

    runner: "TrialRunner"
    grader: Grader
    """Always the head's grader, so that the base's replies are graded by the same checks."""
    case: Case
    record: CaseRecord
    role: TrialRole
    uncached: bool = False
    """The trial is to confirm a suspected regression, so no judge's cached result may be used."""
    trials: list[Trial] = field(default_factory=list)
    """What the job has produced so far. Outages and contract retries are trials too."""
    starts_early: bool = False
    """It was moved forward for being slow, so its timeout does not show that the agent hangs."""


class TrialRunner:
    """Runs trials on one agent, until the agent is down or a cap is reached."""

    def __init__(
        self,
        agent: Agent,
        sanitizer: Sanitizer,
        budget: Budget,
        pricing: Pricing,
        *,
        deterministic: bool,
        stateful_suites: Collection[str],
        tapes: TapeKeeper | None = None,
        environments: "Environments | None" = None,
    ) -> None:
        """The agents of `stateful_suites` may remember a conversation, so none of its turns is sent twice."""
        self.agent = agent
        self.stop: EarlyStop | None = None
        """Why no more trials are run, once that is so."""
        self.crashing_cases: set[CaseKey] = set()
        """The cases that always crashed in the baseline. Their timeouts do not show that the agent hangs."""
        self.cold_starts: ColdStarts | None = None
        """Set in a project that limits latency."""
        self.sanitizer = sanitizer
        self.budget = budget
        self.pricing = pricing
        self._stateful_suites = stateful_suites
        self._tapes = tapes
        self.environments = environments
        self._environment_failures_in_a_row = 0
        self._ungraded_in_a_row = 0
        self._user_outages_in_a_row = 0
        self._contract_retries = 0 if deterministic else CONTRACT_RETRIES
        self._retries = RetryCoordinator()
        self._started: list[object] = []
        prefix = secrets.token_hex(6)
        self._conversation_ids = (f"{prefix}-{number}" for number in itertools.count(1))

    async def start(self, *dependencies: Startable) -> None:
        """Start the dependencies and then the agent, each only once. An outage sets `stop`."""
        try:
            for startable in (*dependencies, self.environments, self.agent):
                if startable and startable not in self._started and not self.stop:
                    self._started.append(startable)
                    await startable.start()
        except Outage as outage:
            self._stop_for_outage(str(outage), outage.stderr, outage.hint)

    async def run(self, job: TrialJob) -> None:
        """Run the job's trial, and then the further attempts that violated `retry` contracts call for."""
        if self.budget.caps_cost:
            async with self.budget.reserve_trial(job.trials):
                await self._run_attempts(job)
        else:
            await self._run_attempts(job)

    def expects_crash(self, case: Case) -> bool:
        return bool(case.known_failure) or case.key in self.crashing_cases

    async def _run_attempts(self, job: TrialJob) -> None:
        trial = await self._run_trial(job, job.role)
        if trial is None or not trial.contracts:
            return
        violated = [
            contract.name
            for contract in job.grader.contracts_for(job.case, job.role)
            if contract.failure_mode is FailureMode.RETRY and not contract.known_failure
            if trial.violates(contract.name)
        ]
        for _ in range(self._contract_retries):
            if not violated:
                return
            retry = await self._run_trial(job, TrialRole.RETRY)
            if retry is None:
                return
            violated = [name for name in violated if not retry.upholds(name)]

    async def _run_trial(self, job: TrialJob, role: TrialRole) -> Trial | None:
        """Run the case's turns, and return the trial if it was completed. Every call ends up in the job."""
        conversation = Conversation(next(self._conversation_ids), job.case, [])
        # The base's trials are never replayed.
        if self._tapes and role not in BASE_ROLES and self.agent.plays_tapes(job.case):
            conversation.tape_maker = TapeMaker(self._tapes.rules)
        try:
            if job.case.user:
                trial = await self._run_with_user(job, role, conversation)
            else:
                trial = await self._run_turns(job, role, conversation)
        finally:
            conversation.release_worker()
        if job.case.environment:
            trial = await self._leave_environment(job, conversation, trial)
        cold_starts = self.cold_starts
        if trial and cold_starts and not cold_starts.accept_trial(job.case.key, conversation.id, trial):
            job.trials.pop()
            return await self._run_trial(job, role)
        if trial and self._tapes and conversation.tape_maker and trial.outcome in COMPLETED_OUTCOMES:
            trial = job.trials[-1] = self._tapes.attach_tape(trial, conversation.tape_maker, job.record)
        return trial

    async def _leave_environment(
        self, job: TrialJob, conversation: Conversation, trial: Trial | None
    ) -> Trial | None:
        """Tear the workspace down, and return the trial unless its environment failed, which is an outage.

        It is not run again, because an agent that now and then breaks its environment would then pass.
        """
        failure = conversation.environment_failure
        try:
            await conversation.tear_down()
        except EnvironmentFailed as error:
            failure = failure or error
        if failure is None:
            self._environment_failures_in_a_row = 0
            return trial
        if trial or conversation.environment_failure:
            job.trials[-1] = replace(
                job.trials[-1],
                outcome=Outcome.OUTAGE,
                score=0.0,
                shortfalls=None,
                failures=(),
                error=self.sanitizer.clean_message(str(failure)),
                stderr=self.sanitizer.clean_log(failure.stderr),
            )
        self._environment_failures_in_a_row += 1
        if self._environment_failures_in_a_row >= _MAX_ENVIRONMENT_FAILURES_IN_A_ROW:
            self._stop_for_outage(str(failure), failure.stderr, failure.hint)
        return None

    async def _run_with_user(
        self, job: TrialJob, role: TrialRole, conversation: Conversation
    ) -> Trial | None:
        """Run the turns that a simulated user writes, and keep what it said and spent with the trial."""
        if cap := self.budget.find_reached_cap():
            self._halt(cap)
        if self.stop:
            return None
        assert job.grader.simulator is not None
        user = job.grader.simulator.begin_trial(job.case, self.budget, self.pricing, conversation.tape_maker)
        conversation.user = user
        try:
            trial = await self._run_turns(job, role, conversation)
            self._user_outages_in_a_row = 0
        except UserOutage as outage:
            # The turn that broke off has no message, and checks on the last turn must not see an earlier one.
            conversation.case = replace(user.case, turns=(*user.case.turns, ""))
            trial = await self._record_error(job, role, outage, conversation)
            self._user_outages_in_a_row += 1
            if outage.lasting or self._user_outages_in_a_row >= _MAX_UNGRADED_IN_A_ROW:
                self._stop_for_outage(str(outage), "", outage.hint)
            conversation.tape_maker = None
        finally:
            self.agent.end_conversation(conversation.id)
        user.finish_tape()
        dialogue = self.sanitizer.clean_dialogue(user.dialogue)
        job.trials[-1] = replace(job.trials[-1], dialogue=dialogue, simulation=user.usage)
        return trial and job.trials[-1]

    async def _run_turns(self, job: TrialJob, role: TrialRole, conversation: Conversation) -> Trial | None:
        responses = conversation.responses
        try:
            while await conversation.begin_turn():
                result = await self._call_with_retries(job, role, conversation)
                if isinstance(result, AgentResponse):
                    responses.append(result)
                elif result is not None:
                    return await self._record_error(job, role, result, conversation)
                elif responses or conversation.user:
                    interruption = ConversationInterrupted(self.stop.reason if self.stop else "")
                    return await self._record_error(job, role, interruption, conversation)
                else:
                    return None
            return await self._grade(job, role, conversation)
        except EnvironmentFailed as failure:
            conversation.environment_failure = failure
            return await self._record_error(job, role, failure, conversation)

    async def _record_error(
        self, job: TrialJob, role: TrialRole, error: AgentError, conversation: Conversation
    ) -> Trial | None:
        """Add the trial that ended in `error` to the job. Return it if it counts as completed."""
        case, responses = conversation.case, conversation.responses
        if isinstance(error, ReplayMismatch):
            job.trials.extend(await job.grader.grade_replay_mismatch(case, role, error, responses))
        trial = await job.grader.grade_unanswered(case, role, error, responses)
        job.trials.append(trial)
        return trial if trial.outcome in COMPLETED_OUTCOMES else None

    async def _grade(self, job: TrialJob, role: TrialRole, conversation: Conversation) -> Trial | None:
        """Add the graded trial to the job, and return it unless a judge was unavailable."""
        conversation.release_worker()
        end_state = await conversation.read_end_state(job.grader.environments)
        trial, judge_outage = await job.grader.grade(
            conversation.case,
            role,
            conversation.responses,
            uncached=job.uncached,
            repeat=bool(job.record.trials),
            end_state=end_state,
        )
        if job.record.trials:
            trial = _share_reply(trial, job.record.trials[-1])
        job.trials.append(trial)
        if trial.grading:
            self.budget.add_model_cost(trial.grading)
        if not judge_outage:
            self._ungraded_in_a_row = 0
            return trial
        self._ungraded_in_a_row += 1
        if judge_outage.lasting or self._ungraded_in_a_row >= _MAX_UNGRADED_IN_A_ROW:
            # Further replies would be paid for and never graded.
            self._stop_for_outage(str(judge_outage), "", judge_outage.hint)
        return None

    async def _call_with_retries(
        self, job: TrialJob, role: TrialRole, conversation: Conversation
    ) -> AgentResponse | AgentError | None:
        """Send the next turn until the result is not an outage, or retries run out. None means stopped.

        An agent that may remember the failed attempt gets the whole conversation again, under a new id.
        """
        earlier_turns = len(conversation.responses)
        retries = self._retries
        state = retries.begin()
        try:
            while True:
                await retries.wait_until_allowed(state)
                if self.stop:
                    return None
                if job.case.environment and not conversation.workspace and not self.budget.find_reached_cap():
                    await conversation.set_up(self.environments, job.grader.environments)
                    continue
                if cap := self.budget.begin_call():
                    self._halt(cap)
                    return None
                request = conversation.build_request(conversation.tape_maker)
                result = await self._call_guarded(request, job.grader.latency_guard)
                if isinstance(result, AgentResponse) and len(conversation.responses) < earlier_turns:
                    conversation.responses.append(result)
                    continue
                if not isinstance(result, Outage):
                    self._note_result(job, result, state)
                    return result
                trial = await job.grader.grade_unanswered(request.case, role, result, request.previous)
                if trial.outcome is Outcome.FAILED or conversation.restarts > _MAX_RESTARTS:
                    return result
                if not retries.schedule_retry(result, state):
                    logger.debug("Giving up on case %s after an outage (%s)", job.case.id, result.kind)
                    if retries.note_abandoned_trial(result, state):
                        self._stop_for_outage(str(result), result.stderr, result.hint)
                    return result
                logger.debug(
                    "Retrying case %s after outage %d (%s)", job.case.id, state.failures, result.kind
                )
                self._prepare_retry(job, conversation, trial, result)
                await conversation.tear_down()
                if conversation.user:
                    earlier_turns = len(conversation.responses)
        finally:
            retries.end(state)

    def _prepare_retry(
        self, job: TrialJob, conversation: Conversation, attempt: Trial, outage: Outage
    ) -> None:
        """Add a failed attempt to the job, and start the conversation again if the agent may remember it."""
        if job.case.suite in self._stateful_suites or outage.ends_conversation or job.case.environment:
            job.trials.append(attempt)
            conversation.release_worker()
            self.agent.end_conversation(conversation.id)
            conversation.id = next(self._conversation_ids)
            if conversation.user and conversation.responses:
                conversation.restarts += 1
                conversation.user.restart()
                conversation.case = conversation.user.case
            conversation.responses.clear()
        else:
            # The earlier turns are paid for by the attempt that gets through.
            job.trials.append(replace(attempt, earlier=(), usage=_measure_attempt(outage)))

    async def _call_guarded(
        self, request: AgentRequest, guard: LatencyGuard | None
    ) -> AgentResponse | AgentError:
        if guard is None:
            return await self._call_once(request)
        await guard.begin_call()
        try:
            return await self._call_once(request)
        finally:
            guard.end_call()

    async def _call_once(self, request: AgentRequest) -> AgentResponse | AgentError:
        try:
            response = self._add_cost(await self.agent.call(request))
        except AgentError as error:
            usage = None
            if error.partial:
                error.partial = self._add_cost(error.partial)
                usage = error.partial.usage
            self.budget.finish_call(usage, responded=False)
            return error
        self.budget.finish_call(response.usage, responded=True)
        return response

    def _add_cost(self, response: AgentResponse) -> AgentResponse:
        if not response.usage.billed and not response.usage.models:
            return response
        usage = self.sanitizer.clean_usage(self.pricing.add_cost(response.usage))
        return replace(response, usage=usage)

    def _note_result(self, job: TrialJob, result: AgentResponse | AgentError, state: RetryState) -> None:
        if not isinstance(result, AgentTimeout):
            self._retries.note_response()
            return
        is_expected = job.starts_early or self.expects_crash(job.case)
        if not is_expected and self._retries.note_timeout(job.case.key, state):
            hint = "Check that the agent answers at all, or raise `agent.timeout`."
            self._stop_for_outage(
                f"the agent hangs: one case after another got {result}", result.stderr, hint
            )

    def _stop_for_outage(self, reason: str, log: str, hint: str) -> None:
        reason = self.sanitizer.clean_message(reason)
        self._halt(EarlyStop(Outcome.OUTAGE, reason, self.sanitizer.clean_log(log), hint))

    def _halt(self, stop: EarlyStop) -> None:
        if self.stop is None:
            logger.debug("Running no more trials on this agent (%s)", stop.outcome)
            self.stop = stop
        self._retries.stop()


def _measure_attempt(outage: Outage) -> Usage:
    """Return what the one call that met this outage used."""
    usage = outage.partial.usage if outage.partial else Usage()
    return replace(usage, calls=int(outage.agent_called))


def _share_reply(trial: Trial, previous: Trial) -> Trial:
    """Reuse the previous trial's reply object if it is equal. A baseline mostly gets the same reply again."""
    if trial.reply_id == previous.reply_id and trial.reply == previous.reply:
        return replace(trial, reply=previous.reply, reply_id=previous.reply_id)
    return trial

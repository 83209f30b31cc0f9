"""Plays tapes to an agent, and has the replies graded as a live trial's are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agentgate.agents.base import (
    AgentError,
    AgentResponse,
    AgentTimeout,
    Crash,
    EnvironmentFailed,
    MixedTrials,
    TapeDiverged,
    UserOutage,
)
from agentgate.config.settings import GateSettings
from agentgate.gate.reuse.tapes import estimate_replay_ms, get_tape
from agentgate.llm.tapes.encoding import decode_tape
from agentgate.llm.tapes.taping import TapePlayer, TapeRules
from agentgate.logs import get_logger
from agentgate.records.blob import BlobUnavailable
from agentgate.records.replay import Replay, ReplayRequest, ReplayRole
from agentgate.records.run import Run
from agentgate.records.tape import Divergence, Doubt, Tape
from agentgate.records.trial import Trial, TrialRole
from agentgate.runner.budget import Budget
from agentgate.runner.conversation import Conversation
from agentgate.runner.project_version import ProjectVersion
from agentgate.runner.rounds import RoundRunner
from agentgate.runner.sanitizer import Sanitizer
from agentgate.runner.trials import TrialJob, TrialRunner

logger = get_logger(__name__)

# A server whose calls could not be told apart is given its trials one at a time from then on.
_ATTEMPTS_IF_MIXED = 3
# After this many timeouts in a row, live trials are left to show whether the agent hangs.
_MAX_TIMEOUTS_IN_A_ROW = 5
# A round has this many workers at least, and one for each stretch of this much work.
_MIN_WORKERS = 2
_MS_PER_WORKER = 2000


@dataclass(slots=True, kw_only=True)
class ReplayJob(TrialJob):
    """One tape to play. Its `record` is a scratch copy, since a replay is not one of the case's trials."""

    taped: Trial
    paced: bool
    """Whether the model's replies take as long as they did."""
    divergence: Divergence | None = None


class ReplayRound:
    """Replays that run side by side, on the head and perhaps on the base."""

    def __init__(
        self, wanted: Sequence[ReplayRequest], run: Run, head: ProjectVersion, base: ProjectVersion | None
    ) -> None:
        self._wanted = wanted
        self._head = head
        self._redactors = [side.redactor for side in (head, base) if side]
        # The head's rules apply to the base too, since they are the ones that were checked against the tapes.
        on_head = ReplayRunner(head.runner, head.tapes.rules)
        on_base = ReplayRunner(base.runner, head.tapes.rules) if base else on_head
        self._jobs = [
            ReplayJob(
                on_base if request.role is ReplayRole.BASE else on_head,
                head.grader,
                head.cases[request.case],
                replace(run.cases[request.case], trials=[]),
                TrialRole.BASE if request.role is ReplayRole.BASE else TrialRole.SAMPLE,
                request.uncached,
                taped=request.taped,
                paced=request.role is ReplayRole.PACED or head.grader.latency_guard is not None,
            )
            for request in wanted
        ]

    async def play(
        self, rounds: RoundRunner, on_done: Callable[[], None]
    ) -> list[tuple[ReplayRequest, Replay]]:
        """Return a replay for every request, even for one that could not be played."""
        known_secrets = [redactor.learned for redactor in self._redactors]
        await rounds.run(
            self._jobs, self._head, lambda _: on_done(), max_concurrency=self._count_useful_workers()
        )
        replays = [
            Replay(get_tape(job.taped).id, request.role, next(iter(job.trials), None), job.divergence)
            for request, job in zip(self._wanted, self._jobs, strict=True)
        ]
        for redactor, known in zip(self._redactors, known_secrets, strict=True):
            if redactor.learned > known:
                replays = list(map(Sanitizer(redactor).clean_replay, replays))
        return list(zip(self._wanted, replays, strict=True))

    def _count_useful_workers(self) -> int | None:
        """Each worker imports an SDK, which takes longer than many replays. None stands for no limit.

        A server keeps its full load, because only that shows whether its trials disturb each other.
        """
        if not all(agent.has_workers for agent in self._head.project.config.agents):
            return None
        busy_ms = sum(estimate_replay_ms(job.taped) for job in self._jobs)
        return max(_MIN_WORKERS, math.ceil(busy_ms / _MS_PER_WORKER)) + sum(job.paced for job in self._jobs)


class ReplayRunner(TrialRunner):
    """Runs `ReplayJob`s on a live runner's agent. Nothing is retried: what goes wrong is left to live trials.

    No model is paid, so only what a judge is asked anew counts against the run's caps.
    """

    def __init__(self, live: TrialRunner, rules: TapeRules) -> None:
        super().__init__(
            live.agent,
            live.sanitizer,
            Budget(GateSettings()),
            live.pricing,
            deterministic=False,
            stateful_suites=(),
            environments=live.environments,
        )
        self.crashing_cases = live.crashing_cases
        self._rules = rules
        self._run_budget = live.budget
        self._timeouts_in_a_row = 0

    async def run(self, job: TrialJob) -> None:
        assert isinstance(job, ReplayJob)
        if not self.agent.plays_tapes(job.case) or self._run_budget.find_reached_cap():
            return
        tape = _read_tape(job.taped)
        if tape is None or self._timeouts_in_a_row >= _MAX_TIMEOUTS_IN_A_ROW:
            return
        for _ in range(_ATTEMPTS_IF_MIXED):
            conversation = Conversation(next(self._conversation_ids), job.case, [])
            is_mixed = False
            try:
                await self._play(job, tape, conversation)
            except MixedTrials:
                is_mixed = True
            try:
                await conversation.tear_down()
            except EnvironmentFailed:
                job.trials.clear()
            if not is_mixed:
                return

    async def _play(self, job: ReplayJob, tape: Tape, conversation: Conversation) -> None:
        if job.case.user and job.grader.simulator:
            user_player = TapePlayer(replace(tape, turns=tape.turns[-1:]), self._rules)
            conversation.user = job.grader.simulator.begin_trial(
                job.case, self.budget, self.pricing, user_player
            )
            tape = replace(tape, turns=tape.turns[:-1])
        try:
            await self._play_turns(job, conversation, TapePlayer(tape, self._rules, paced=job.paced))
        except TapeDiverged as diverged:
            job.divergence = self.sanitizer.clean_divergence(diverged.divergence)
        except UserOutage:
            logger.debug("The simulated user's taped answer in case %s cannot be used", job.case.id)
        except EnvironmentFailed:
            logger.debug("The environment of case %s failed in a replay", job.case.id)
        finally:
            conversation.release_worker()
            self.agent.end_conversation(conversation.id)
        if conversation.user and job.trials:
            dialogue = self.sanitizer.clean_dialogue(conversation.user.dialogue)
            job.trials[-1] = replace(job.trials[-1], dialogue=dialogue)

    async def _play_turns(self, job: ReplayJob, conversation: Conversation, player: TapePlayer) -> None:
        responses = conversation.responses
        if job.case.environment:
            await conversation.set_up(self.environments, job.grader.environments)
        while await conversation.begin_turn():
            case = conversation.case
            request = conversation.build_request(player)
            result = await self._call_guarded(request, job.grader.latency_guard)
            self._timeouts_in_a_row = self._timeouts_in_a_row + 1 if _has_timed_out(result) else 0
            if isinstance(result, AgentResponse):
                responses.append(result)
                continue
            if isinstance(result, MixedTrials | TapeDiverged):
                raise result
            if isinstance(result, Crash):
                job.trials.append(await job.grader.grade_unanswered(case, job.role, result, responses))
            return
        conversation.release_worker()
        end_state = await conversation.read_end_state(job.grader.environments)
        trial, _ = await job.grader.grade(
            conversation.case,
            job.role,
            responses,
            uncached=job.uncached,
            repeat=False,
            taped=job.taped,
            end_state=end_state,
        )
        job.trials.append(trial)
        if trial.grading:
            self._run_budget.add_model_cost(trial.grading)


def _has_timed_out(result: AgentResponse | AgentError) -> bool:
    if isinstance(result, TapeDiverged):
        reason = result.divergence.reason
        return reason is not None and reason.doubt is Doubt.UNFINISHED
    return isinstance(result, AgentTimeout)


def _read_tape(taped: Trial) -> Tape | None:
    """Return None for a tape that is missing, damaged, altered or of another version."""
    kept = get_tape(taped)
    try:
        return decode_tape(kept.content.read())
    except (BlobUnavailable, ValueError):
        logger.debug("The tape %s cannot be read", kept.id)
        return None

"""What is common to observing an agent's server and observing one process for each of its trials."""

import asyncio
import itertools
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from agentgate.agents.base import (
    Agent,
    AgentError,
    AgentRequest,
    AgentResponse,
    MissingRecording,
    Outage,
    TapeDiverged,
)
from agentgate.agents.settings import AgentSettings, ProcessSettings
from agentgate.agents.tool_mocks import MockAnswers
from agentgate.agents.worker_pool import FunctionAgent, WorkerPool
from agentgate.capture.session import CaptureSession, ChannelOpener
from agentgate.capture.turns import (
    CaptureMode,
    ProcessChannel,
    TrialCapture,
    TurnCapture,
    TurnMocks,
    has_finished,
)
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.tape import Doubt, NotReusable

# A child that was started just before the answer needs a moment to load its listener.
_CHILD_POLLS = 100
_CHILD_POLL_SECONDS = 0.02
UNFINISHED = NotReusable(Doubt.UNFINISHED)

TurnResult = AgentResponse | AgentError
InstanceBuilder = Callable[[AgentSettings], Agent]


@record
class AgentInstance:
    """One copy of the agent, with the channel on which it reports."""

    channel: ProcessChannel
    agent: Agent

    @property
    def pool(self) -> WorkerPool | None:
        """The pool of its one worker, if the agent is a function."""
        return self.agent.pool if isinstance(self.agent, FunctionAgent) else None


class ObservedAgent(Agent):
    """Runs each turn on one instance of the agent, and settles it with what was captured meanwhile."""

    def __init__(
        self,
        session: CaptureSession,
        settings: ProcessSettings,
        build: InstanceBuilder,
        open_channel: ChannelOpener,
    ) -> None:
        self._session = session
        self._settings = settings
        self._build = build
        self._open_channel = open_channel
        self._instances: list[AgentInstance] = []
        self._trials: dict[str, TrialCapture] = {}
        self._labels = map(str, itertools.count(1))
        self._silent_programs: set[str] = set()

    async def start(self) -> None:
        warming = asyncio.create_task(self._session.warm_up())
        try:
            await self._start_instances()
        finally:
            warming.cancel()

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for instance in self._instances:
                closing.push_async_callback(instance.agent.close)

    async def call(self, request: AgentRequest) -> AgentResponse:
        session = self._session
        trial = self._trials.pop(request.conversation_id, None)
        trial = trial or TrialCapture(session.open_cassette(request.case.key))
        if trial.cassette is None and session.mode.replays("tool"):
            command = session.format_record_command(request.case)
            missing = MissingRecording(f"it has no recording. Make one with `{command}`")
            missing.agent_called = False
            raise missing
        turn = TurnCapture(next(self._labels), trial.cassette, set(trial.used_steps))
        if request.case.mocks:
            turn.mocks = TurnMocks(MockAnswers(request.case.mocks, Counter(trial.mock_uses)))
        if isinstance(request.taping, TapePlayer):
            turn.player = request.taping
        elif request.taping:
            request.taping.set_turn(len(request.previous), UNFINISHED)
        result = await self._run_turn(trial, turn, request)
        if isinstance(result, AgentError):
            if isinstance(result, Outage) and request.previous and not self._settings.gets_conversation_id:
                self._trials[request.conversation_id] = trial
            raise result
        if not request.is_last_turn:
            trial.used_steps = turn.used_steps
            trial.mock_uses = turn.mocks.answers.uses if turn.mocks else None
            self._trials[request.conversation_id] = trial
        return result

    def end_conversation(self, conversation_id: str) -> None:
        self._trials.pop(conversation_id, None)
        for instance in self._instances:
            instance.agent.end_conversation(conversation_id)

    def plays_tapes(self, case: Case) -> bool:
        return self._session.mode is CaptureMode.OBSERVE

    @abstractmethod
    async def _start_instances(self) -> None:
        """Raises `Outage`."""

    @abstractmethod
    async def _run_turn(self, trial: TrialCapture, turn: TurnCapture, request: AgentRequest) -> TurnResult:
        """Choose an instance and a moment for the turn, and return its settled result."""

    async def _add_instance(self) -> AgentInstance:
        channel, variables = self._open_channel()
        agent = self._build(replace(self._settings, env=self._settings.env | variables))
        instance = AgentInstance(channel, agent)
        self._instances.append(instance)
        try:
            await agent.start()
        except Outage as outage:
            if missed := next((call for call in channel.between_turns.calls if call.miss), None):
                outage.hint = (
                    f"Its call to `{missed.name}` at the start is not recorded. Run `agentgate record`."
                )
            raise
        return instance

    async def _call_instance(
        self, instance: AgentInstance, turn: TurnCapture, request: AgentRequest
    ) -> TurnResult:
        channel = instance.channel
        channel.turns[turn.label] = turn
        channel.mocked_tools.update(request.case.mocks or ())
        turn.began = time.time()
        channel.is_playing = turn.player is not None
        try:
            if turn.player:
                from agentgate.capture.played_turn import call_until_diverged

                response = await call_until_diverged(instance.agent, channel, turn, request)
            else:
                response = await instance.agent.call(request)
            self._session.drain(channel)
            await self._wait_for_late_reports(channel, turn)
            return response
        except AgentError as error:
            self._session.drain(channel)
            return error
        finally:
            del channel.turns[turn.label]

    async def _wait_for_late_reports(self, channel: ProcessChannel, turn: TurnCapture) -> None:
        """Wait for the hello of each child, unless its program has been waited for in vain before."""
        if not channel.blind_spots.children or not self._outlives_turn:
            return
        for _ in range(_CHILD_POLLS):
            awaited = {child.program for child in channel.list_unheard_children(turn)} - self._silent_programs
            if not awaited:
                return
            await asyncio.sleep(_CHILD_POLL_SECONDS)
        self._silent_programs |= awaited

    @property
    def _outlives_turn(self) -> bool:
        return self._settings.has_workers or self._settings.is_server

    def _settle(
        self,
        channel: ProcessChannel,
        trial: TrialCapture,
        turn: TurnCapture,
        request: AgentRequest,
        result: TurnResult,
    ) -> TurnResult:
        if turn.player:
            from agentgate.capture.played_turn import judge_played_turn

            timeout = request.case.timeout or self._settings.timeout
            result = judge_played_turn(turn.player, channel, turn, request, result, timeout)
            if isinstance(result, TapeDiverged):
                return result
        is_live = self._session.mode is CaptureMode.OBSERVE
        if is_live and turn.is_empty and not (turn.mocks or channel.wrapped_tools or channel.blind_spots):
            if isinstance(request.taping, TapeMaker) and has_finished(result):
                request.taping.set_turn(len(request.previous), channel.tape_doubt or ())
            return result
        # This is imported late, so that an agent that calls nothing loads nothing that reads calls.
        from agentgate.capture.turn_result import settle_turn

        return settle_turn(self._session, channel, trial, turn, request, result)

    async def _stop_process(self, instance: AgentInstance) -> None:
        await instance.agent.close()
        self._session.drain(instance.channel)
        instance.channel.forget_process()


def begins_live_trial(turn: TurnCapture, request: AgentRequest) -> bool:
    """Such a turn is never given to a process that was refused a call, and may remember the error."""
    return turn.player is None and not request.previous

"""Wraps an agent so that the calls captured during each turn are attributed to that turn.

A process that serves one trial at a time has its own channel, so its calls need no label. A server has one
channel for all its trials, and is given them one at a time until it has shown that its calls carry labels.
"""

import asyncio
import itertools
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace

from agentgate.agents.base import (
    Agent,
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    MissingRecording,
    MixedTrials,
    Outage,
)
from agentgate.agents.command import CommandSettings
from agentgate.agents.settings import AgentSettings, ProcessSettings
from agentgate.agents.worker_pool import FunctionAgent, WorkerPool
from agentgate.capture.quoted_inputs import TurnTexts
from agentgate.capture.session import CaptureSession, ChannelOpener
from agentgate.capture.shell_lines import split_programs
from agentgate.capture.throttle import WorkerThrottle
from agentgate.capture.turns import TRIAL_HEADER, CaptureMode, ProcessChannel, TrialCapture, TurnCapture
from agentgate.record import record
from agentgate.records.case import Case

ONE_AT_A_TIME = (
    "Trials ran one at a time, because the server does not say which trial a call belongs to."
    f" Pass the `{TRIAL_HEADER}` header on to run them side by side"
)
# A server sends its spans in batches, some time after it has answered.
_SPAN_POLLS = 20
_SPAN_POLL_SECONDS = 0.1
# A child that was started just before the answer needs a moment to load its listener.
_CHILD_POLLS = 100
_CHILD_POLL_SECONDS = 0.02
# A server's background task is waited for until it has called nothing for a while, or runs far too long.
_BACKGROUND_IDLE_SECONDS = 2.0
_BACKGROUND_MAX_SECONDS = 60.0
_BACKGROUND_POLL_SECONDS = 0.001

_Result = AgentResponse | AgentError
_AgentBuilder = Callable[[AgentSettings], Agent]


def observe_agent(session: CaptureSession, settings: AgentSettings, build: _AgentBuilder) -> Agent:
    """Return the agent, wrapped so that its calls are captured where possible. Raises `UsageError`."""
    open_channel = session.prepare_channels(settings)
    if open_channel is None:
        return build(settings)
    assert isinstance(settings, ProcessSettings)
    observed_type = _ObservedServer if settings.is_server else _ObservedProcesses
    return observed_type(session, settings, build, open_channel)


@record
class _AgentInstance:
    """One copy of the agent, with the channel on which it reports."""

    channel: ProcessChannel
    agent: Agent

    @property
    def pool(self) -> WorkerPool | None:
        """The pool of its one worker, if the agent is a function."""
        return self.agent.pool if isinstance(self.agent, FunctionAgent) else None


class ObservedAgent(Agent):
    """What is common to observing a server and observing one process for each trial."""

    def __init__(
        self,
        session: CaptureSession,
        settings: ProcessSettings,
        build: _AgentBuilder,
        open_channel: ChannelOpener,
    ) -> None:
        self._session = session
        self._settings = settings
        self._build = build
        self._open_channel = open_channel
        self._instances: list[_AgentInstance] = []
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
        result = await self._run_turn(trial, turn, request)
        if isinstance(result, AgentError):
            if isinstance(result, Outage) and request.previous and not self._settings.gets_conversation_id:
                self._trials[request.conversation_id] = trial
            raise result
        if len(request.previous) + 1 < len(request.case.turns):
            trial.used_steps = turn.used_steps
            self._trials[request.conversation_id] = trial
        return result

    @abstractmethod
    async def _start_instances(self) -> None:
        """Raises `Outage`."""

    @abstractmethod
    async def _run_turn(self, trial: TrialCapture, turn: TurnCapture, request: AgentRequest) -> _Result:
        """Choose an instance and a moment for the turn, and return its settled result."""

    async def _add_instance(self) -> _AgentInstance:
        channel, variables = self._open_channel()
        agent = self._build(replace(self._settings, env=self._settings.env | variables))
        instance = _AgentInstance(channel, agent)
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
        self, instance: _AgentInstance, turn: TurnCapture, request: AgentRequest
    ) -> _Result:
        channel = instance.channel
        channel.turns[turn.label] = turn
        turn.began = time.time()
        try:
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
        result: _Result,
    ) -> _Result:
        is_live = self._session.mode is CaptureMode.OBSERVE
        if is_live and turn.is_empty and not channel.wrapped_tools and not channel.blind_spots:
            return result
        # This is imported late, so that an agent that calls nothing loads nothing that reads calls.
        from agentgate.capture.turn_result import settle_turn

        return settle_turn(self._session, channel, trial, turn, request, result)


class _ObservedProcesses(ObservedAgent):
    """An agent with one instance for each trial that is in progress."""

    def __init__(
        self,
        session: CaptureSession,
        settings: ProcessSettings,
        build: _AgentBuilder,
        open_channel: ChannelOpener,
    ) -> None:
        super().__init__(session, settings, build, open_channel)
        never_waits = settings.has_workers and session.mode is CaptureMode.REPLAY and not session.paced
        self._throttle = WorkerThrottle() if never_waits else None
        self._idle: list[_AgentInstance] = []

    async def _start_instances(self) -> None:
        # Workers that will all be needed import their SDK side by side.
        count = min(self._throttle.size, self._session.max_parallel_trials) if self._throttle else 1
        started = await asyncio.gather(
            *(self._add_instance() for _ in range(count or 1)), return_exceptions=True
        )
        self._idle += (instance for instance in started if isinstance(instance, _AgentInstance))
        # One is enough. The others may only have lost a race to set something up, and start again later.
        if not self._idle and isinstance(started[0], BaseException):
            raise started[0]

    async def _run_turn(self, trial: TrialCapture, turn: TurnCapture, request: AgentRequest) -> _Result:
        async with self._throttle or nullcontext():
            instance = self._take_idle_instance(request) or await self._add_instance()
            pool = instance.pool
            try:
                if pool:
                    # Its children may still be reporting after it has answered.
                    pool.is_held = True
                if self._outlives_turn:
                    # A worker that has ended is replaced first, so that its first calls belong to no trial.
                    await instance.agent.start()
                else:
                    instance.channel.forget_process()
                result = await self._call_instance(instance, turn, request)
            finally:
                if pool:
                    pool.release()
                self._idle.append(instance)
        self._note_other_programs(instance.channel)
        return self._settle(instance.channel, trial, turn, request, result)

    def is_ready_for(self, case: Case) -> bool:
        return not self._settings.has_workers or any(it.agent.is_ready_for(case) for it in self._idle)

    def _take_idle_instance(self, request: AgentRequest) -> _AgentInstance | None:
        """Prefer the worker that has the conversation, then one that has not had the case, then a new one."""
        key = request.case.key
        ready = vacant = None
        for position, instance in enumerate(self._idle):
            pool = instance.pool
            if pool is None or pool.is_ready_for(key):
                ready = position
            elif pool.has_conversation(key, request.conversation_id):
                return self._idle.pop(position)
            elif not pool.idle:
                vacant = position
        chosen = vacant if ready is None else ready
        return None if chosen is None else self._idle.pop(chosen)

    def _note_other_programs(self, channel: ProcessChannel) -> None:
        """Note the programs in a `command` agent's shell line for which its listener cannot vouch."""
        settings = self._settings
        if not (channel.has_listener and isinstance(settings, CommandSettings)):
            return
        if settings.command[:2] == ("/bin/sh", "-c"):
            _, others = split_programs(settings.command[-1], channel.environment.get("PATH", "")) or ([], [])
            for program in others:
                self._session.dispatcher.note_child(channel, None, program, program, None)


class _ObservedServer(ObservedAgent):
    """An agent with one instance, which serves every trial."""

    def __init__(
        self,
        session: CaptureSession,
        settings: ProcessSettings,
        build: _AgentBuilder,
        open_channel: ChannelOpener,
    ) -> None:
        super().__init__(session, settings, build, open_channel)
        self._has_spans = session.project.config.observe.spans
        self._has_answered = False
        self._turn_ended = asyncio.Event()
        self._queue = asyncio.Lock()

    async def _start_instances(self) -> None:
        await self._add_instance()

    async def _run_turn(self, trial: TrialCapture, turn: TurnCapture, request: AgentRequest) -> _Result:
        instance = self._instances[0]
        channel = instance.channel
        request = replace(request, headers={TRIAL_HEADER: turn.label})
        turn.texts = TurnTexts.read(request.input, request.history())
        try:
            await self._wait_for_turn(instance)
            result = await self._call_instance(instance, turn, request)
        finally:
            self._turn_ended.set()
        self._has_answered = True
        if isinstance(result, AgentTimeout):
            channel.timed_out_labels.add(turn.label)
        if channel.has_unlabelled_calls or self._has_spans:
            self._session.add_note(ONE_AT_A_TIME)
        if turn.ambiguous:
            channel.share_unattributed_calls(turn)
            # The runner keeps this attempt's calls and cost, and never sends its conversation id again.
            partial = result if isinstance(result, AgentResponse) else result.partial
            result = MixedTrials(partial, may_hold_foreign_calls=turn.may_hold_foreign_calls)
        return self._settle(channel, trial, turn, request, result)

    async def _wait_for_turn(self, instance: _AgentInstance) -> None:
        """Return when a turn may begin. The caller must add it to the channel before it awaits anything."""
        channel = instance.channel
        async with self._queue:
            while channel.turns and not self._can_run_in_parallel(channel):
                self._turn_ended.clear()
                await self._turn_ended.wait()
            if channel.timed_out_labels and not channel.turns and not self._can_run_in_parallel(channel):
                # The calls of the trial that timed out would be taken for this one's.
                await instance.agent.close()
                self._session.drain(channel)
                channel.forget_process()
                await instance.agent.start()

    def _can_run_in_parallel(self, channel: ProcessChannel) -> bool:
        if self._has_spans or channel.has_unlabelled_calls or not self._has_answered:
            return False
        if channel.has_labelled_calls:
            return True
        # It has called nothing so far. A wrong guess costs a repeated trial, which a recording cannot afford.
        is_unobserved = not (channel.has_listener or channel.routes or channel.wrapped_tools)
        return self._session.mode is CaptureMode.OBSERVE and (channel.carries_labels or is_unobserved)

    async def _wait_for_late_reports(self, channel: ProcessChannel, turn: TurnCapture) -> None:
        await _wait_for_background_tasks(turn)
        self._session.drain(channel)
        await super()._wait_for_late_reports(channel, turn)
        if not self._has_spans:
            return
        from agentgate.capture.spans import is_whole

        for _ in range(_SPAN_POLLS):
            count = len(turn.spans)
            await asyncio.sleep(_SPAN_POLL_SECONDS)
            if count and count == len(turn.spans) and is_whole(turn.spans):
                return


async def _wait_for_background_tasks(turn: TurnCapture) -> None:
    """Wait for a request's handler that goes on after its answer, as with FastAPI's `BackgroundTasks`."""
    answered = time.time()
    while turn.open_requests > 0:
        now = time.time()
        last_active = max([answered, *(call.ended or now for call in turn.calls)])
        if now - last_active > _BACKGROUND_IDLE_SECONDS or now - answered > _BACKGROUND_MAX_SECONDS:
            return
        await asyncio.sleep(max(_BACKGROUND_POLL_SECONDS, (now - answered) / 10))

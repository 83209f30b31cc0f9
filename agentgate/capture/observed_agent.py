"""Wraps an agent so that the calls captured during each turn are attributed to that turn.

A process that serves one trial at a time has its own channel, so its calls need no label. A server has one
channel for all its trials, so it either labels its calls or is given its trials one at a time.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace
from typing import Any

from agentgate.agents.base import (
    Agent,
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    MissingRecording,
    Outage,
)
from agentgate.agents.settings import AgentSettings, ProcessSettings
from agentgate.capture.routes import TRIAL_HEADER
from agentgate.capture.session import CaptureSession
from agentgate.capture.throttle import WorkerThrottle
from agentgate.capture.turns import CaptureMode, ProcessChannel, TrialCapture, TurnCapture
from agentgate.net.errors import ErrorKind
from agentgate.record import record

ONE_AT_A_TIME = (
    "Trials ran one at a time, because the server does not say which trial a call belongs to."
    f" Pass the `{TRIAL_HEADER}` header on to run them side by side"
)
# A server sends its spans in batches, some time after it has answered.
_SPAN_POLLS = 20
_SPAN_POLL_SECONDS = 0.1


@record
class _AgentInstance:
    lane: ProcessChannel
    agent: Agent


def observe_agent(
    session: CaptureSession, settings: AgentSettings, build: Callable[[AgentSettings], Agent]
) -> Agent:
    """Return the agent, wrapped so that its calls are captured where possible. Raises `UsageError`."""
    new_channel = session.prepare_channels(settings)
    if new_channel is None:
        return build(settings)
    assert isinstance(settings, ProcessSettings)
    return ObservedAgent(session, settings, build, new_channel)


class ObservedAgent(Agent):
    def __init__(
        self,
        studio: CaptureSession,
        settings: ProcessSettings,
        build: Callable[[Any], Agent],
        new_lane: Callable[[], tuple[ProcessChannel, dict[str, str]]],
    ) -> None:
        self._studio = studio
        self._settings = settings
        self._build = build
        self._new_lane = new_lane
        self._is_server = settings.is_server
        self._has_workers = settings.has_workers
        instant = self._has_workers and studio.mode is CaptureMode.REPLAY and not studio.paced
        self._throttle = WorkerThrottle() if instant else nullcontext()
        self._seats: list[_AgentInstance] = []
        self._idle: list[_AgentInstance] = []
        self._scenes: dict[str, TrialCapture] = {}
        self._labels = map(str, itertools.count(1))
        self._has_spans = studio.project.config.observe.spans
        # A trial that has to be repeated would run real tools twice, so only a live run starts side by side.
        self._alone = self._is_server and (studio.mode is not CaptureMode.OBSERVE or self._has_spans)
        self._unlabelled = self._has_spans
        self._left = asyncio.Event()
        self._queue = asyncio.Lock()

    async def start(self) -> None:
        warming = asyncio.create_task(self._studio.warm_up())
        # Workers that will all be needed import their SDK side by side.
        wanted = (
            min(self._throttle.size, self._studio.at_once)
            if isinstance(self._throttle, WorkerThrottle)
            else 1
        )
        try:
            seats = await asyncio.gather(
                *(self._new_seat() for _ in range(wanted or 1)), return_exceptions=True
            )
        finally:
            warming.cancel()
        self._idle += (seat for seat in seats if isinstance(seat, _AgentInstance))
        # One is enough: the others may only have lost a race to set something up, and start again later.
        if not self._idle and isinstance(seats[0], BaseException):
            raise seats[0]

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for seat in self._seats:
                closing.push_async_callback(seat.agent.close)

    async def call(self, ask: AgentRequest) -> AgentResponse:
        studio = self._studio
        scene = self._scenes.get(ask.conversation_id) or TrialCapture(studio.deck(ask.case.key))
        if scene.deck is None and studio.mode.replays("tool"):
            missing = MissingRecording(
                f"it has no recording. Make one with `{studio.command_to_record(ask.case)}`"
            )
            missing.agent_called = False
            raise missing
        take = TurnCapture(next(self._labels), scene.deck, set(scene.used))
        seat, result = await (self._on_the_server if self._is_server else self._in_a_process)(ask, take)
        if take.touched or seat.lane.declared or studio.mode is not CaptureMode.OBSERVE:
            # Late, so that an agent that never calls the proxy loads nothing that reads its calls.
            from agentgate.capture.turn_result import settle

            result = result if take.tangled else settle(studio, ask, result, take, seat.lane, scene)
        if isinstance(result, AgentResponse) and len(ask.previous) + 1 < len(ask.case.turns):
            scene.used = take.used
            self._scenes[ask.conversation_id] = scene
        elif not isinstance(result, Outage):
            self._scenes.pop(ask.conversation_id, None)
        if isinstance(result, AgentError):
            raise result
        return result

    async def _new_seat(self) -> _AgentInstance:
        lane, variables = self._new_lane()
        seat = _AgentInstance(lane, self._build(replace(self._settings, env=self._settings.env | variables)))
        self._seats.append(seat)
        try:
            await seat.agent.start()
        except Outage as outage:
            if missed := next((call for call in lane.between.calls if call.miss), None):
                outage.hint = (
                    f"Its call to `{missed.name}` at the start is not recorded. Run `agentgate record`."
                )
            raise
        return seat

    async def _in_a_process(
        self, ask: AgentRequest, take: TurnCapture
    ) -> tuple[_AgentInstance, AgentResponse | AgentError]:
        async with self._throttle:
            seat = self._idle.pop() if self._idle else await self._new_seat()
            try:
                if self._has_workers:
                    # A worker that has ended is replaced first, so that its first calls belong to no trial.
                    await seat.agent.start()
                return seat, await self._run(seat, ask, take)
            finally:
                self._idle.append(seat)

    async def _on_the_server(
        self, ask: AgentRequest, take: TurnCapture
    ) -> tuple[_AgentInstance, AgentResponse | AgentError]:
        seat, ask = self._seats[0], replace(ask, headers={TRIAL_HEADER: take.label})
        if self._alone:
            async with self._queue:
                while self._alone and seat.lane.takes:
                    self._left.clear()
                    await self._left.wait()
                if self._alone:
                    return seat, await self._run_alone(seat, ask, take)
        result = await self._run(seat, ask, take)
        if not take.tangled or self._can_do_without(seat.lane, result):
            return seat, result
        self._alone = True
        self._studio.note(ONE_AT_A_TIME)
        message = "its calls could not be told from those of another trial"
        seen = result if isinstance(result, AgentResponse) else result.partial
        return seat, Outage(ErrorKind.UNAVAILABLE, message, retry_after=0, partial=seen)

    def _can_do_without(self, lane: ProcessChannel, result: AgentResponse | AgentError) -> bool:
        """A live agent that reports its own tool calls loses too little to be slowed down for it."""
        reports = isinstance(result, AgentResponse) and result.reply.tool_calls is not None
        return reports and self._studio.mode is CaptureMode.OBSERVE and not lane.reports_output

    async def _run_alone(
        self, seat: _AgentInstance, ask: AgentRequest, take: TurnCapture
    ) -> AgentResponse | AgentError:
        if seat.lane.has_orphan:
            # That trial's calls would be taken for this one's.
            await seat.agent.close()
            seat.lane.has_orphan = False
            await seat.agent.start()
        result = await self._run(seat, ask, take)
        if self._unlabelled:
            self._studio.note(ONE_AT_A_TIME)
        self._alone = self._unlabelled or not take.calls
        return result

    async def _run(
        self, seat: _AgentInstance, ask: AgentRequest, take: TurnCapture
    ) -> AgentResponse | AgentError:
        seat.lane.takes[take.label], take.began = take, time.time()
        try:
            answer = await seat.agent.call(ask)
            if self._is_server and self._has_spans:
                await _await_spans(take)
            return answer
        except AgentError as failure:
            if isinstance(failure, AgentTimeout) and self._is_server:
                seat.lane.has_orphan = True
                self._alone |= self._unlabelled or take.unlabelled
            return failure
        finally:
            self._unlabelled |= take.unlabelled
            del seat.lane.takes[take.label]
            self._left.set()


async def _await_spans(take: TurnCapture) -> None:
    from agentgate.capture.spans import is_whole

    for _ in range(_SPAN_POLLS):
        had = len(take.spans)
        await asyncio.sleep(_SPAN_POLL_SECONDS)
        if had and had == len(take.spans) and is_whole(take.spans):
            return

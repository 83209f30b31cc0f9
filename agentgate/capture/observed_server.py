"""Observes an agent that is a server, which has one channel for all its trials.

It is given them one at a time until it has shown that its calls carry labels.
"""

import asyncio
import time
from dataclasses import replace

from agentgate.agents.base import (
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    MixedTrials,
)
from agentgate.agents.settings import ProcessSettings
from agentgate.capture.instances import (
    UNFINISHED,
    AgentInstance,
    InstanceBuilder,
    ObservedAgent,
    TurnResult,
    begins_live_trial,
)
from agentgate.capture.quoted_inputs import TurnTexts
from agentgate.capture.session import CaptureSession, ChannelOpener
from agentgate.capture.turns import (
    TRIAL_HEADER,
    AbandonedTurn,
    CaptureMode,
    ProcessChannel,
    TrialCapture,
    TurnCapture,
)

ONE_AT_A_TIME = (
    "Trials ran one at a time, because the server does not say which trial a call belongs to."
    f" Pass the `{TRIAL_HEADER}` header on to run them side by side"
)
# A server sends its spans in batches, some time after it has answered.
_SPAN_POLLS = 20
_SPAN_POLL_SECONDS = 0.1
# A server's background task is waited for until it has called nothing for a while, or runs far too long.
_BACKGROUND_IDLE_SECONDS = 2.0
_BACKGROUND_MAX_SECONDS = 60.0
_BACKGROUND_POLL_SECONDS = 0.001


class ObservedServer(ObservedAgent):
    """An agent with one instance, which serves every trial."""

    def __init__(
        self,
        session: CaptureSession,
        settings: ProcessSettings,
        build: InstanceBuilder,
        open_channel: ChannelOpener,
    ) -> None:
        super().__init__(session, settings, build, open_channel)
        self._has_spans = session.project.config.observe.spans
        self._has_answered = False
        self._is_stuck = False
        """Whether a refused call has ended it, or it is still working on a played turn that was given up."""
        self._turn_ended = asyncio.Event()
        self._queue = asyncio.Lock()

    async def _start_instances(self) -> None:
        await self._add_instance()

    async def _run_turn(self, trial: TrialCapture, turn: TurnCapture, request: AgentRequest) -> TurnResult:
        instance = self._instances[0]
        channel = instance.channel
        request = replace(request, headers={TRIAL_HEADER: turn.label})
        turn.texts = TurnTexts.read(request.input, request.history())
        result = await self._call_server(instance, turn, request)
        if turn.player and channel.was_refused and isinstance(result, AgentError) and turn.is_empty:
            # The error that an earlier trial was given has probably brought the server down.
            self._is_stuck = True
            result = await self._call_server(instance, turn, request)
        if turn.player and channel.was_refused and isinstance(result, AgentError):
            # Its failure may likewise be due to the error that another trial was given.
            turn.player.note_doubt(UNFINISHED)
            self._is_stuck |= isinstance(result, AbandonedTurn | AgentTimeout)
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

    async def _call_server(
        self, instance: AgentInstance, turn: TurnCapture, request: AgentRequest
    ) -> TurnResult:
        try:
            await self._wait_for_turn(instance, turn, request)
            return await self._call_instance(instance, turn, request)
        finally:
            self._turn_ended.set()

    async def _wait_for_turn(self, instance: AgentInstance, turn: TurnCapture, request: AgentRequest) -> None:
        """Return when a turn may begin. The caller must add it to the channel before it awaits anything."""
        channel = instance.channel
        async with self._queue:
            while channel.turns and (
                self._needs_restart(instance, turn, request) or not self._can_join(channel, turn)
            ):
                self._turn_ended.clear()
                await self._turn_ended.wait()
            if not channel.turns and self._needs_restart(instance, turn, request):
                await self._stop_process(instance)
                self._is_stuck = False
                await instance.agent.start()

    def _needs_restart(self, instance: AgentInstance, turn: TurnCapture, request: AgentRequest) -> bool:
        channel = instance.channel
        if channel.timed_out_labels and not self._can_run_in_parallel(channel):
            # The calls of the trial that timed out would be taken for the next one's.
            return True
        return channel.was_refused and (self._is_stuck or begins_live_trial(turn, request))

    def _can_join(self, channel: ProcessChannel, turn: TurnCapture) -> bool:
        """Whether a turn may run beside those in progress. Played turns never run beside live ones."""
        if turn.player:
            return channel.is_playing and channel.has_labelled_calls and self._can_run_in_parallel(channel)
        return not channel.is_playing and self._can_run_in_parallel(channel)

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

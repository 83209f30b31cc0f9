"""Wraps an agent so that the calls captured during each turn are attributed to that turn.

A process that serves one trial at a time has its own channel, so its calls need no label. For a server, see
`observed_server`.
"""

import asyncio
from contextlib import nullcontext

from agentgate.agents.base import (
    Agent,
    AgentRequest,
)
from agentgate.agents.command import CommandSettings
from agentgate.agents.settings import AgentSettings, ProcessSettings
from agentgate.capture.instances import (
    AgentInstance,
    InstanceBuilder,
    ObservedAgent,
    TurnResult,
    begins_live_trial,
)
from agentgate.capture.session import CaptureSession, ChannelOpener
from agentgate.capture.shell_lines import split_programs
from agentgate.capture.throttle import WorkerThrottle
from agentgate.capture.turns import (
    CaptureMode,
    ProcessChannel,
    TrialCapture,
    TurnCapture,
)
from agentgate.records.case import Case


def observe_agent(session: CaptureSession, settings: AgentSettings, build: InstanceBuilder) -> Agent:
    """Return the agent, wrapped so that its calls are captured where possible. Raises `UsageError`."""
    open_channel = session.prepare_channels(settings)
    if open_channel is None:
        return build(settings)
    assert isinstance(settings, ProcessSettings)
    if settings.is_server:
        from agentgate.capture.observed_server import ObservedServer

        return ObservedServer(session, settings, build, open_channel)
    return _ObservedProcesses(session, settings, build, open_channel)


class _ObservedProcesses(ObservedAgent):
    """An agent with one instance for each trial that is in progress."""

    def __init__(
        self,
        session: CaptureSession,
        settings: ProcessSettings,
        build: InstanceBuilder,
        open_channel: ChannelOpener,
    ) -> None:
        super().__init__(session, settings, build, open_channel)
        never_waits = settings.has_workers and session.mode is CaptureMode.REPLAY and not session.paced
        self._throttle = WorkerThrottle() if never_waits else None
        self._idle: list[AgentInstance] = []

    async def _start_instances(self) -> None:
        # Workers that will all be needed import their SDK side by side.
        count = min(self._throttle.size, self._session.max_parallel_trials) if self._throttle else 1
        started = await asyncio.gather(
            *(self._add_instance() for _ in range(count or 1)), return_exceptions=True
        )
        self._idle += (instance for instance in started if isinstance(instance, AgentInstance))
        # One is enough. The others may only have lost a race to set something up, and start again later.
        if not self._idle and isinstance(started[0], BaseException):
            raise started[0]

    async def _run_turn(self, trial: TrialCapture, turn: TurnCapture, request: AgentRequest) -> TurnResult:
        async with self._throttle or nullcontext():
            instance = self._take_idle_instance(request) or await self._add_instance()
            pool = instance.pool
            try:
                if pool:
                    # Its children may still be reporting after it has answered.
                    pool.is_held = True
                if self._outlives_turn:
                    if instance.channel.was_refused and begins_live_trial(turn, request):
                        await self._stop_process(instance)
                    instance.channel.is_playing = False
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

    def _take_idle_instance(self, request: AgentRequest) -> AgentInstance | None:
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

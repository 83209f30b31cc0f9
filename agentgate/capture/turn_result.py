"""Combines the agent's response with the calls that were captured during the turn into one result."""

import time
from collections.abc import Sequence
from dataclasses import replace

from agentgate.agents.base import AgentError, AgentRequest, AgentResponse
from agentgate.agents.envelope import NullReply
from agentgate.capture import observations, recorder
from agentgate.capture.observations import ParsedCall
from agentgate.capture.outages import blamed
from agentgate.capture.replay_coverage import ReplayCoverage, as_replayed
from agentgate.capture.session import CaptureSession
from agentgate.capture.turns import CapturedCall, CaptureMode, ProcessChannel, TrialCapture, TurnCapture
from agentgate.records.reply import Reply, Usage

UNREAD = (
    "The agent has a client or a process that agentgate cannot listen to, so its tool calls and cost are"
    " unknown. `observe: {proxy: true}` sends such calls through the proxy"
)


def settle(
    studio: CaptureSession,
    ask: AgentRequest,
    result: AgentResponse | AgentError,
    take: TurnCapture,
    lane: ProcessChannel,
    scene: TrialCapture,
) -> AgentResponse | AgentError:
    desk, last = studio.dispatcher, len(ask.previous) + 1 == len(ask.case.turns)
    desk.confirm([*lane.between.calls, *take.calls])
    # A miss at the start leaves a process in a state that was never recorded, for all its trials.
    take.calls[:0] = [call for call in lane.between.calls if call.miss or studio.recorder]
    lane.between.calls = [call for call in lane.between.calls if call.miss]
    every = [observations.entry_of(call, desk.mask) for call in take.calls]
    if take.deck:
        every = observations.in_recorded_order(every, take.deck.steps)
    entries = [entry for entry in every if not entry.call.shared]
    if take.deck:
        entries = observations.with_inner(entries, take.deck.steps, desk.mask)
    read_a_model = any(entry.call.kind == "model" for entry in entries)
    take.unread |= lane.deaf and not read_a_model
    if take.unread and (not take.spans or read_a_model):
        # Neither the calls that were read nor the tools that are wrapped may pass for all.
        entries.insert(
            0, observations.entry_of(CapturedCall("model", "unread", dict, unfit=UNREAD), desk.mask)
        )
    if studio.listener:
        studio.listener.calls += ((len(ask.previous) + 1, entry) for entry in entries)
    result = _with_observations(result, entries, take, lane)
    if take.unread and isinstance(result, AgentResponse) and result.reply.tool_calls is None:
        studio.note(UNREAD)
    if studio.mode.replays("tool"):
        if gap := ReplayCoverage(studio, ask.case, take, entries, lane.declared).gap(result, last=last):
            return gap
        result = _with_recorded_time(result, take, paced=studio.paced)
    result = as_replayed(result, entries) if studio.mode is CaptureMode.REPLAY else blamed(result, entries)
    if studio.recorder is None or isinstance(result, AgentError):
        return result
    cut = recorder.cut(every, take, desk)
    if isinstance(cut, AgentError):
        return cut
    scene.steps += cut.steps
    studio.recorder.shared |= cut.shared
    if last:
        studio.recorder.cases[ask.case.key] = scene.steps
    return result


def _with_observations(
    result: AgentResponse | AgentError, entries: Sequence[ParsedCall], take: TurnCapture, lane: ProcessChannel
) -> AgentResponse | AgentError:
    if isinstance(result, NullReply) and take.outputs:
        result = result.partial or AgentResponse(Reply(None), Usage((time.time() - take.began) * 1000))
    if isinstance(result, AgentResponse):
        return observations.observed(result, entries, take, lane.declared)
    before = result.partial or AgentResponse(Reply(None), Usage())
    seen = observations.observed(before, entries, take, lane.declared)
    # A forbidden call counts even when there may have been others.
    calls = before.reply.tool_calls or observations.known_calls(entries, take, lane.declared)
    result.partial = AgentResponse(replace(seen.reply, tool_calls=calls), seen.usage)
    return result


def _with_recorded_time(
    result: AgentResponse | AgentError, take: TurnCapture, *, paced: bool
) -> AgentResponse | AgentError:
    """Add the time that replay skipped, or every limit on latency would hold."""
    if not isinstance(result, AgentResponse) or result.usage.latency_ms is None or take.deck is None:
        return result
    waits: list[int] = []
    for place in sorted(call.place for call in take.calls if call.place is not None):
        step = take.deck.steps[place]
        ms = 0 if paced and step.kind == "model" else step.ms
        waits.append(max(ms, waits.pop()) if step.parallel and waits else ms)
    return AgentResponse(result.reply, replace(result.usage, latency_ms=result.usage.latency_ms + sum(waits)))

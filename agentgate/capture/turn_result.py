"""Combines the agent's response with the calls that were captured during the turn into one result."""

from collections.abc import Sequence
from dataclasses import replace

from agentgate.agents.base import AgentError, AgentRequest, AgentResponse, Outage
from agentgate.capture import completeness, observations, recorder
from agentgate.capture.mocked_calls import find_mock_error
from agentgate.capture.outages import apply_outage
from agentgate.capture.parsed_calls import (
    ParsedCall,
    TurnEvidence,
    add_inner_calls,
    parse_call,
    sort_as_recorded,
)
from agentgate.capture.replay_coverage import ReplayCoverage, blame_recorded_error
from agentgate.capture.session import CaptureSession
from agentgate.capture.tape_calls import tape_turn
from agentgate.capture.turns import CaptureMode, ProcessChannel, TrialCapture, TurnCapture, has_finished
from agentgate.llm.tapes.taping import TapeMaker


def settle_turn(
    session: CaptureSession,
    channel: ProcessChannel,
    trial: TrialCapture,
    turn: TurnCapture,
    request: AgentRequest,
    result: AgentResponse | AgentError,
) -> AgentResponse | AgentError:
    """Return the turn's result with what was captured, or the error that the capture shows it to be."""
    calls = _parse_calls(session, channel, turn)
    evidence = _gather_evidence(session, channel, turn, calls)
    if session.trace_sink:
        session.trace_sink.calls += ((len(request.previous) + 1, parsed) for parsed in evidence.calls)
    own_result = result
    result = observations.add_observations(result, evidence, request.previous)
    if turn.mocks and not turn.ambiguous and (error := find_mock_error(channel, turn, own_result, result)):
        if isinstance(error, Outage):
            return error
        result = error
    if turn.ambiguous or turn.player:
        return result

    if session.mode.replays("tool"):
        coverage = ReplayCoverage(session, channel, request.case, turn, evidence)
        if mismatch := coverage.find_mismatch(result, is_last_turn=request.is_last_turn):
            return mismatch
        result = _add_recorded_time(result, turn, paced=session.paced)
    if session.mode is CaptureMode.REPLAY:
        return blame_recorded_error(result, evidence.calls)
    result = apply_outage(result, evidence.calls)
    maker, index = request.taping, len(request.previous)
    if isinstance(maker, TapeMaker) and has_finished(result) and not maker.find_doubt(index):
        maker.set_turn(index, tape_turn(maker, channel, turn, evidence.calls, session.redactor))
    sink = session.recording_sink
    if sink is None or isinstance(result, AgentError):
        return result

    recorded = recorder.record_turn(session, channel, turn, calls)
    if isinstance(recorded, AgentError):
        return recorded
    trial.new_steps += recorded.steps
    sink.shared |= recorded.shared
    if request.is_last_turn:
        sink.cases[request.case.key] = trial.new_steps
    return result


def _parse_calls(session: CaptureSession, channel: ProcessChannel, turn: TurnCapture) -> list[ParsedCall]:
    """Return the turn's calls, after those from start-up that are to be recorded or had no answer."""
    at_start = channel.between_turns.calls
    session.recorded_answers.confirm_secrets([*at_start, *turn.calls])
    turn.calls[:0] = [call for call in at_start if call.miss or session.recording_sink]
    # A miss at the start leaves a process in a state that was never recorded, for all its trials.
    channel.between_turns.calls = [call for call in at_start if call.miss]
    calls = [parse_call(call, session.redactor) for call in turn.calls]
    return sort_as_recorded(calls, turn.cassette.steps) if turn.cassette else calls


def _gather_evidence(
    session: CaptureSession, channel: ProcessChannel, turn: TurnCapture, calls: Sequence[ParsedCall]
) -> TurnEvidence:
    own_calls = [parsed for parsed in calls if not parsed.call.shared]
    if turn.cassette:
        own_calls = add_inner_calls(own_calls, turn.cassette.steps, session.redactor)
    return TurnEvidence(
        own_calls,
        spans=turn.spans,
        wrapped_tools=channel.wrapped_tools | turn.mocks.replaced if turn.mocks else channel.wrapped_tools,
        outputs=turn.outputs,
        tool_errors=turn.tool_errors,
        began=turn.began,
        gap=completeness.find_gap(channel, turn, own_calls, session.dispatcher.ignored),
        # An ambiguous turn is run again, and what it did spend must still be counted.
        cost_known=turn.ambiguous or not completeness.find_blind_spot(channel, turn),
    )


def _add_recorded_time(
    result: AgentResponse | AgentError, turn: TurnCapture, *, paced: bool
) -> AgentResponse | AgentError:
    """Add the time that the replay skipped. Without it, every limit on latency would hold."""
    if not isinstance(result, AgentResponse) or result.usage.latency_ms is None or turn.cassette is None:
        return result
    waits: list[int] = []
    for index in sorted(call.step_index for call in turn.calls if call.step_index is not None):
        step = turn.cassette.steps[index]
        ms = 0 if paced and step.kind == "model" else step.ms
        waits.append(max(ms, waits.pop()) if step.parallel and waits else ms)
    return replace(result, usage=replace(result.usage, latency_ms=result.usage.latency_ms + sum(waits)))

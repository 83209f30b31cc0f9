"""Chooses which calls of a live turn go into its recording, or says why the turn cannot be recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agentgate.agents.base import AgentError, MissingRecording
from agentgate.capture.completeness import find_unreplayable_traffic
from agentgate.capture.outages import build_outage
from agentgate.capture.parsed_calls import ParsedCall
from agentgate.capture.recording import RecordedStep
from agentgate.capture.redaction import redact_step
from agentgate.capture.replay_coverage import NEVER_REACHED
from agentgate.capture.session import CaptureSession
from agentgate.capture.turns import CapturedCall, ProcessChannel, TurnCapture


@dataclass(slots=True)
class RecordedTurn:
    """One turn's steps, masked."""

    steps: list[RecordedStep] = field(default_factory=list)
    shared: dict[str, RecordedStep] = field(default_factory=dict)
    """The steps that belong to no case, by the key of their request."""
    _steps_by_tool: dict[int, int] = field(default_factory=dict)
    """By the number of a wrapped tool's run, the index of the step that holds its calls."""
    _busy_until: float = 0.0

    def add(self, call: CapturedCall, step: RecordedStep, key: str) -> None:
        if call.shared:
            self.shared[key] = step
            return
        index = self._steps_by_tool.get(call.outer_tool or 0)
        if index is None:
            index = len(self.steps)
            if call.step_index is None:
                step = replace(step, parallel=call.began < self._busy_until)
            self.steps.append(step)
            self._busy_until = max(self._busy_until, call.ended or call.began)
        else:
            outer = self.steps[index]
            self.steps[index] = replace(outer, inner=(*outer.inner, replace(step, parallel=False)))
        if call.number:
            self._steps_by_tool[call.number] = index


def record_turn(
    session: CaptureSession, channel: ProcessChannel, turn: TurnCapture, calls: Sequence[ParsedCall]
) -> RecordedTurn | AgentError:
    """Return the steps to keep, or why this turn cannot be recorded."""
    if turn.problem:
        return MissingRecording(f"agentgate could not handle a call: {turn.problem}")
    if unread := find_unreplayable_traffic(channel, turn):
        return MissingRecording(unread)
    if not (calls or channel.has_listener or channel.routes):
        return MissingRecording(NEVER_REACHED)
    keys = [session.recorded_answers.compute_key(parsed.call) for parsed in calls]
    recorded = RecordedTurn()
    for position, parsed in enumerate(calls):
        call = parsed.call
        outage = parsed.exchange.outage
        has_failed = parsed.step is None or outage is not None
        if has_failed and not call.unrecordable and keys[position] in keys[position + 1 :]:
            continue  # The agent tried again.
        if outage and (parsed.step is None or (parsed.step.response.status or 0) >= 400):
            return build_outage(outage, None, "")
        if call.unrecordable or parsed.step is None:
            reason = call.unrecordable or "it had no response when the agent answered"
            return MissingRecording(f"a call to `{call.name}` cannot be recorded: {reason}")
        if call.is_mocked:
            continue  # A replay asks the mock again.
        if turn.cassette and call.step_index is not None:
            step = turn.cassette.steps[call.step_index]
        else:
            step = redact_step(parsed.step, session.redactor)
        recorded.add(call, step, keys[position])
    return recorded

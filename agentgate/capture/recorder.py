"""Chooses which calls of a live turn go into its recording, or says why the turn cannot be recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agentgate.agents.base import AgentError, MissingRecording
from agentgate.capture.dispatcher import Dispatcher
from agentgate.capture.observations import ParsedCall
from agentgate.capture.outages import outage_of
from agentgate.capture.recording import RecordedStep
from agentgate.capture.redaction import redact_step
from agentgate.capture.turns import TurnCapture


@dataclass(slots=True)
class RecordedTurn:
    """One turn's steps, masked."""

    steps: list[RecordedStep] = field(default_factory=list)
    shared: dict[str, RecordedStep] = field(default_factory=dict)
    """By what they answer."""


def cut(entries: Sequence[ParsedCall], take: TurnCapture, desk: Dispatcher) -> RecordedTurn | AgentError:
    """The steps to keep, or why this turn cannot be recorded."""
    if take.problem:
        return MissingRecording(f"the proxy could not handle a call: {take.problem}")
    keys = [desk.key_of(entry.call) for entry in entries]
    kept, busy_until = RecordedTurn(), 0.0
    holders: dict[str, int] = {}  # By a wrapped tool's number, the kept step that holds its calls.
    for position, entry in enumerate(entries):
        call, step, error = entry.call, entry.step, entry.reading.outage
        refused = step is None or (error and (step.response.status or 0) >= 400)
        if (refused or error) and not call.unfit and keys[position] in keys[position + 1 :]:
            continue  # A retry mended it.
        if refused and error:
            return outage_of(error, None, "")
        if call.unfit or step is None:
            why = call.unfit or "it had no response when the agent answered"
            return MissingRecording(f"a call to `{call.name}` cannot be recorded: {why}")
        if take.deck and call.place is not None:
            step = take.deck.steps[call.place]
        else:
            step = replace(redact_step(step, desk.mask), parallel=call.began < busy_until and not call.shared)
        if call.shared:
            kept.shared[keys[position]] = step
        elif call.outer and call.outer in holders:
            at = holders[call.number] = holders[call.outer]
            kept.steps[at] = replace(
                kept.steps[at], inner=(*kept.steps[at].inner, replace(step, parallel=False))
            )
        else:
            holders[call.number] = len(kept.steps)
            kept.steps.append(step)
            busy_until = max(busy_until, call.ended or call.began)
    return kept

"""Checks that a replayed turn kept to its recording, and explains the mismatch when it did not."""

from collections.abc import Sequence
from dataclasses import replace

from agentgate.agents.base import AgentError, AgentResponse, Crash, Outage, ReplayMismatch
from agentgate.capture import observations
from agentgate.capture.completeness import find_gap_in_calls, find_unreplayable_traffic
from agentgate.capture.parsed_calls import (
    ParsedCall,
    TurnEvidence,
    add_inner_calls,
    parse_step,
    sort_as_recorded,
)
from agentgate.capture.recording import RecordedStep, StepKind
from agentgate.capture.redaction import redact_value
from agentgate.capture.session import CaptureSession
from agentgate.capture.turns import CapturedCall, CaptureMode, Miss, ProcessChannel, TurnCapture
from agentgate.net.errors import ErrorKind
from agentgate.phrase import pluralize, truncate
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.reply import Usage

NEVER_REACHED = (
    "no call of a model or a wrapped tool was seen. An agent that is not in Python or Node must take its"
    " base URL from the SDK's variable, and that variable must be set under `agent.env`"
)
_ADVICE_IN_PLACE_OF_A_DIFF = {
    Miss.USED_UP: "every recording of it is used up",
    Miss.UNPROVEN_SECRET: "if it is a secret, export it in a variable that is named like one",
}
_CALL_DESCRIPTIONS = {
    "model": "a request to `{}`",
    "tool": "a call of `{}`",
    "mcp": "a call to the MCP server `{}`",
}
# A log is stored by its end, and in this one the beginning matters most.
_MAX_LOG_CHARACTERS = 1900


@record
class ReplayCoverage:
    """One replayed turn, to be compared with its recording."""

    session: CaptureSession
    channel: ProcessChannel
    case: Case
    turn: TurnCapture
    evidence: TurnEvidence

    def find_mismatch(
        self, result: AgentResponse | AgentError, *, is_last_turn: bool
    ) -> ReplayMismatch | None:
        is_full_replay = self.session.mode is CaptureMode.REPLAY
        if self.turn.problem:
            message = f"agentgate could not handle a call: {self.turn.problem}"
            return ReplayMismatch(message, partial=self._build_partial(self.evidence.calls))
        if is_full_replay and (refused := find_unreplayable_traffic(self.channel, self.turn)):
            return ReplayMismatch(refused, partial=self._build_partial(self.evidence.calls))
        if missed := next((call for call in self.turn.calls if call.miss), None):
            return self._explain_miss(missed, is_last_turn=is_last_turn)
        if isinstance(result, Outage) and result.kind is ErrorKind.UNREACHABLE:
            return None
        if isinstance(result, AgentError):
            log = f"{result}\n{result.stderr}"
            return ReplayMismatch(NEVER_REACHED, stderr=log) if self._was_bypassed() else None
        if not is_last_turn:
            return None
        if self._was_bypassed():
            return ReplayMismatch(NEVER_REACHED)
        return self._explain_unused_steps(result) if is_full_replay else None

    @property
    def _steps(self) -> Sequence[RecordedStep]:
        return self.turn.cassette.steps if self.turn.cassette else ()

    def _was_bypassed(self) -> bool:
        """Whether none of the recorded kinds of call can have reached agentgate."""
        if self.turn.used_steps:
            return False
        if self.session.mode is CaptureMode.REPLAY:
            return bool(self._steps) and not self.turn.calls and not self.channel.has_listener
        return any(step.kind != "model" for step in self._steps) and not self.channel.wrapped_tools

    def _explain_unused_steps(self, result: AgentResponse) -> ReplayMismatch | None:
        lines = [
            f"step {index + 1}: {_describe_call(step.kind, step.name)}"
            for index, step in enumerate(self._steps)
            if index not in self.turn.used_steps
        ]
        if not lines:
            return None
        unused = pluralize(len(lines), "recorded call was", "recorded calls were")
        message = self._describe_staleness(f"{unused} not made")
        return ReplayMismatch(message, stderr=self._format_log(lines), partial=result, provisional=result)

    def _explain_miss(self, call: CapturedCall, *, is_last_turn: bool) -> ReplayMismatch:
        turn = self.turn
        answers = self.session.recorded_answers
        cassette = answers.shared if call.shared or turn.cassette is None else turn.cassette
        position = turn.calls.index(call)
        used_earlier = turn.used_steps - {later.step_index for later in turn.calls[position:]}
        remaining = [
            index for index in range(len(cassette.steps)) if call.shared or index not in used_earlier
        ]
        if call.miss in _ADVICE_IN_PLACE_OF_A_DIFF:
            lines = [_ADVICE_IN_PLACE_OF_A_DIFF[call.miss]]
        else:
            request = redact_value(answers.redact_request(call), self.session.dispatcher.stored)
            lines = cassette.differences(call.kind, call.name, request, remaining)

        # What the agent did after the refusal is its answer to our error, and says nothing about it.
        so_far = [parsed for parsed in self.evidence.calls if parsed.call in turn.calls[: position + 1]]
        partial = self._build_partial(so_far)
        is_own_tool = call.kind != "model" and not call.shared and call.miss is not Miss.UNPROVEN_SECRET
        can_predict = is_own_tool and is_last_turn and self.session.mode is CaptureMode.REPLAY
        return ReplayMismatch(
            self._describe_staleness(f"{_describe_call(call.kind, call.name)} {call.describe_miss()}"),
            stderr=self._format_log(lines),
            partial=partial,
            provisional=self._predict(call, so_far, remaining) if can_predict else None,
            output_unknown=True,
        )

    def _predict(self, call: CapturedCall, so_far: list[ParsedCall], remaining: list[int]) -> AgentResponse:
        """Return the tool calls if the rest went as recorded, with the missed call in place of its like."""
        steps = self._steps
        redactor = self.session.redactor
        missed = next(parsed for parsed in so_far if parsed.call is call).tool
        rest = [parse_step(steps[index], index, redactor) for index in remaining]
        for position, parsed in enumerate(rest if call.miss is not Miss.USED_UP else ()):
            if position and not steps[remaining[position]].parallel:
                break
            if parsed.tool and missed and parsed.tool.name == missed.name:
                call.step_index = rest.pop(position).call.step_index
                break
        calls = add_inner_calls(sort_as_recorded([*so_far, *rest], steps), steps, redactor)
        evidence = replace(self.evidence, calls=calls, gap=find_gap_in_calls(calls, watches_tools=True))
        return AgentResponse(replace(observations.build_reply(evidence), output=""), Usage())

    def _build_partial(self, calls: Sequence[ParsedCall]) -> AgentResponse:
        """Return the tool calls that were seen, which can break a contract even in a stale replay."""
        return AgentResponse(observations.build_reply(replace(self.evidence, calls=calls, gap="")), Usage())

    def _describe_staleness(self, difference: str) -> str:
        command = self.session.format_record_command(self.case)
        return f"the recording is stale: {difference}. Record it again with `{command}`"

    def _format_log(self, lines: Sequence[str]) -> str:
        path = self.session.store.path(self.case.key)
        return truncate("\n".join([str(path), *lines]), _MAX_LOG_CHARACTERS)


def blame_recorded_error(
    result: AgentResponse | AgentError, calls: Sequence[ParsedCall]
) -> AgentResponse | AgentError:
    """Turn an outage that came from a recorded error into a crash, since a replay has no provider."""
    if isinstance(result, Outage) and calls and calls[-1].exchange.outage:
        return Crash(str(result), stderr=result.stderr, partial=result.partial)
    return result


def _describe_call(kind: StepKind, name: str) -> str:
    return _CALL_DESCRIPTIONS[kind].format(name)

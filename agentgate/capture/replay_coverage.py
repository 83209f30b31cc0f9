"""Checks that a replayed turn kept to its recording, and explains the mismatch when it did not."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from agentgate.agents.base import AgentError, AgentResponse, Crash, Outage, ReplayMismatch
from agentgate.capture import observations
from agentgate.capture.dispatcher import UNPROVEN, USED_UP, Dispatcher
from agentgate.capture.observations import ParsedCall
from agentgate.capture.redaction import redact_value
from agentgate.capture.session import CaptureSession
from agentgate.capture.turns import CapturedCall, CaptureMode, TurnCapture
from agentgate.net.errors import ErrorKind
from agentgate.phrase import pluralize, truncate
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.reply import Reply, Usage

NEVER_REACHED = (
    "no call reached the proxy, so the agent may have a base URL of its own;"
    " it must use the SDK's variable for it"
)
_WITHOUT_A_DIFF = {
    USED_UP: ["every recording of it is used up"],
    UNPROVEN: ["if it is a secret, export it in a variable that is named like one"],
}


@record
class ReplayCoverage:
    studio: CaptureSession
    case: Case
    take: TurnCapture
    entries: Sequence[ParsedCall]
    declared: Collection[str]

    @property
    def desk(self) -> Dispatcher:
        return self.studio.dispatcher

    def gap(self, result: AgentResponse | AgentError, *, last: bool) -> ReplayMismatch | None:
        """`last` is whether the case has no more turns."""
        take = self.take
        if take.problem:
            seen = AgentResponse(
                Reply(None, observations.known_calls(self.entries, take, self.declared)), Usage()
            )
            return ReplayMismatch(f"the proxy could not handle a call: {take.problem}", partial=seen)
        if missed := next((call for call in take.calls if call.miss), None):
            return self._missed(missed, last)
        failed = result if isinstance(result, AgentError) else None
        if isinstance(failed, Outage) and failed.kind is ErrorKind.UNREACHABLE:
            return None
        if (failed or last) and self._bypassed():
            log = f"{failed}\n{failed.stderr}" if failed else ""
            return ReplayMismatch(NEVER_REACHED, stderr=log)
        left = self._left()
        if (
            not isinstance(result, AgentResponse)
            or not last
            or not left
            or self.desk.mode is not CaptureMode.REPLAY
        ):
            return None
        assert take.deck is not None
        lines = [
            f"step {place + 1}: {_what(take.deck.steps[place].kind, take.deck.steps[place].name)}"
            for place in left
        ]
        unused = pluralize(len(left), "recorded call was", "recorded calls were")
        message = f"the recording is stale: {unused} not made"
        return ReplayMismatch(
            self._advised(message), stderr=self._log(lines), partial=result, provisional=result
        )

    def _bypassed(self) -> bool:
        take = self.take
        if take.used or take.deck is None:
            return False
        if self.desk.mode is CaptureMode.REPLAY:
            return bool(take.deck.steps) and not take.calls
        return any(step.kind != "model" for step in take.deck.steps) and not self.declared

    def _missed(self, call: CapturedCall, last: bool) -> ReplayMismatch:
        take = self.take
        deck = self.desk.shared if call.shared or take.deck is None else take.deck
        before = take.calls[: take.calls.index(call)]
        later = {other.place for other in take.calls[len(before) :]}
        left = [at for at in range(len(deck.steps)) if call.shared or at in later or at not in take.used]
        request = redact_value(self.desk.request_of(call), self.desk.stored)
        lines = _WITHOUT_A_DIFF.get(call.miss) or deck.differences(call.kind, call.name, request, left)
        # What the agent did after the refusal is its answer to our error, and says nothing about it.
        so_far = [entry for entry in self.entries if entry.call is call or entry.call in before]
        seen = AgentResponse(Reply(None, observations.known_calls(so_far, take, self.declared)), Usage())
        message = f"the recording is stale: {_what(call.kind, call.name)} {call.miss}"
        foresees = last and call.kind != "model" and not call.shared and self.desk.mode is CaptureMode.REPLAY
        foresees &= call.miss != UNPROVEN
        return ReplayMismatch(
            self._advised(message),
            stderr=self._log(lines),
            partial=seen,
            provisional=self._foreseen(call, so_far, left) if foresees else None,
            output_unknown=True,
        )

    def _foreseen(self, call: CapturedCall, so_far: list[ParsedCall], left: list[int]) -> AgentResponse:
        """The tool calls if all the rest went as recorded, the missed call standing in for its like."""
        assert self.take.deck is not None
        steps, missed = self.take.deck.steps, next(entry for entry in so_far if entry.call is call)
        rest = [observations.entry_for(steps[place], place, self.desk.mask) for place in left]
        for position, entry in enumerate(rest if call.miss != USED_UP else ()):
            if position and not steps[left[position]].parallel:
                break
            if entry.tool and missed.tool and entry.tool.name == missed.tool.name:
                call.place = rest.pop(position).call.place
                break
        entries = observations.with_inner(
            observations.in_recorded_order([*so_far, *rest], steps), steps, self.desk.mask
        )
        return AgentResponse(
            replace(observations.tools_in(entries, self.take, self.declared), output=""), Usage()
        )

    def _left(self) -> list[int]:
        steps = self.take.deck.steps if self.take.deck else ()
        return [place for place in range(len(steps)) if place not in self.take.used]

    def _advised(self, message: str) -> str:
        return f"{message}. Record it again with `{self.studio.command_to_record(self.case)}`"

    def _log(self, lines: Sequence[str]) -> str:
        # A log is stored by its end, and here the beginning matters most.
        return truncate("\n".join([str(self.studio.shelf.path(self.case.key)), *lines]), 1900)


def as_replayed(
    result: AgentResponse | AgentError, entries: Sequence[ParsedCall]
) -> AgentResponse | AgentError:
    """No provider takes part in a replay: dying of a recorded error is the agent's own doing."""
    if isinstance(result, Outage) and entries and entries[-1].reading.outage:
        return Crash(str(result), stderr=result.stderr, partial=result.partial)
    return result


def _what(kind: str, name: str) -> str:
    return {"model": "a request to `{}`", "tool": "a call of `{}`"}.get(
        kind, "a call to the MCP server `{}`"
    ).format(name)

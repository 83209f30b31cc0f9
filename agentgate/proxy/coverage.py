"""Whether a replayed turn kept to its recording, and what to tell the user when it did not."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from agentgate.agents.base import Answer, Crash, NoAnswer, Outage, Strayed
from agentgate.net.errors import ErrorKind
from agentgate.phrase import pluralize, truncate
from agentgate.proxy import account
from agentgate.proxy.account import Entry
from agentgate.proxy.desk import UNPROVEN, USED_UP, Desk
from agentgate.proxy.masking import masked
from agentgate.proxy.studio import Studio
from agentgate.proxy.takes import Call, Mode, Take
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
class Coverage:
    studio: Studio
    case: Case
    take: Take
    entries: Sequence[Entry]
    declared: Collection[str]

    @property
    def desk(self) -> Desk:
        return self.studio.desk

    def gap(self, result: Answer | NoAnswer, *, last: bool) -> Strayed | None:
        """`last` is whether the case has no more turns."""
        take = self.take
        if take.problem:
            seen = Answer(Reply(None, account.known_calls(self.entries, take, self.declared)), Usage())
            return Strayed(f"the proxy could not handle a call: {take.problem}", seen=seen)
        if missed := next((call for call in take.calls if call.miss), None):
            return self._missed(missed, last)
        failed = result if isinstance(result, NoAnswer) else None
        if isinstance(failed, Outage) and failed.trouble is ErrorKind.UNREACHABLE:
            return None
        if (failed or last) and self._bypassed():
            log = f"{failed}\n{failed.stderr}" if failed else ""
            return Strayed(NEVER_REACHED, stderr=log)
        left = self._left()
        if not isinstance(result, Answer) or not last or not left or self.desk.mode is not Mode.REPLAY:
            return None
        assert take.deck is not None
        lines = [
            f"step {place + 1}: {_what(take.deck.steps[place].kind, take.deck.steps[place].name)}"
            for place in left
        ]
        message = f"the recording is stale: {pluralize(len(left), 'recorded call was', 'recorded calls were')} not made"
        return Strayed(self._advised(message), stderr=self._log(lines), seen=result, would_be=result)

    def _bypassed(self) -> bool:
        take = self.take
        if take.used or take.deck is None:
            return False
        if self.desk.mode is Mode.REPLAY:
            return bool(take.deck.steps) and not take.calls
        return any(step.kind != "model" for step in take.deck.steps) and not self.declared

    def _missed(self, call: Call, last: bool) -> Strayed:
        take = self.take
        deck = self.desk.shared if call.shared or take.deck is None else take.deck
        before = take.calls[: take.calls.index(call)]
        later = {other.place for other in take.calls[len(before) :]}
        left = [at for at in range(len(deck.steps)) if call.shared or at in later or at not in take.used]
        request = masked(self.desk.request_of(call), self.desk.stored)
        lines = _WITHOUT_A_DIFF.get(call.miss) or deck.differences(call.kind, call.name, request, left)
        # What the agent did after the refusal is its answer to our error, and says nothing about it.
        so_far = [entry for entry in self.entries if entry.call is call or entry.call in before]
        seen = Answer(Reply(None, account.known_calls(so_far, take, self.declared)), Usage())
        message = f"the recording is stale: {_what(call.kind, call.name)} {call.miss}"
        foresees = last and call.kind != "model" and not call.shared and self.desk.mode is Mode.REPLAY
        foresees &= call.miss != UNPROVEN
        return Strayed(
            self._advised(message),
            stderr=self._log(lines),
            seen=seen,
            would_be=self._foreseen(call, so_far, left) if foresees else None,
            only_tools=True,
        )

    def _foreseen(self, call: Call, so_far: list[Entry], left: list[int]) -> Answer:
        """The tool calls if all the rest went as recorded, the missed call standing in for its like."""
        assert self.take.deck is not None
        steps, missed = self.take.deck.steps, next(entry for entry in so_far if entry.call is call)
        rest = [account.entry_for(steps[place], place, self.desk.mask) for place in left]
        for position, entry in enumerate(rest if call.miss != USED_UP else ()):
            if position and not steps[left[position]].parallel:
                break
            if entry.tool and missed.tool and entry.tool.name == missed.tool.name:
                call.place = rest.pop(position).call.place
                break
        entries = account.with_inner(
            account.in_recorded_order([*so_far, *rest], steps), steps, self.desk.mask
        )
        return Answer(replace(account.tools_in(entries, self.take, self.declared), output=""), Usage())

    def _left(self) -> list[int]:
        steps = self.take.deck.steps if self.take.deck else ()
        return [place for place in range(len(steps)) if place not in self.take.used]

    def _advised(self, message: str) -> str:
        return f"{message}. Record it again with `{self.studio.command_to_record(self.case)}`"

    def _log(self, lines: Sequence[str]) -> str:
        # A log is stored by its end, and here the beginning matters most.
        return truncate("\n".join([str(self.studio.shelf.path(self.case.key)), *lines]), 1900)


def as_replayed(result: Answer | NoAnswer, entries: Sequence[Entry]) -> Answer | NoAnswer:
    """No provider takes part in a replay: dying of a recorded error is the agent's own doing."""
    if isinstance(result, Outage) and entries and entries[-1].reading.outage:
        return Crash(str(result), stderr=result.stderr, seen=result.seen)
    return result


def _what(kind: str, name: str) -> str:
    return {"model": "a request to `{}`", "tool": "a call of `{}`"}.get(
        kind, "a call to the MCP server `{}`"
    ).format(name)

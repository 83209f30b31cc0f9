"""Decides whether each captured call is answered from a recording, forwarded, or refused."""

from collections.abc import Iterable, Sequence

from agentgate.canonical import Json
from agentgate.capture.cassette import Cassette, RequestMatcher
from agentgate.capture.recording import RecordedStep
from agentgate.capture.redaction import redact_value, under_masks
from agentgate.capture.turns import CapturedCall, CaptureMode, ProcessChannel, TurnCapture
from agentgate.redact import Redactor

NOT_RECORDED = "is not in the recording"
USED_UP = "is made more often than it was recorded"
UNPROVEN = "has a value where the recording masks a secret, and that value is not known to be one"


class CallRefused(Exception):
    """The call gets no answer, and must not reach the real thing."""


class Dispatcher:
    def __init__(
        self,
        mode: CaptureMode,
        matcher: RequestMatcher,
        mask: Redactor,
        shared: Sequence[RecordedStep],
        *,
        stored: Redactor,
    ) -> None:
        """`mask` decides what matches, and `stored` what the run keeps. Both learn each credential sent."""
        self.stored = stored
        self.sent: set[str] = set()
        self.mode = mode
        self.matcher = matcher
        self.mask = mask
        self.shared = Cassette(shared, matcher)

    def admit(self, lane: ProcessChannel, label: str | None, call: CapturedCall) -> RecordedStep | None:
        """The step that answers the call, or None to pass it on. Raises `Refused`."""
        if new := set(call.secrets) - self.sent:
            self.sent |= new
            self.mask.add_secrets(new)
            self.stored.add_secrets(new)
        label, _, call.outer = (label or "").partition("/")
        take = lane.between if call.shared and not lane.takes else self._take(lane, label, call)
        if take is None:
            if self.mode is CaptureMode.OBSERVE:
                return None
            raise CallRefused("agentgate cannot tell which trial this call belongs to")
        call.shared |= take is lane.between
        if self.mode is not CaptureMode.OBSERVE or not call.shared:
            take.calls.append(call)
        step = (
            self._find(take, call)
            if self.mode is CaptureMode.RECORD or self.mode.replays(call.kind)
            else None
        )
        if step:
            call.response = step.response
            call.end()
        elif self.mode.replays(call.kind):
            call.miss = call.miss or NOT_RECORDED
            call.end()
            raise CallRefused(f"agentgate replay: this call {call.miss}")
        return step

    def request_of(self, call: CapturedCall) -> Json:
        return redact_value(call.request(), self.mask)

    def key_of(self, call: CapturedCall) -> str:
        return self.matcher.key(call.kind, call.name, self.request_of(call))

    def confirm(self, calls: Iterable[CapturedCall]) -> None:
        """At the end of a turn, a call is a miss if what it passed for a credential was never sent as one."""
        for call in calls:
            if call.presumed and call.presumed != self.key_of(call):
                call.miss = UNPROVEN

    def _key_in(self, deck: Cassette | None, call: CapturedCall) -> str:
        """An agent may hand a credential to a tool before it first sends it, so `confirm` decides."""
        # Nearly every request holds no secret, and masking it would cost more than all else here.
        if deck and deck.places(key := self.matcher.key(call.kind, call.name, call.request())):
            return key
        key = self.key_of(call)
        if deck is None or deck.places(key) or self.mode is CaptureMode.RECORD:
            return key
        request = self.request_of(call)
        for step in deck.steps:
            if (step.kind, step.name) == (call.kind, call.name) and (
                texts := set(under_masks(step.request, request))
            ):
                self.stored.add_secrets(texts)
                presumed = self.matcher.key(call.kind, call.name, redact_value(request, Redactor(texts)))
                if deck.places(presumed):
                    call.presumed = presumed
        return call.presumed or key

    def _take(self, lane: ProcessChannel, label: str | None, call: CapturedCall) -> TurnCapture | None:
        # Any trial may pay for a handshake, so one does not tangle those that are running.
        if call.shared:
            return lane.takes.get(label or "") or next(iter(lane.takes.values()))
        return lane.take_for(label)

    def _find(self, take: TurnCapture, call: CapturedCall) -> RecordedStep | None:
        if call.shared and self.mode is CaptureMode.RECORD:
            return None  # The real server needs its handshake.
        if call.outer and self.mode is CaptureMode.RECORD:
            return None  # Its tool is running for real, and is recorded with all that it does.
        if call.unfit and call.kind == "tool":
            call.miss = "" if self.mode is CaptureMode.RECORD else f"cannot be replayed: {call.unfit}"
            return None
        while take.due in take.used:
            take.due += 1
        # No earlier step is left, so the key could lead to no other.
        if take.deck and not call.shared and take.deck.is_at(take.due, call.kind, call.name, call.request()):
            take.used.add(take.due)
            call.place = take.due
            return take.deck.steps[take.due]
        return self._look_up(take, call)

    def _look_up(self, take: TurnCapture, call: CapturedCall) -> RecordedStep | None:
        key = self._key_in(self.shared if call.shared else take.deck, call)
        places = take.deck.places(key) if take.deck and not call.shared else ()
        call.place = next((place for place in places if place not in take.used), None)
        if call.place is None and places and self.mode is CaptureMode.REPLAY_TOOLS:
            # A live model may ask again; whether it should is for the checks to say.
            call.place = places[-1]
        if take.deck and call.place is not None:
            take.used.add(call.place)
            return take.deck.steps[call.place]
        if self.mode is CaptureMode.RECORD:
            return None
        if call.shared and (shared := self.shared.places(key)):
            return self.shared.steps[shared[0]]
        call.miss = USED_UP if places else NOT_RECORDED
        return None

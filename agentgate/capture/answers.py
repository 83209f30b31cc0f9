"""Decides who answers a captured call: the real model or tool, or a recording."""

from collections.abc import Sequence
from typing import Protocol

from agentgate.canonical import Json
from agentgate.capture.cassette import Cassette, RequestMatcher
from agentgate.capture.recording import RecordedStep
from agentgate.capture.redaction import redact_value, under_masks
from agentgate.capture.turns import CapturedCall, CaptureMode, Miss, TurnCapture
from agentgate.redact import Redactor


class AnswerSource(Protocol):
    """The one decision in which observing, recording and replaying differ."""

    def find_answer(self, turn: TurnCapture, call: CapturedCall) -> RecordedStep | Miss | None:
        """Return the step that answers the call, a `Miss` to refuse it, or None to let it be made."""


class LiveAnswers:
    """Lets every call be made."""

    def find_answer(self, turn: TurnCapture, call: CapturedCall) -> None:
        return None


class RecordedAnswers:
    """Answers from the turn's cassette. The rest is made while recording, and refused in a replay."""

    def __init__(
        self,
        mode: CaptureMode,
        matcher: RequestMatcher,
        shared_steps: Sequence[RecordedStep],
        redactor: Redactor,
        run_redactor: Redactor,
    ) -> None:
        """`redactor` masks requests before they are matched, and `run_redactor` what the run stores."""
        self.matcher = matcher
        self.shared = Cassette(shared_steps, matcher)
        self._mode = mode
        self._redactor = redactor
        self._run_redactor = run_redactor

    def find_answer(self, turn: TurnCapture, call: CapturedCall) -> RecordedStep | Miss | None:
        if self._mode is CaptureMode.RECORD:
            # A real server needs its handshake, and a tool that really runs is recorded with all its calls.
            if call.shared or call.in_tool or call.must_be_made or call.unrecordable:
                return None
            answer = self._look_up(turn, call)
            return None if isinstance(answer, Miss) else answer
        if not self._mode.replays(call.kind):
            return None
        return Miss.UNRECORDABLE if call.unrecordable else self._look_up(turn, call)

    def redact_request(self, call: CapturedCall) -> Json:
        return redact_value(call.request(), self._redactor)

    def compute_key(self, call: CapturedCall) -> str:
        """Return what the call has in common with every call that should get the same answer."""
        return self.matcher.key(call.kind, call.name, self.redact_request(call))

    def confirm_secrets(self, calls: Sequence[CapturedCall]) -> None:
        """At the end of a turn, mark a call as missed if its presumed credential was never sent as one."""
        for call in calls:
            if call.presumed_key and call.presumed_key != self.compute_key(call):
                call.miss = Miss.UNPROVEN_SECRET

    def _look_up(self, turn: TurnCapture, call: CapturedCall) -> RecordedStep | Miss:
        if call.shared:
            matches = self._find_matches(self.shared, call)
            return self.shared.steps[matches[0]] if matches else Miss.NOT_RECORDED
        cassette = turn.cassette
        if cassette is None:
            return Miss.NOT_RECORDED
        while turn.next_step in turn.used_steps:
            turn.next_step += 1
        # No earlier step is left, so a search by key could find no other.
        if cassette.is_at(turn.next_step, call.kind, call.name, call.request()):
            matches = [turn.next_step]
        else:
            matches = self._find_matches(cassette, call)
        if not matches:
            return Miss.NOT_RECORDED
        unused = [index for index in matches if index not in turn.used_steps]
        # A live model may ask for a tool again. Whether it should is for the checks to say.
        if not unused and self._mode is not CaptureMode.REPLAY_TOOLS:
            return Miss.USED_UP
        call.step_index = unused[0] if unused else matches[-1]
        turn.used_steps.add(call.step_index)
        return cassette.steps[call.step_index]

    def _find_matches(self, cassette: Cassette, call: CapturedCall) -> Sequence[int]:
        # Nearly every request holds no secret, and masking it would cost more than everything else here.
        matches = cassette.find_steps(self.matcher.key(call.kind, call.name, call.request()))
        matches = matches or cassette.find_steps(self.compute_key(call))
        if matches or self._mode is CaptureMode.RECORD:
            return matches
        return self._presume_secrets(cassette, call)

    def _presume_secrets(self, cassette: Cassette, call: CapturedCall) -> Sequence[int]:
        """Match as if the text under a recording's masks were secret, until `confirm_secrets` decides.

        An agent may hand a credential to a tool before it first sends it to a provider.
        """
        request = self.redact_request(call)
        for step in cassette.steps:
            if not self.matcher.is_same_callee(step, call.kind, call.name):
                continue
            if texts := set(under_masks(step.request, request)):
                self._run_redactor.add_secrets(texts)
                key = self.matcher.key(call.kind, call.name, redact_value(request, Redactor(texts)))
                if cassette.find_steps(key):
                    call.presumed_key = key
        return cassette.find_steps(call.presumed_key)

"""Handles every call that an agent makes, in every mode, whether a listener or the proxy brought it.

It tells model calls from other traffic, files each call under its turn, and asks an `AnswerSource` who is
to answer it.
"""

from collections.abc import Sequence
from dataclasses import replace

from agentgate import limits
from agentgate.capture import cloud_tokens, mocked_calls, tape_keys
from agentgate.capture.addresses import GATEWAY, ModelTarget, is_readable_endpoint
from agentgate.capture.answers import AnswerSource
from agentgate.capture.http_messages import OutgoingRequest, build_error
from agentgate.capture.ignore_list import IgnoreList
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.capture.turns import (
    CallRefused,
    CapturedCall,
    CaptureMode,
    Miss,
    ProcessChannel,
    SpawnedChild,
    TurnCapture,
)
from agentgate.llm.endpoints import EndpointKind, find_endpoint
from agentgate.record import record
from agentgate.records.tape import Doubt, NotReusable
from agentgate.redact import Redactor

# OpenAI's Agents SDK uploads its traces there from a thread, whichever trial is running by then.
_TRACE_UPLOAD_PATH = "/traces/ingest"
_NO_MODELS = RecordedResponse(status=200, type="application/json", body={"object": "list", "data": []})
_UNREADABLE_BODY = (
    f"its request is larger than {limits.MAX_PROXIED_BYTES // limits.MB} MB, or is sent as a stream"
)


@record
class Handling:
    """What to do with a request. With neither `call` nor `answer`, send it and report nothing more."""

    call: CapturedCall | None = None
    """Send the request, and note its response here."""
    answer: RecordedResponse | None = None
    """Send nothing, and give the client this."""
    times_ms: Sequence[int] = ()
    """When each piece of the answer is due, if it is to keep its recorded pace."""
    headers: Sequence[tuple[str, str]] = ()
    """Those of the answer, besides its content type."""


class Dispatcher:
    def __init__(
        self,
        mode: CaptureMode,
        answers: AnswerSource,
        ignored: IgnoreList,
        redactor: Redactor,
        stored: Redactor,
        *,
        paced: bool,
    ) -> None:
        """`redactor` masks recordings, and `stored` what the run stores. Both learn each credential sent."""
        self.mode = mode
        self.ignored = ignored
        self.sent_credentials: set[str] = set()
        self.late_calls = 0
        """How many calls a server made for a turn that was over."""
        self._answers = answers
        self.stored = stored
        self._redactor = redactor
        self._paced = paced
        self._is_offline = mode.replays("model")

    def dispatch_request(
        self, channel: ProcessChannel, request: OutgoingRequest, target: ModelTarget | None = None
    ) -> Handling:
        """Decide on an HTTP request. `target` is given by the proxy, which gets only model calls."""
        channel.has_proxied_calls |= target is not None
        if target is None:
            user_agent = request.headers.get("user-agent", "")
            target = channel.addresses.find_target(request.method, request.url, user_agent, request.body)
        # A token's reply must never be recorded, even where it comes from a provider's address.
        may_ask_for_token = target is None or not is_readable_endpoint(target.path)
        if may_ask_for_token and cloud_tokens.is_token_request(request, channel.environment):
            is_dummy = self._is_offline or tape_keys.has_dummy_sign_in(channel.dummy_keys)
            return Handling(answer=cloud_tokens.build_token_response(request) if is_dummy else None)
        if target is None or self._is_ignored(target):
            return Handling()
        if target.path.endswith(_TRACE_UPLOAD_PATH):
            is_dropped = self._is_offline or channel.is_playing or channel.dummy_keys
            return Handling(answer=RecordedResponse(status=204, text="") if is_dropped else None)
        call = CapturedCall(
            "model",
            target.provider,
            request.describe_lazily(target.path),
            address=target.address,
            unrecordable=_UNREADABLE_BODY if request.body is None else "",
            credentials=request.find_credentials(),
            outer_tool=request.outer_tool,
            outgoing=request,
        )
        handling = self.dispatch_model_call(channel, request.label, call)
        if handling.call and channel.dummy_keys and tape_keys.carries_dummy_key(request, channel.dummy_keys):
            call.response = build_error(401, f"no key is set in {', '.join(sorted(channel.dummy_keys))}")
            if call.shared and request.method == "GET" and target.path.endswith("/models"):
                # An agent may try its key in this way while it starts.
                call.response = _NO_MODELS
            call.end()
            return Handling(answer=call.response)
        return handling

    def dispatch_model_call(self, channel: ProcessChannel, label: str | None, call: CapturedCall) -> Handling:
        try:
            step = self.admit(channel, label, call)
        except CallRefused as refusal:
            return Handling(answer=build_error(400, str(refusal)))
        if step is None:
            return Handling(call)
        decision = Handling(answer=step.response, headers=call.taped_headers)
        return (
            replace(decision, times_ms=step.events_ms or [step.ms]) if self._paced or call.paced else decision
        )

    def admit(self, channel: ProcessChannel, label: str | None, call: CapturedCall) -> RecordedStep | None:
        """File a call, and return the step that answers it or None to make it. Raises `CallRefused`."""
        self._learn_credentials(call.credentials)
        if call.shared:
            # Any trial may pay for a handshake, so one without a label makes none of them ambiguous.
            any_turn = next(iter(channel.turns.values()), channel.between_turns)
            turn = channel.turns.get(label or "", any_turn)
        elif attributed := channel.attribute(channel.verify_label(label, call)):
            turn = attributed
        else:
            self._note_late_call(channel, label, call)
            mocked_calls.refuse_stray_call(channel, call)
            return None
        mocked = mocked_calls.answer_from_mocks(channel, turn, call)
        call.shared |= turn is channel.between_turns
        if turn is channel.unattributed:
            call.presumed_label = channel.presume_label(call)
        if call.kind == "model" and turn in (channel.between_turns, channel.unattributed):
            self._note_stray_call(channel, call, is_outside_trial=turn is channel.between_turns)
        if self.mode is not CaptureMode.OBSERVE or not call.shared:
            turn.calls.append(call)
        if mocked:
            answer: RecordedStep | Miss | None = mocked
        elif turn is channel.unattributed and self.mode.replays(call.kind):
            answer = self._borrow_answer(channel, call)
        elif turn.player and call.kind == "model":
            # This is imported late, so that an agent that calls nothing loads nothing that reads calls.
            from agentgate.capture.tape_calls import answer_call

            answer = answer_call(turn.player, channel, call)
            if isinstance(answer, Miss):
                channel.note_refusal(turn)
        else:
            answer = self._answers.find_answer(turn, call)
        if answer is None:
            return None
        call.end()
        if isinstance(answer, Miss):
            call.miss = answer
            raise CallRefused(f"agentgate replay: this call {call.describe_miss()}")
        # The provider that really answered decides the price, whichever address the agent has here.
        call.name = answer.name
        call.response = answer.response
        return answer

    def allow_connection(self, channel: ProcessChannel, host: str, port: int, *, in_tool: bool) -> bool:
        """Note a connection that may carry HTTP and will not be reported. Return whether it may be made."""
        address = f"{host}:{port}"
        is_harmless = in_tool or self.ignored.has_address(address)
        if not is_harmless and address not in channel.blind_spots.connections:
            channel.blind_spots.connections.append(address)
        is_provider = channel.addresses.is_provider(host, port)
        if self._is_offline:
            return is_harmless and not is_provider and not cloud_tokens.is_token_host(host)
        if self.ignored.has_address(address) and not is_provider:
            return True
        return not channel.note_tape_doubt(NotReusable(Doubt.UNREAD_TRAFFIC, address))

    def note_child(
        self, channel: ProcessChannel, label: str | None, token: str, program: str, outer_tool: int | None
    ) -> None:
        """Note a process that the agent starts. It is a blind spot until its listener says hello."""
        if outer_tool is not None:
            channel.tool_children[token] = outer_tool
            if not self.ignored.has_program(program):
                channel.tool_programs[token] = program
        elif token not in channel.heard_children and not self.ignored.has_program(program):
            channel.blind_spots.children[token] = SpawnedChild(program, channel.turns.get(label or ""))

    def _borrow_answer(self, channel: ProcessChannel, call: CapturedCall) -> RecordedStep | Miss:
        """Answer from the recording of any trial in progress, since a refusal could crash the server.

        Those trials all start again, so no step counts as used.
        """
        for turn in channel.turns.values():
            answer = self._answers.find_answer(TurnCapture(cassette=turn.cassette), call)
            call.step_index = None
            if isinstance(answer, RecordedStep):
                return answer
        return Miss.NOT_RECORDED

    def _is_ignored(self, target: ModelTarget) -> bool:
        """Only a request that merely looks like a model call can be ignored."""
        if target.provider != GATEWAY or is_readable_endpoint(target.path):
            return False
        return self.ignored.has_address(target.address)

    def _note_late_call(self, channel: ProcessChannel, label: str | None, call: CapturedCall) -> None:
        if label not in channel.timed_out_labels:
            self.late_calls += 1
            body = call.request().get("body")
            offers_tools = isinstance(body, dict) and bool(body.get("tools") or body.get("toolConfig"))
            channel.blind_spots.has_late_calls |= offers_tools or call.kind != "model"
        if self.mode.replays(call.kind):
            raise CallRefused("agentgate replay: the trial that this call belongs to is over")
        if call.kind == "model":
            self._note_stray_call(channel, call, is_outside_trial=label not in channel.timed_out_labels)

    def _note_stray_call(
        self, channel: ProcessChannel, call: CapturedCall, *, is_outside_trial: bool
    ) -> None:
        """Note a model call that belongs to no turn in progress, and so to no tape. Raises `CallRefused`."""
        if channel.is_playing:
            channel.was_refused = True
            raise CallRefused(f"agentgate replay: this call {Miss.LEFT_TAPE.value}")
        endpoint = find_endpoint(str(call.request().get("path")))
        if is_outside_trial and not (endpoint and endpoint.kind is EndpointKind.HARMLESS):
            channel.note_tape_doubt(NotReusable(Doubt.OUTSIDE_TRIAL))

    def _learn_credentials(self, credentials: Sequence[str]) -> None:
        if new := set(credentials) - self.sent_credentials:
            self.sent_credentials |= new
            self._redactor.add_secrets(new)
            self.stored.add_secrets(new)

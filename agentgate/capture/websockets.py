"""Splits a WebSocket to a model into calls: one for each request sent, with the events that answer it."""

from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.capture.addresses import ModelTarget, is_readable_endpoint
from agentgate.capture.dispatcher import Dispatcher, Handling
from agentgate.capture.http_messages import OutgoingRequest, build_error
from agentgate.capture.recording import RecordedEvent, RecordedResponse
from agentgate.capture.streams import ResponseBuffer
from agentgate.capture.turns import CapturedCall, ProcessChannel
from agentgate.net.text_streams import NDJSON
from agentgate.records.tape import Doubt, NotReusable

_OTHER_PROTOCOL = build_error(400, "agentgate replay: only a `response.create` message can be replayed")


class ModelSocket:
    """One WebSocket of the agent's. Any protocol but that of the Responses API is a blind spot."""

    def __init__(
        self, dispatcher: Dispatcher, channel: ProcessChannel, opening: OutgoingRequest, target: ModelTarget
    ) -> None:
        self._is_refused = channel.note_tape_doubt(NotReusable(Doubt.OTHER_ENDPOINT, "a WebSocket"))
        self.is_answered = self._is_refused or dispatcher.mode.replays("model")
        """Whether agentgate stands in for the server, so that no connection is made."""
        self._dispatcher = dispatcher
        self._channel = channel
        self._opening = opening
        self._target = target
        self._is_readable = is_readable_endpoint(target.path)
        # Requests that share a `stream_id` are answered in order, and others side by side.
        self._waiting: defaultdict[str, deque[CapturedCall]] = defaultdict(deque)
        if not self._is_readable:
            host, _, port = target.address.rpartition(":")
            dispatcher.allow_connection(channel, host, int(port), in_tool=opening.outer_tool is not None)

    def send(self, message: bytes, label: str | None = None, outer_tool: int | None = None) -> Handling:
        """Note a message from the agent. On an answered socket, the answer's events are to be delivered."""
        fields = _parse_object(message)
        if self._is_refused or not self._is_readable or fields.get("type") != "response.create":
            return Handling(answer=_as_events(_OTHER_PROTOCOL) if self.is_answered else None)
        request = replace(self._opening, method="WEBSOCKET", body=message)
        call = CapturedCall(
            "model",
            self._target.provider,
            request.describe_lazily(self._target.path),
            address=self._target.address,
            credentials=request.find_credentials(),
            outer_tool=outer_tool,
            must_be_made=not self.is_answered,
        )
        # A socket may outlive the turn that opened it.
        if label is None and self._opening.label in self._channel.turns:
            label = self._opening.label
        decision = self._dispatcher.dispatch_model_call(self._channel, label, call)
        if decision.answer:
            return replace(decision, answer=_as_events(decision.answer))
        self._waiting[str(fields.get("stream_id"))].append(call)
        return decision

    def receive(self, message: bytes) -> None:
        """Note a message from the server, before the agent sees it."""
        event = _parse_object(message) if self._is_readable else {}
        waiting = self._waiting[str(event.get("stream_id"))]
        if not waiting:
            return
        # This is imported late, so that an agent that calls nothing loads nothing that reads calls.
        from agentgate.capture.model_exchange import is_closing_message

        call = waiting[0]
        call.buffer = call.buffer or ResponseBuffer(200, NDJSON)
        # In JSON a line break can only be white space.
        call.buffer.add(message.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n", call.ms)
        if is_closing_message(event):
            call.buffer.end = ""
            waiting.popleft().end()

    def fail(self, cause: str) -> None:
        """Note that the socket could not be opened, as a call that got no response."""
        target = self._target
        call = CapturedCall("model", target.provider, self._opening.describe_lazily(target.path))
        call.connection_error = f"{target.provider} cannot be reached: {cause}"
        call.must_be_made = True
        self._dispatcher.dispatch_model_call(self._channel, self._opening.label, call)
        call.end()

    def close(self, end: Literal["", "broken", "open"]) -> None:
        """End the calls that are still waiting. Unless the agent left, their responses were cut off."""
        for waiting in self._waiting.values():
            for call in waiting:
                call.buffer = call.buffer or ResponseBuffer(200, NDJSON)
                call.buffer.end = end or "broken"
                call.end()
        self._waiting.clear()


def list_messages(answer: RecordedResponse) -> list[bytes]:
    """Return the messages in which an answer from `ModelSocket.send` is delivered."""
    return [(event.text or canonical.to_json(event.data)).encode() for event in answer.events or ()]


def _as_events(response: RecordedResponse) -> RecordedResponse:
    """Return a recorded stream as it is, and a refusal as an error event after which the socket breaks."""
    if response.events is not None:
        return response
    event = RecordedEvent(data={"type": "error", "status": 400, "error": response.body["error"]})
    return RecordedResponse(status=200, type=NDJSON, events=(event,), end="broken")


def _parse_object(message: bytes) -> dict[str, Json]:
    with suppress(ValueError):
        if isinstance(value := canonical.parse(message.decode()), dict):
            return value
    return {}

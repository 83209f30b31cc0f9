"""Serves the listeners: the scripts inside Python and Node processes that report every outgoing request.

docs/extending/listener.md describes the messages.
"""

import asyncio
import itertools
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from agentgate.canonical import Json
from agentgate.capture import streams
from agentgate.capture.dispatcher import Dispatcher
from agentgate.capture.frames import FrameConnection
from agentgate.capture.http_messages import (
    OutgoingRequest,
    decode_request_body,
    make_response_buffer,
)
from agentgate.capture.shell_lines import split_programs
from agentgate.capture.turns import TRIAL_HEADER, CapturedCall, ProcessChannel
from agentgate.capture.websockets import ModelSocket, list_messages
from agentgate.llm.wires.readings import ToolResult
from agentgate.logs import get_logger
from agentgate.memory import raise_if_out_of_memory
from agentgate.net.compression import make_decoder

logger = get_logger(__name__)

_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_ENDINGS: dict[str, Literal["", "broken", "open"]] = {"": "", "broken": "broken", "open": "open"}

_Message = dict[str, Json]


@dataclass(slots=True)
class _WatchedCall:
    call: CapturedCall
    decode: Callable[[bytes], bytes] = bytes


# A process may report one call over several connections, so calls are kept by its id and theirs.
_InFlight = dict[tuple[int, str], _WatchedCall | ModelSocket]


class ListenerServer:
    """Accepts the connections of all the listeners of one session."""

    def __init__(self, channels: Mapping[str, ProcessChannel], dispatcher: Dispatcher) -> None:
        self._channels = channels
        self._dispatcher = dispatcher
        self._listeners: dict[_Listener, None] = {}
        self._in_flight: _InFlight = {}
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        asyncio.get_running_loop().add_reader(self._socket, self._accept)

    def drain(self, channel: ProcessChannel) -> None:
        """Handle every message that the listeners of this channel have sent so far."""
        self._accept()
        for listener in [it for it in self._listeners if it.channel is channel or it.channel is None]:
            listener.connection.read()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        for listener in list(self._listeners):
            listener.connection.close()

    def _accept(self) -> None:
        while True:
            try:
                connected, _ = self._socket.accept()
            except OSError:
                return
            listener = _Listener(
                connected, self._channels, self._dispatcher, self._in_flight, self._listeners.pop
            )
            self._listeners[listener] = None


class _Listener:
    """One connection of a listener. Its first message says to which channel and process it belongs."""

    def __init__(
        self,
        connected: socket.socket,
        channels: Mapping[str, ProcessChannel],
        dispatcher: Dispatcher,
        in_flight: _InFlight,
        on_close: Callable[["_Listener"], None],
    ) -> None:
        self.channel: ProcessChannel | None = None
        self.connection = FrameConnection(connected, self._handle, self._handle_close)
        self._channels = channels
        self._dispatcher = dispatcher
        self._in_flight = in_flight
        self._on_close = on_close
        self._process_id = 0
        self._spawn_token = ""

    def _handle(self, message: _Message, body: bytes) -> None:
        try:
            if message["op"] == "hello":
                self._handle_hello(message)
            elif self.channel is None:
                self.connection.close()
            else:
                self._handle_report(self.channel, message, body)
        except Exception as error:
            raise_if_out_of_memory(error)
            # The listener may be waiting for a reply. Once cut off, it behaves as if agentgate were gone.
            logger.debug("A listener's message could not be handled", exc_info=True)
            self.connection.close(f"a message could not be handled ({type(error).__name__})")

    def _handle_close(self, problem: str) -> None:
        self._on_close(self)
        if problem and self.channel:
            self.channel.blind_spots.listener_problem = problem
            self.channel.note_problem(None, problem)

    def _handle_hello(self, message: _Message) -> None:
        # The channel's name is random, which keeps other local programs out.
        self.channel = self._channels.get(message["channel"])
        if self.channel is None:
            self.connection.close()
            return
        self._process_id = message["pid"]
        self._spawn_token = message.get("spawn") or ""
        self.channel.note_hello(self._spawn_token)

    def _handle_report(self, channel: ProcessChannel, message: _Message, body: bytes) -> None:
        match message["op"]:
            case "request":
                self._handle_request(channel, message, body)
            case "ws_open":
                self._open_socket(channel, message)
            case "connect":
                self._handle_connect(channel, message)
            case "spawn":
                self._handle_spawn(channel, message)
            case "tool_error" | "tool_retry":
                if turn := channel.attribute(self._find_label(channel, message)):
                    _update_tool_errors(turn.tool_errors, message)
            case "serving" | "served":
                _update_open_requests(channel, message)
            case "labels_mixed":
                channel.has_unlabelled_calls = True
                for open_turn in channel.turns.values():
                    open_turn.ambiguous = open_turn.may_hold_foreign_calls = True
            case "problem":
                channel.blind_spots.listener_problem = str(message["message"])
            case _:
                self._handle_progress(channel, message, body)

    def _handle_spawn(self, channel: ProcessChannel, message: _Message) -> None:
        label = self._find_label(channel, message)
        tool = self._find_outer_tool(channel, message)
        token, program = message["token"], str(message["program"])
        programs = None
        if tool is None and message.get("line") and not self._dispatcher.ignored.has_program(program):
            programs = split_programs(message["line"], message["path"])
        vouched, others = programs or ([program], [])
        for program in vouched:
            self._dispatcher.note_child(channel, label, token, program, tool)
        for program in others:
            # No hello carries this token.
            self._dispatcher.note_child(channel, label, f"{token} {program}", program, tool)

    def _handle_progress(self, channel: ProcessChannel, message: _Message, body: bytes) -> None:
        key = (self._process_id, message["id"])
        watched = self._in_flight.get(key)
        if message["op"] in ("end", "failed"):
            self._in_flight.pop(key, None)
        if isinstance(watched, ModelSocket):
            self._update_socket(channel, watched, message, body)
        elif watched and not _update_call(channel, watched, message, body):
            self._in_flight.pop(key, None)

    def _handle_request(self, channel: ProcessChannel, message: _Message, body: bytes) -> None:
        decoded = None if message.get("body_omitted") else decode_request_body(message["headers"], body)
        request = self._build_request(channel, message, str(message["method"]).upper(), decoded)
        decision = self._dispatcher.dispatch_request(channel, request)
        if answer := decision.answer:
            headers = dict(decision.headers) | ({"content-type": answer.type} if answer.type else {})
            fields = {"action": "answer", "status": answer.status, "headers": headers, "end": answer.end}
            self._send_pieces({"id": message["id"], **fields}, streams.pieces(answer), decision.times_ms)
        elif decision.call:
            self._in_flight[self._process_id, message["id"]] = _WatchedCall(decision.call)
            self.connection.send({"id": message["id"], "action": "watch"})
        else:
            self.connection.send({"id": message["id"], "action": "ignore"})

    def _open_socket(self, channel: ProcessChannel, message: _Message) -> None:
        action = "ignore"
        if target := channel.addresses.find_socket_target(message["url"]):
            opening = self._build_request(channel, message, "GET", b"")
            model_socket = ModelSocket(self._dispatcher, channel, opening, target)
            self._in_flight[self._process_id, message["id"]] = model_socket
            action = "answer" if model_socket.is_answered else "watch"
        self.connection.send({"id": message["id"], "action": action})

    def _update_socket(
        self, channel: ProcessChannel, model_socket: ModelSocket, message: _Message, body: bytes
    ) -> None:
        match message["op"]:
            case "ws_send":
                decision = model_socket.send(
                    body, self._find_label(channel, message), self._find_outer_tool(channel, message)
                )
                if answer := decision.answer:
                    header = {"id": message["id"], "end": answer.end}
                    self._send_pieces(header, list_messages(answer), decision.times_ms)
            case "ws_receive":
                model_socket.receive(body)
            case "end":
                model_socket.close(_ENDINGS[message.get("end", "")])
            case "failed":
                model_socket.fail(str(message["cause"]))

    def _handle_connect(self, channel: ProcessChannel, message: _Message) -> None:
        in_tool = self._find_outer_tool(channel, message) is not None
        is_allowed = message["protocol"] == "other" or self._dispatcher.allow_connection(
            channel, str(message["host"]).lower(), message["port"], in_tool=in_tool
        )
        self.connection.send({"id": message["id"], "action": "ignore" if is_allowed else "refuse"})

    def _build_request(
        self, channel: ProcessChannel, message: _Message, method: str, body: bytes | None
    ) -> OutgoingRequest:
        headers = message["headers"]
        label = self._find_label(channel, message) or headers.get(TRIAL_HEADER, "").partition("/")[0] or None
        tool = self._find_outer_tool(channel, message)
        return OutgoingRequest(method, message["url"], headers, body, label, tool)

    def _find_label(self, channel: ProcessChannel, message: _Message) -> str | None:
        """A child keeps the label of the turn that started it, which means nothing once that is over."""
        label: str | None = message.get("trial")
        return None if self._spawn_token and label not in channel.turns else label

    def _find_outer_tool(self, channel: ProcessChannel, message: _Message) -> int | None:
        """A child that a wrapped tool started works for that tool."""
        tool: int | None = message.get("tool")
        return channel.tool_children.get(self._spawn_token) if tool is None else tool

    def _send_pieces(self, header: _Message, pieces: Sequence[bytes], times_ms: Sequence[int]) -> None:
        waits = [max(later - earlier, 0) for earlier, later in itertools.pairwise([0, *times_ms])]
        waits += [0] * (len(pieces) - len(waits))
        header["pieces"] = [[len(piece), wait] for piece, wait in zip(pieces, waits, strict=False)]
        self.connection.send(header, b"".join(pieces))


def _update_tool_errors(errors: list[ToolResult], message: _Message) -> None:
    """Add a tool's error, or take the last one of its call back because the call is being run again."""
    call_id, name = message["call_id"], message["name"]
    if message["op"] == "tool_error":
        errors.append(ToolResult(call_id, name, None, str(message.get("message") or "error")))
    elif earlier := [it for it in errors if (it.call_id, it.name) == (call_id, name)]:
        errors.remove(earlier[-1])


def _update_open_requests(channel: ProcessChannel, message: _Message) -> None:
    channel.carries_labels = True
    turn = channel.turns.get(message["trial"])
    if turn and message["op"] == "served":
        turn.open_requests -= 1
    elif turn and message.get("reports_end"):
        turn.open_requests += 1


def _update_call(channel: ProcessChannel, watched: _WatchedCall, message: _Message, body: bytes) -> bool:
    """Note the progress of an HTTP call, and return whether more of it is wanted."""
    call = watched.call
    try:
        match message["op"]:
            case "response" if message["status"] in _REDIRECT_STATUSES and "location" in message["headers"]:
                # No model answered it, and the request that follows the redirect is reported by itself.
                channel.discard(call)
                return False
            case "response" if 200 <= message["status"] <= 599:
                watched.decode = make_decoder(message["headers"].get("content-encoding", ""))
                call.buffer = make_response_buffer(message["status"], message["headers"])
            case "data" if call.buffer:
                call.buffer.add(watched.decode(body), call.ms)
            case "end":
                if call.buffer:
                    call.buffer.end = _ENDINGS[message["end"]]
                call.end()
            case "failed":
                call.connection_error = f"{call.name} cannot be reached: {message['cause']}"
                call.end()
    except ValueError as error:
        call.buffer = None
        call.unrecordable = f"its response cannot be read: {error}"
        call.end()
        return False
    return True

"""Hooks the sync and asyncio clients of the `websockets` library.

A socket is reported where it is opened, and its messages from the protocol object that both clients drive.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from . import calls, context, websocket_server
from .hooks import Guard, replace

_CONTINUATION, _TEXT, _BINARY, _CLOSE = 0, 1, 2, 8
# The options that still apply when there is no network, proxy or TLS.
_OFFLINE_OPTIONS = {"subprotocols", "logger", "create_connection", "max_size", "max_queue", "write_limit"}
_OFFLINE_OPTIONS |= {"open_timeout", "ping_interval", "ping_timeout", "close_timeout"}


def _open(uri: str, options: dict[str, Any]) -> calls.Call | None:
    with Guard("read a WebSocket's handshake", before_sending=True):
        headers = options.get("additional_headers") or ()
        if hasattr(headers, "raw_items"):
            headers = headers.raw_items()
        elif hasattr(headers, "items"):
            headers = headers.items()
        return calls.open_websocket(uri, headers)
    return None


def _offline(uri: str, options: dict[str, Any], call: calls.Call) -> dict[str, Any]:
    """The arguments that connect a client to the answers."""
    kept = {name: value for name, value in options.items() if name in _OFFLINE_OPTIONS}
    return {**kept, "uri": "ws:" + uri.partition(":")[2], "sock": websocket_server.serve(call)}


def _remember_arguments(kind: Any) -> None:
    init = kind.__init__

    @replace(kind, "__init__")
    def _init(self: Any, uri: str, **options: Any) -> None:
        init(self, uri, **options)
        self._agentgate_arguments = (uri, options)


def hook_asyncio(client: Any) -> None:
    _remember_arguments(client.connect)
    kind, wait = client.connect, client.connect.__await__

    @replace(kind, "__await__")
    def _await(self: Any) -> Generator[Any, None, Any]:
        uri, options = self._agentgate_arguments
        call = _open(uri, options)
        opener = kind(**_offline(uri, options, call)) if call and call.answer else self
        with calls.sending(call):
            connection = yield from wait(opener)
        if hasattr(opener, "connection"):  # Older versions set this here, and close it after `async with`.
            self.connection = opener.connection
        return connection


def hook_sync(client: Any) -> None:
    if hasattr(client, "reconnect"):  # From version 17.1, `connect` calls this class.
        _hook_reconnect(client.reconnect)
        return
    connect = client.connect

    @replace(client, "connect")
    def _connect(uri: str, **options: Any) -> Any:
        call = _open(uri, options)
        with calls.sending(call):
            if call and call.answer:
                return connect(**_offline(uri, options, call), unix=True)
            return connect(uri, **options)


def _hook_reconnect(kind: Any) -> None:
    _remember_arguments(kind)
    connect = kind.connect

    @replace(kind, "connect")
    def _connect(self: Any) -> Any:
        uri, options = self._agentgate_arguments
        call = _open(uri, options)
        with calls.sending(call):
            return connect(kind(**_offline(uri, options, call)) if call and call.answer else self)


def hook_protocol(client: Any) -> None:
    protocol = getattr(client, "ClientProtocol", None)
    if protocol is None:
        return  # Before version 11 there is only the legacy client, whose sockets are reported as unread.
    init = protocol.__init__

    @replace(protocol, "__init__")
    def _init(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        opening = context.hooked_scope()
        if opening and opening.value:
            _watch(self, opening.value)


def _watch(protocol: Any, call: calls.Call) -> None:
    send_frame, events_received, receive_eof = (
        protocol.send_frame,
        protocol.events_received,
        protocol.receive_eof,
    )
    sent, received = _Assembler(call.report_sent), _Assembler(call.report_received)

    def _send_frame(frame: Any) -> None:
        with Guard("read a WebSocket's message"):
            sent.add(frame)
            if frame.opcode == _CLOSE and protocol.close_rcvd is None:
                call.report_end("open")
        send_frame(frame)

    def _events_received() -> Any:
        events = events_received()
        with Guard("read a WebSocket's message"):
            for event in events:
                if hasattr(event, "opcode"):
                    received.add(event)
                    if event.opcode == _CLOSE:
                        call.report_end(calls.socket_end(protocol.close_rcvd.code))
                elif event.status_code == 101:
                    call.responded = True
                elif event.status_code >= 400:
                    call.report_rejection(event.status_code)
        return events

    def _receive_eof() -> None:
        if call.responded:
            call.report_end("broken")
        receive_eof()

    protocol.send_frame, protocol.events_received = _send_frame, _events_received
    protocol.receive_eof = _receive_eof


class _Assembler:
    """Joins the frames of one direction into messages."""

    def __init__(self, report: Any) -> None:
        self._report, self._binary = report, False
        self._parts: list[bytes] = []

    def add(self, frame: Any) -> None:
        if frame.opcode in (_TEXT, _BINARY):
            self._parts, self._binary = [], frame.opcode == _BINARY
        elif frame.opcode != _CONTINUATION:
            return
        self._parts.append(bytes(frame.data))
        if frame.fin:
            self._report(b"".join(self._parts), binary=self._binary)

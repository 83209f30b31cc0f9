"""Hooks aiohttp's client where it asks its connector for a connection.

That comes after the agent's middlewares and once for each redirect, in every version. An answer arrives on a
connection in memory, so aiohttp parses it, times out and cancels as it does on a network.
"""

from __future__ import annotations

import asyncio
from collections import deque
from contextvars import ContextVar
from typing import Any

from . import calls, context, http1
from .hooks import Guard, replace

_TEXT, _BINARY = 1, 2
_opened_socket: ContextVar[calls.Call | None] = ContextVar("agentgate_aiohttp_socket", default=None)


def hook(aiohttp: Any) -> None:
    _hook_connector(aiohttp)
    _hook_responses(aiohttp)
    _hook_websockets(aiohttp)


def _hook_connector(aiohttp: Any) -> None:
    connect = aiohttp.BaseConnector.connect

    @replace(aiohttp.BaseConnector, "connect")
    async def _connect(connector: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        call, is_socket = None, req.headers.get("upgrade", "").lower() == "websocket"
        with Guard("read an aiohttp request", before_sending=True):
            call = await _open(aiohttp, req, is_socket=is_socket)
        if is_socket:
            _opened_socket.set(call)
        if call and call.answer:
            loop = asyncio.get_running_loop()
            protocol = aiohttp.client_proto.ResponseHandler(loop)
            protocol.force_close()  # It must not join the pool.
            if is_socket:
                serve = __import__("websocket_server", globals(), level=1).serve
                await loop.create_connection(lambda: protocol, sock=serve(call))
            else:
                protocol.connection_made(_AnswerTransport(protocol, call.answer))
            return aiohttp.connector.Connection(connector, req.connection_key, protocol, loop)
        with calls.sending(call):
            connection = await connect(connector, req, *args, **kwargs)
        parser = call and http1.ResponseParser(call, req.method, wants_upgrade=is_socket)
        connection.protocol._agentgate_parser = parser
        return connection


async def _open(aiohttp: Any, req: Any, *, is_socket: bool) -> calls.Call | None:
    url = str(req.url)
    if calls.is_for_proxy(url):
        req.headers.update(calls.proxy_header(req.headers.get(context.TRIAL_HEADER)))
        return None
    if is_socket:
        return calls.open_websocket("ws" + url[4:] if url.startswith("http") else url, req.headers.items())
    body, headers = req.body, calls.normalize_headers(req.headers.items())
    if isinstance(body, (aiohttp.BytesPayload, aiohttp.BytesIOPayload)):
        body = await body.as_bytes() if hasattr(body, "as_bytes") else body._value
    if getattr(req, "compress", None):  # The body is compressed later, as it is written.
        headers.pop("content-encoding", None)
    return calls.open_request(req.method, url, headers.items(), b"" if body is None else body)


def _parser_of(protocol: Any) -> http1.ResponseParser | None:
    return getattr(protocol, "_agentgate_parser", None)


def _hook_responses(aiohttp: Any) -> None:
    handler, start = aiohttp.client_proto.ResponseHandler, aiohttp.ClientResponse.start
    data_received, connection_lost, close = handler.data_received, handler.connection_lost, handler.close

    @replace(aiohttp.ClientResponse, "start")
    async def _start(response: Any, connection: Any) -> Any:
        parser = _parser_of(connection.protocol)
        with calls.sending(parser.call if parser else None):
            return await start(response, connection)

    @replace(handler, "data_received")
    def _data_received(protocol: Any, data: bytes) -> None:
        with Guard("read an aiohttp response"):
            if parser := _parser_of(protocol):
                parser.feed(data)
        data_received(protocol, data)

    @replace(handler, "connection_lost")
    def _connection_lost(protocol: Any, exc: BaseException | None) -> None:
        parser = _parser_of(protocol)
        if parser and not parser.upgraded:
            parser.feed_eof(exc)
        connection_lost(protocol, exc)

    @replace(handler, "close")
    def _close(protocol: Any) -> None:
        parser = _parser_of(protocol)
        if parser and not parser.upgraded:
            parser.call.report_end("open")
        close(protocol)


def _hook_websockets(aiohttp: Any) -> None:
    kind, types = aiohttp.ClientWebSocketResponse, aiohttp.WSMsgType
    init, receive, close = kind.__init__, kind.receive, kind.close

    @replace(kind, "__init__")
    def _init(socket: Any, *args: Any, **kwargs: Any) -> None:
        socket._agentgate_call = _opened_socket.get()
        _opened_socket.set(None)
        init(socket, *args, **kwargs)

    @replace(kind, "receive")
    async def _receive(socket: Any, *args: Any, **kwargs: Any) -> Any:
        call = socket._agentgate_call
        # aiohttp closes the socket from within `receive` when the server closes or drops it.
        with context.hooked_library(call):
            message = await receive(socket, *args, **kwargs)
        if call and message.type in (types.TEXT, types.BINARY):
            call.report_received(_as_bytes(message.data), binary=message.type == types.BINARY)
        elif call and message.type in (types.CLOSE, types.CLOSED, types.ERROR):
            call.report_end(calls.socket_end(message.data) if message.type == types.CLOSE else "broken")
        return message

    @replace(kind, "close")
    async def _close(socket: Any, *args: Any, **kwargs: Any) -> Any:
        if socket._agentgate_call and not context.hooked_scope():
            socket._agentgate_call.report_end("open")
        return await close(socket, *args, **kwargs)

    for name, opcode in (("send_str", _TEXT), ("send_bytes", _BINARY), ("send_frame", None)):
        if hasattr(kind, name):
            _hook_send(kind, name, opcode)


def _hook_send(kind: Any, name: str, fixed_opcode: int | None) -> None:
    send = getattr(kind, name)

    @replace(kind, name)
    async def _send(socket: Any, /, *args: Any, **kwargs: Any) -> Any:
        data = args[0] if args else kwargs.get("data", kwargs.get("message"))
        opcode = fixed_opcode or (args[1] if len(args) > 1 else kwargs.get("opcode"))
        is_message = opcode in (_TEXT, _BINARY) and isinstance(data, (str, bytes, bytearray, memoryview))
        if socket._agentgate_call and is_message:
            socket._agentgate_call.report_sent(_as_bytes(data), binary=opcode == _BINARY)
        return await send(socket, *args, **kwargs)


def _as_bytes(data: Any) -> bytes:
    return data.encode(errors="replace") if isinstance(data, str) else bytes(data)


class _AnswerTransport(asyncio.Transport):
    """A connection in memory, which drops what is written and plays an answer."""

    def __init__(self, protocol: Any, answer: calls.Answer) -> None:
        super().__init__()
        self._protocol, self._end = protocol, answer.end
        self._pieces = deque(http1.write_response(answer))
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._paused = self._closing = False

    def write(self, data: Any) -> None:
        self._schedule()

    def writelines(self, list_of_data: Any) -> None:
        self._schedule()

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        self._schedule()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            if self._timer:
                self._timer.cancel()
            if not self._loop.is_closed():
                self._loop.call_soon(self._protocol.connection_lost, None)

    def abort(self) -> None:
        self.close()

    def _schedule(self) -> None:
        if self._timer or self._paused or self._closing:
            return
        if self._pieces:
            self._timer = self._loop.call_later(self._pieces[0][1], self._deliver)
        elif self._end == "broken":
            # The reader gets a moment for the last piece, since an error makes aiohttp drop what it holds.
            self._timer = self._loop.call_later(0.01, self.close)

    def _deliver(self) -> None:
        self._protocol.data_received(self._pieces.popleft()[0])
        self._timer = None
        self._schedule()

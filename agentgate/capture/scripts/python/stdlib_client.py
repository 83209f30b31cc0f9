"""Hooks `http.client`, and with it urllib, and urllib3, and with it requests and botocore.

urllib3 connects before it writes a request, and writes the body after the headers. So its requests are
reported from `urlopen`, once for each attempt, and the hooks on `http.client` then watch or answer them.
"""

from __future__ import annotations

import io
import socket
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from . import calls, context, http1, link
from .hooks import Guard, replace

_attempt: ContextVar[Any] = ContextVar("agentgate_urllib3_attempt", default=None)


def _current_attempt() -> context.Scope | None:
    """The call to urllib3's `urlopen` that is running. Its value is the call, unless that is ignored."""
    scope = _attempt.get()
    return None if scope is None or scope.ended else scope


class _Request:
    """The request that a connection is making."""

    def __init__(self, method: str, target: str) -> None:
        self.method, self.target = method, target
        self.headers: list[tuple[Any, Any]] = []
        self.call: calls.Call | None = None


def _request_of(connection: Any) -> _Request:
    return vars(connection).get("_agentgate_request") or _Request("", "")


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    if not target.startswith("/") and "://" in target:
        return target  # As it is sent to a forward proxy.
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    is_default = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{host}{target}" if is_default else f"{scheme}://{host}:{port}{target}"


def _readable(body: Any) -> Any:
    """Returns the body as bytes where that does not consume it."""
    if body is None:
        return b""
    if isinstance(body, io.BytesIO):
        return body.getvalue()[body.tell() :]
    return body.encode() if isinstance(body, str) else body


def hook(client: Any) -> None:
    _hook_writing(client.HTTPConnection)
    _hook_reading(client.HTTPConnection)
    for name in ("HTTPConnection", "HTTPSConnection"):
        if hasattr(client, name):
            _hook_connect(getattr(client, name))


def _hook_writing(kind: Any) -> None:
    putrequest, putheader, endheaders, send = kind.putrequest, kind.putheader, kind.endheaders, kind.send

    @replace(kind, "putrequest")
    def _putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        putrequest(connection, method, url, *args, **kwargs)
        connection._agentgate_request = _Request(method, url or "/")

    @replace(kind, "putheader")
    def _putheader(connection: Any, header: Any, *values: Any) -> None:
        putheader(connection, header, *values)
        _request_of(connection).headers += [(header, value) for value in values]

    @replace(kind, "endheaders")
    def _endheaders(connection: Any, message_body: Any = None, **kwargs: Any) -> None:
        request, attempt = _request_of(connection), _current_attempt()
        if attempt:
            request.call = attempt.value
        else:
            with Guard("read an http.client request", before_sending=True):
                request.call = _open(connection, request, message_body)
        endheaders(connection, message_body, **kwargs)

    @replace(kind, "send")
    def _send(connection: Any, data: Any) -> None:
        call = _request_of(connection).call
        if call and call.answer:
            connection.sock = connection.sock or _AnswerSocket(call.answer, connection.timeout)
            return
        try:
            with context.hooked_library():
                send(connection, data)
        except BaseException as error:
            # A server may refuse a request before reading all of it, and urllib3 still reads that response.
            if call and not isinstance(error, (BrokenPipeError, ConnectionResetError)):
                call.report_failure(error)
            raise


def _open(connection: Any, request: _Request, body: Any) -> calls.Call | None:
    host, port = connection.host, connection.port
    if getattr(connection, "_tunnel_host", None):
        host, port = connection._tunnel_host, connection._tunnel_port
    url = _url("https" if connection.default_port == 443 else "http", host, port, request.target)
    headers = calls.normalize_headers(request.headers)
    if calls.is_for_proxy(url):
        if context.TRIAL_HEADER not in headers:
            for name, value in calls.proxy_header(None).items():
                connection.putheader(name, value)
        return None
    follows = body is None and (headers.get("content-length", "0") != "0" or "transfer-encoding" in headers)
    return calls.open_request(request.method, url, headers.items(), None if follows else _readable(body))


def _hook_reading(kind: Any) -> None:
    getresponse, close = kind.getresponse, kind.close

    @replace(kind, "getresponse")
    def _getresponse(connection: Any) -> Any:
        request = _request_of(connection)
        call, request.call = request.call, None
        if call is None:
            return getresponse(connection)
        if call.answer:
            # A connection that is really open is kept for the next request that is really sent.
            real = None if isinstance(connection.sock, _AnswerSocket) else connection.sock
            connection.sock = _AnswerSocket(call.answer, connection.sock.gettimeout())
            try:
                return getresponse(connection)
            finally:
                connection.sock = real
        with calls.sending(call):
            response = getresponse(connection)
        with Guard("read an http.client response"):
            parser = http1.ResponseParser(call, request.method)
            parser.start_body(response.status, response.getheaders())
            if response.fp is not None:
                response.fp = _WatchedFile(response.fp, parser)
        return response

    @replace(kind, "close")
    def _close(connection: Any) -> None:
        call, error = _request_of(connection).call, sys.exc_info()[1]
        if call:  # Its response was never asked for.
            call.report_failure(error or GeneratorExit())
        close(connection)


def _hook_connect(kind: Any) -> None:
    connect = kind.connect

    @replace(kind, "connect")
    def _connect(connection: Any) -> None:
        # In a replay, connecting ahead of a request is put off until one is really sent.
        if link.OFFLINE and connection.auto_open and not context.hooked_scope():
            return
        with context.hooked_library():
            connect(connection)


def hook_urllib3(urllib3: Any) -> None:
    connections = urllib3.connection
    if not issubclass(connections.HTTPConnection, sys.modules["http.client"].HTTPConnection):
        return  # A fork with a stack of its own, whose sockets are reported as unread.
    _hook_urllib3_connect(connections.HTTPConnection)
    _hook_urllib3_connect(connections.HTTPSConnection)
    urlopen = urllib3.HTTPConnectionPool.urlopen

    @replace(urllib3.HTTPConnectionPool, "urlopen")
    def _urlopen(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        call = None
        with Guard("read a urllib3 request", before_sending=True):
            _report_retried(args[0] if args else kwargs.get("retries"))
            address = _url(pool.scheme, pool.host, pool.port, url)
            given = pool.headers if headers is None else headers
            if calls.is_for_proxy(address):
                headers = {**given, **calls.proxy_header(given.get(context.TRIAL_HEADER))}
            else:
                call = calls.open_request(method, address, given.items(), _readable(body))
            if call and call.answer:  # botocore would wait on the socket for leave to send the body.
                headers = {name: value for name, value in given.items() if name != "Expect"}
        with calls.sending(call), context.Scope(_attempt, call):
            response = urlopen(pool, method, url, body, headers, *args, **kwargs)
        if call and not (call.responded or call.over):
            link.report_problem("read a response that urllib3 did not get from http.client")
        return response


def _report_retried(retries: Any) -> None:
    """urllib3 retries by calling `urlopen` from within itself, so an attempt still open has failed."""
    attempt = _current_attempt()
    if attempt and attempt.value and not attempt.value.responded:
        history = getattr(retries, "history", None)
        attempt.value.report_failure((history and history[-1].error) or ConnectionError())


def _hook_urllib3_connect(kind: Any) -> None:
    connect = getattr(kind, "connect", None)
    if connect is None:
        return  # Python was built without TLS.

    @replace(kind, "connect")
    def _connect(connection: Any) -> None:
        attempt = _current_attempt()
        if attempt and attempt.value and attempt.value.answer:
            connection.sock = _AnswerSocket(attempt.value.answer, connection.timeout)
            connection.is_verified = True
            connection._has_connected_to_proxy = True  # Or urllib3 would blame a timeout on the proxy.
        else:
            connect(connection)


class _WatchedFile:
    """The file that a response is read from, which reports each byte before passing it on."""

    def __init__(self, file: Any, parser: http1.ResponseParser) -> None:
        self._file, self._parser = file, parser

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_file"), name)

    def read(self, size: int | None = -1) -> bytes:
        data = self._pass(self._file.read, size)
        if size is None or size < 0 or len(data) < size:
            self._parser.feed_eof()
        return data

    def read1(self, size: int = -1) -> bytes:
        return self._pass(self._file.read1, size)

    def readline(self, size: int = -1) -> bytes:
        return self._pass(self._file.readline, size)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._parser.call.report_end("open")
        self._file.close()

    def _pass(self, read: Any, size: int | None) -> bytes:
        try:
            data: bytes = read(size)
        except OSError as error:
            self._parser.call.report_end("open" if isinstance(error, socket.timeout) else "broken")
            raise
        if data:
            self._parser.feed(data)
        elif size != 0:
            self._parser.feed_eof()
        return data


class _AnswerSocket:
    """Stands in for a connection's socket while an answer is read from it."""

    def __init__(self, answer: calls.Answer, timeout: Any) -> None:
        is_given = timeout is None or isinstance(timeout, (int, float))
        self._answer, self._timeout = answer, timeout if is_given else socket.getdefaulttimeout()

    def makefile(self, *_: Any, **__: Any) -> io.BufferedReader:
        pieces = calls.paced(http1.write_response(self._answer), self._answer.end, self._timeout)
        return io.BufferedReader(_AnswerFile(pieces))

    def settimeout(self, timeout: float | None) -> None:
        self._timeout = timeout

    def gettimeout(self) -> float | None:
        return self._timeout

    def close(self) -> None:
        pass


class _AnswerFile(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._unread = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._unread = self._unread or memoryview(next(self._pieces, b""))
        except TimeoutError:
            raise socket.timeout("timed out") from None
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

"""Inside a Python agent: tells agentgate of each model call, and changes nothing about it.

The call goes where the agent sent it, on the agent's own client, proxy and certificates.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import re
from typing import Any

_WATCHED = re.compile(os.environ["AGENTGATE_WATCHED"])
# In base64 it stays within what the proxy reads.
_MOST_BYTES = 20 << 20
_UNREACHED = {"ConnectError", "ConnectTimeout", "ProxyError", "RemoteProtocolError", "ReadError"}
_UNREACHED |= {"ServerDisconnectedError", "ClientOSError"}
# An agent may stop reading at a stream's closing event, and never close the stream.
_CLOSING = re.compile(rb'\[DONE]|response\.(?:completed|incomplete)|message_stop|"done": ?true|finishReason')
_MOST_EARLY = 8
# The address being called, since one library may carry another's request. An app that a client serves
# in-process makes calls of its own meanwhile.
_sending = contextvars.ContextVar("agentgate_sending", default="")


def attach(library: Any) -> None:
    {"aiohttp": _to_aiohttp, "http.client": _to_http_client}.get(library.__name__, _to_httpx)(library)


@functools.lru_cache(None)
def _wrapper() -> Any:
    from importlib.machinery import SourceFileLoader

    path, wrapper = __file__.rpartition("/")[0] + "/agentgate_tools.py", type(os)("agentgate_listen_tools")
    SourceFileLoader(wrapper.__name__, path).exec_module(wrapper)
    return wrapper._ask


def _tell(op: str, data: bytes | None = None, **more: Any) -> Any:
    with contextlib.suppress(Exception):
        import binascii

        fits = data is not None and len(data) <= _MOST_BYTES
        text = binascii.b2a_base64(data or b"").decode() if fits else None
        return _wrapper()({"op": op, "data": text, **more}).get("id")
    return None


def _is_news(url: str) -> bool:
    return url.partition("?")[0] != _sending.get() and bool(_WATCHED.match(url))


def _to_http_client(library: Any) -> None:
    plain = library.HTTPConnection.putrequest

    @functools.wraps(plain)
    def putrequest(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            host, port = (
                (self._tunnel_host, self._tunnel_port) if self._tunnel_host else (self.host, self.port)
            )
            origin = f"https://{host}" if self.default_port == 443 else f"http://{host}"
            origin += "" if port == self.default_port else f":{port}"
            whole = origin + url if url.startswith("/") else url
            if method.upper() == "POST" and _is_news(whole):
                _tell("unread", url=whole)
        return plain(self, method, url, *args, **kwargs)

    library.HTTPConnection.putrequest = putrequest


def _to_aiohttp(library: Any) -> None:
    plain_send, plain_start = library.ClientRequest.send, library.ClientResponse.start

    @functools.wraps(plain_send)
    async def send(self: Any, *args: Any, **kwargs: Any) -> Any:
        number = None
        with contextlib.suppress(Exception):
            if _is_news(url := str(self.url)):
                body = getattr(self.body, "_value", self.body)
                body = body if isinstance(body, bytes) else None
                number = _tell("sent", body, url=url, method=self.method, headers=dict(self.headers))
        response = await plain_send(self, *args, **kwargs)
        with contextlib.suppress(Exception):
            if number:
                response._agentgate_call = number
        return response

    @functools.wraps(plain_start)
    async def start(self: Any, *args: Any, **kwargs: Any) -> Any:
        number = getattr(self, "_agentgate_call", None)
        with _unless_lost(number):
            started = await plain_start(self, *args, **kwargs)
        with contextlib.suppress(Exception):
            if number:
                _overhear(self.content, _Passed(number, self.status, self.headers, bytes))
        return started

    library.ClientRequest.send, library.ClientResponse.start = send, start


def _overhear(reader: Any, passed: _Passed) -> None:
    """aiohttp unpacks a body into its reader as it arrives."""
    for chunk in reader._buffer:
        passed.note(chunk)
    if reader.is_eof():
        passed.end("")
        return
    plain = type(reader)

    def feed_data(self: Any, data: bytes, *more: Any) -> Any:
        return plain.feed_data(self, passed.note(data), *more)

    reader.__class__ = type(plain.__name__, (plain,), {"__slots__": (), "feed_data": feed_data})
    reader.on_eof(lambda: passed.end(""))


@contextlib.contextmanager
def _unless_lost(number: int | None) -> Any:
    try:
        yield
    except Exception as error:
        if number and type(error).__name__ in _UNREACHED:
            _tell("lost", id=number, cause=type(error).__name__)
        raise


def _to_httpx(httpx: Any) -> None:
    plain, plain_async = httpx.Client.send, httpx.AsyncClient.send
    tee = type("Tee", (_Tee, httpx.SyncByteStream, httpx.AsyncByteStream), {})

    @contextlib.contextmanager
    def sending(request: Any) -> Any:
        """Gives the function that the response is passed through."""
        number, url = None, ""
        with contextlib.suppress(Exception):
            if _is_news(url := str(request.url)):
                body = request.content if isinstance(request.stream, httpx.ByteStream) else None
                number = _tell("sent", body, url=url, method=request.method, headers=dict(request.headers))
        token = _sending.set(url.partition("?")[0])
        try:
            with _unless_lost(number):
                yield lambda response: _heard(number, response, tee) if number else response
        finally:
            _sending.reset(token)

    @functools.wraps(plain)
    def send(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        with sending(request) as heard:
            return heard(plain(self, request, *args, **kwargs))

    @functools.wraps(plain_async)
    async def send_async(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        with sending(request) as heard:
            return heard(await plain_async(self, request, *args, **kwargs))

    httpx.Client.send, httpx.AsyncClient.send = send, send_async


def _heard(number: int, response: Any, tee: Any) -> Any:
    with contextlib.suppress(Exception):
        status, headers, kind = response.status_code, dict(response.headers), type(response)
        if response.is_stream_consumed:
            _tell("got", response.content, id=number, status=status, headers=headers, end="")
            return response
        packing = {"content-encoding": headers.get("content-encoding", "identity")}
        passed = _Passed(number, status, headers, lambda raw: kind(200, headers=packing, content=raw).content)
        response.stream = tee(response.stream, passed)
    return response


class _Passed:
    """A response so far. It is told before the agent can learn that it is over."""

    def __init__(self, number: int, status: int, headers: Any, unpack: Any) -> None:
        self._got = functools.partial(_tell, "got", id=number, status=status, headers=dict(headers))
        self._unpack, self._data = unpack, bytearray()
        self._closing, self._early, self._over = False, 0, False
        self._say("open", more=True)  # The agent may look at nothing but the status.

    def note(self, chunk: bytes) -> bytes:
        if len(self._data) <= _MOST_BYTES:
            self._data += chunk
            self._closing |= bool(_CLOSING.search(self._data[-len(chunk) - 32 :]))
            if self._closing and self._early < _MOST_EARLY and self._data.endswith(b"\n"):
                self._early += 1
                self._say("open", more=True)
        return chunk

    def end(self, end: str) -> None:
        if not self._over:
            self._over = True
            self._say(end, more=False)

    def _say(self, end: str, *, more: bool) -> None:
        with contextlib.suppress(Exception):
            self._got(self._unpack(bytes(self._data)), end=end, more=more)


class _Tee:
    """An httpx response's stream."""

    def __init__(self, stream: Any, passed: _Passed) -> None:
        self._stream, self._passed = stream, passed

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __iter__(self) -> Any:
        with self._passing():
            for chunk in self._stream:
                yield self._passed.note(chunk)

    async def __aiter__(self) -> Any:
        with self._passing():
            async for chunk in self._stream:
                yield self._passed.note(chunk)

    def close(self) -> None:
        self._passed.end("open")
        self._stream.close()

    async def aclose(self) -> None:
        self._passed.end("open")
        await self._stream.aclose()

    @contextlib.contextmanager
    def _passing(self) -> Any:
        end = "open"
        try:
            yield
            end = ""
        except Exception as error:
            end = "broken" if type(error).__name__ in _UNREACHED else end
            raise
        finally:
            self._passed.end(end)

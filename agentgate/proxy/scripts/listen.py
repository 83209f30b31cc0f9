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
_UNREACHED = ("ConnectError", "ConnectTimeout", "ProxyError", "RemoteProtocolError", "ReadError")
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


def _unread(method: Any, url: str) -> None:
    if str(method).upper() == "POST" and _is_news(url):
        _tell("unread", url=url)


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
            _unread(method, origin + url if url.startswith("/") else url)
        return plain(self, method, url, *args, **kwargs)

    library.HTTPConnection.putrequest = putrequest


def _to_aiohttp(library: Any) -> None:
    plain = library.ClientRequest.send

    @functools.wraps(plain)
    async def send(self: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            _unread(self.method, str(self.url))
        return await plain(self, *args, **kwargs)

    library.ClientRequest.send = send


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
            yield lambda response: _heard(number, response, tee) if number else response
        except Exception as error:
            if number and type(error).__name__ in _UNREACHED:
                _tell("lost", id=number, cause=type(error).__name__)
            raise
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
        headers, kind = dict(response.headers), type(response)
        got = functools.partial(_tell, "got", id=number, status=response.status_code, headers=headers)
        if response.is_stream_consumed:
            got(response.content, end="")
            return response
        got(b"", end="open")  # The agent may look at nothing but the status.
        packing = {"content-encoding": headers.get("content-encoding", "identity")}
        response.stream = tee(
            response.stream, lambda raw, end: got(kind(200, headers=packing, content=raw).content, end=end)
        )
    return response


class _Tee:
    """A response's stream, which tells what passed through it before the agent learns that it is over."""

    def __init__(self, stream: Any, tell: Any) -> None:
        self._stream, self._tell, self._passed = stream, tell, bytearray()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __iter__(self) -> Any:
        with self._passing():
            for chunk in self._stream:
                yield self._note(chunk)

    async def __aiter__(self) -> Any:
        with self._passing():
            async for chunk in self._stream:
                yield self._note(chunk)

    def close(self) -> None:
        self._end("open")
        self._stream.close()

    async def aclose(self) -> None:
        self._end("open")
        await self._stream.aclose()

    def _note(self, chunk: bytes) -> bytes:
        if len(self._passed) <= _MOST_BYTES:
            self._passed += chunk
        return chunk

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
            self._end(end)

    def _end(self, end: str) -> None:
        tell, self._tell = self._tell, None
        with contextlib.suppress(Exception):
            if tell:
                tell(bytes(self._passed), end)

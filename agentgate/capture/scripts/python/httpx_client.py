"""Hooks httpx and httpx2 at their network transports.

Redirects, authentication and custom transports sit above these, so each request that really leaves is seen
once. A transport that serves an app in-process never gets here. One built on another library is seen there.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from . import calls, context
from .hooks import Guard, replace

_CUT_OFF = "peer closed connection without sending complete message body"
# A client that trusts no more than these has been given a bundle of its own.
_MAX_PRIVATE_AUTHORITIES = 20


def hook(httpx: Any) -> None:
    bases = (httpx.SyncByteStream, httpx.AsyncByteStream)
    watched = type("WatchedStream", (_WatchedStream, *bases), {"httpx": httpx})
    answered = type("AnsweredStream", (_AnsweredStream, *bases), {"httpx": httpx})
    handle, handle_async = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    def answer(given: calls.Answer, request: Any) -> tuple[Any, _AnsweredStream]:
        stream = answered(given, request.extensions.get("timeout", {}).get("read"))
        return httpx.Response(given.status, headers=given.headers, stream=stream), stream

    def watch(call: calls.Call | None, response: Any) -> Any:
        if call:
            call.report_response(response.status_code, response.headers.raw)
            response.stream = watched(response.stream, call)
        return response

    @replace(httpx.HTTPTransport, "handle_request")
    def _handle(transport: Any, request: Any) -> Any:
        call = _open(httpx, transport, request)
        if call and call.answer:
            response, stream = answer(call.answer, request)
            stream.wait_for_headers()
            return response
        with calls.sending(call):
            return watch(call, handle(transport, request))

    @replace(httpx.AsyncHTTPTransport, "handle_async_request")
    async def _handle_async(transport: Any, request: Any) -> Any:
        call = _open(httpx, transport, request)
        if call and call.answer:
            response, stream = answer(call.answer, request)
            await stream.await_headers()
            return response
        with calls.sending(call):
            return watch(call, await handle_async(transport, request))


def _open(httpx: Any, transport: Any, request: Any) -> calls.Call | None:
    try:
        with Guard("read an httpx request", before_sending=True):
            url = str(request.url)
            if calls.is_for_proxy(url):
                request.headers.update(calls.proxy_header(request.headers.get(context.TRIAL_HEADER)))
                return None
            body = b"".join(request.stream) if isinstance(request.stream, httpx.ByteStream) else None
            headers = [*request.headers.raw, *_describe_route(transport, url)]
            return calls.open_request(request.method, url, headers, body)
    except ConnectionRefusedError as error:
        raise httpx.ConnectError(str(error), request=request) from error
    return None


def _describe_route(transport: Any, url: str) -> Iterator[tuple[str, str]]:
    """Yields the proxy and the TLS settings as headers that are never sent. A tape compares them."""
    pool = getattr(transport, "_pool", None)
    if proxy := getattr(pool, "_proxy_url", None):
        yield "(proxy)", f"{proxy.scheme} {proxy.host} {proxy.port}"
    tls = getattr(pool, "_ssl_context", None)
    if tls and url.startswith("https:"):
        settings = [tls.verify_mode, tls.check_hostname, tls.minimum_version, tls.maximum_version]
        # A context that asks the operating system has no list of authorities.
        with suppress(NotImplementedError):
            settings.append(tls.cert_store_stats()["x509_ca"] > _MAX_PRIVATE_AUTHORITIES)
        yield "(tls)", " ".join(str(int(setting)) for setting in settings)


class _WatchedStream:
    """A response's body, which reports each chunk before passing it on."""

    httpx: Any

    def __init__(self, stream: Any, call: calls.Call) -> None:
        self._stream, self._call = stream, call

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._call.report_data(chunk)
                yield chunk
        except BaseException as error:
            self._report_error(error)
            raise
        self._call.report_end("")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._call.report_data(chunk)
                yield chunk
        except BaseException as error:
            self._report_error(error)
            raise
        self._call.report_end("")

    def close(self) -> None:
        self._call.report_end("open")
        self._stream.close()

    async def aclose(self) -> None:
        self._call.report_end("open")
        await self._stream.aclose()

    def _report_error(self, error: BaseException) -> None:
        broken = isinstance(error, (self.httpx.NetworkError, self.httpx.ProtocolError))
        self._call.report_end("broken" if broken else "open")


class _AnsweredStream:
    """An answer's body, paced, which times out and breaks off as the network's would."""

    httpx: Any

    def __init__(self, answer: calls.Answer, timeout: float | None) -> None:
        self._answer, self._timeout = answer, timeout

    def wait_for_headers(self) -> None:
        try:
            next(calls.paced([(b"", self._answer.take_first_wait())], "", self._timeout))
        except TimeoutError as error:
            raise self.httpx.ReadTimeout("timed out") from error

    async def await_headers(self) -> None:
        if wait := self._answer.take_first_wait():
            await self._wait(wait)

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from calls.paced(self._answer.pieces, self._answer.end, self._timeout)
        except TimeoutError as error:
            raise self.httpx.ReadTimeout("timed out") from error
        if self._answer.end == "broken":
            raise self.httpx.RemoteProtocolError(_CUT_OFF)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece, wait in self._answer.pieces:
            if wait:
                await self._wait(wait)
            yield piece
        if self._answer.end == "open":
            await self._wait(float("inf"))
        if self._answer.end == "broken":
            raise self.httpx.RemoteProtocolError(_CUT_OFF)

    async def _wait(self, seconds: float) -> None:
        sleep = __import__("anyio").sleep  # httpx depends on it, and it suits both asyncio and trio.
        if self._timeout is not None and seconds > self._timeout:
            await sleep(self._timeout)
            raise self.httpx.ReadTimeout("timed out")
        await sleep(seconds)

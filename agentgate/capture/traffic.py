"""The proxy's HTTP input and output: it reads a request, then forwards it or sends a recorded response."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence

import aiohttp
from aiohttp import web

from agentgate import limits
from agentgate.capture import streams
from agentgate.capture.http_messages import build_error, make_response_buffer
from agentgate.capture.recording import RecordedResponse
from agentgate.capture.turns import TRIAL_HEADER, CapturedCall
from agentgate.capture.websockets import ModelSocket, list_messages
from agentgate.net.relay import Relay, filter_forwarded_headers

Body = bytes | AsyncIterator[bytes]

_CONNECTION_ERRORS = (aiohttp.ClientError, OSError, ValueError)


async def read_body(request: web.BaseRequest) -> Body:
    """Return the request's bytes or, past the size limit, a stream of them to be passed on unread."""
    start = bytearray()
    while len(start) <= limits.MAX_PROXIED_BYTES:
        if not (chunk := await request.content.readany()):
            return bytes(start)
        start += chunk

    async def stream_whole_body() -> AsyncIterator[bytes]:
        yield bytes(start)
        async for chunk in request.content.iter_any():
            yield chunk

    return stream_whole_body()


def refuse(status: int, message: str) -> web.Response:
    return web.json_response(build_error(status, message).body, status=status)


async def forward(
    relay: Relay,
    request: web.BaseRequest,
    url: str,
    body: Body,
    environment: Mapping[str, str],
    call: CapturedCall,
) -> web.StreamResponse:
    """Send a request to its real address, and note the response in `call` while it is passed back."""
    headers = filter_forwarded_headers(request.headers, "host", TRIAL_HEADER)
    try:
        upstream = await relay.send(request.method, url, headers, body, environment)
    except _CONNECTION_ERRORS as error:
        call.connection_error = f"{call.name} cannot be reached: {_describe_cause(error)}"
        call.end()
        return refuse(502, f"agentgate: {call.connection_error}")
    if 300 <= upstream.status < 400:
        call.unrecordable = "it was redirected; use the address that it leads to"
    try:
        async with upstream:
            return await _pass_back(request, upstream, call)
    finally:
        call.end()


async def send_answer(
    request: web.BaseRequest,
    answer: RecordedResponse,
    times_ms: Sequence[int],
    more_headers: Sequence[tuple[str, str]] = (),
) -> web.StreamResponse:
    """Send a recorded response. Each piece that has a time is held back until then."""
    began = time.monotonic()
    status = answer.status or 200
    headers = dict(more_headers) | ({"content-type": answer.type} if answer.type else {})
    pieces = streams.pieces(answer)
    await _wait_for_piece(0, times_ms, began)
    if answer.events is None and not answer.end:
        return web.Response(status=status, headers=headers, body=pieces[0])
    response = web.StreamResponse(status=status, headers=headers)
    await response.prepare(request)
    for index, piece in enumerate(pieces):
        await _wait_for_piece(index, times_ms, began)
        await response.write(piece)
    if answer.end == "broken":
        _hang_up(request)
    elif answer.end == "open":
        await asyncio.Event().wait()  # The client hangs up, as it did when this was recorded.
    return response


async def forward_socket(
    relay: Relay,
    request: web.BaseRequest,
    url: str,
    environment: Mapping[str, str],
    model_socket: ModelSocket,
) -> web.StreamResponse:
    """Join a WebSocket to its real address, and show `model_socket` every message."""
    headers = filter_forwarded_headers(request.headers, "host", TRIAL_HEADER)
    try:
        return await relay.tunnel(request, url, headers, environment, model_socket.send, model_socket.receive)
    except aiohttp.WSServerHandshakeError as error:
        return refuse(error.status if error.status >= 400 else 502, "the WebSocket was refused")
    except _CONNECTION_ERRORS as error:
        model_socket.fail(_describe_cause(error))
        return refuse(502, "agentgate: the WebSocket's server cannot be reached")
    finally:
        model_socket.close("")


async def answer_socket(request: web.BaseRequest, model_socket: ModelSocket) -> web.StreamResponse:
    """Stand in for a WebSocket's server."""
    client = web.WebSocketResponse(max_msg_size=limits.MAX_PROXIED_BYTES)
    await client.prepare(request)
    async for message in client:
        began = time.monotonic()
        decision = model_socket.send(message.data.encode() if isinstance(message.data, str) else b"")
        assert decision.answer is not None
        for index, reply in enumerate(list_messages(decision.answer)):
            await _wait_for_piece(index, decision.times_ms, began)
            await client.send_str(reply.decode())
        if decision.answer.end == "broken":
            await client.close(code=aiohttp.WSCloseCode.INTERNAL_ERROR)
    return client


async def _pass_back(
    request: web.BaseRequest, upstream: aiohttp.ClientResponse, call: CapturedCall
) -> web.StreamResponse:
    """Each chunk is noted before it is passed on, since the agent may answer as soon as it has it."""
    headers = filter_forwarded_headers(upstream.headers, "content-length", "content-encoding")
    buffer = call.buffer = make_response_buffer(upstream.status, headers)
    if upstream.content.is_eof() and not upstream.content.exception():
        data = await upstream.read()
        buffer.add(data, call.ms)
        buffer.end = ""
        return web.Response(status=upstream.status, headers=headers, body=data)
    response = web.StreamResponse(status=upstream.status, headers=headers)
    await response.prepare(request)
    while True:
        try:
            chunk = await upstream.content.readany()
        except aiohttp.ClientError:
            buffer.end = "broken"
            _hang_up(request)
            return response
        if not chunk:
            buffer.end = ""
            return response
        buffer.add(chunk, call.ms)
        await response.write(chunk)


async def _wait_for_piece(index: int, times_ms: Sequence[int], began: float) -> None:
    if index < len(times_ms):
        await asyncio.sleep(began + times_ms[index] / 1000 - time.monotonic())


def _describe_cause(error: Exception) -> str:
    """The library's own text is not used, because it holds the address and perhaps a key."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        problem = getattr(error.certificate_error, "verify_message", "")
        return f"{problem}; to trust its certificate, name it in SSL_CERT_FILE"
    return getattr(getattr(error, "os_error", None), "strerror", None) or type(error).__name__


def _hang_up(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.close()

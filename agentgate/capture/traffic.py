"""The proxy's HTTP input and output: it reads a request, then forwards it or replays a recorded response."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from urllib.parse import parse_qsl, urlencode

import aiohttp
from aiohttp import web

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.capture import streams
from agentgate.capture.recording import RecordedStep
from agentgate.capture.routes import DUMMY_KEY, TRIAL_HEADER
from agentgate.capture.streams import ResponseBuffer
from agentgate.capture.turns import CapturedCall, ProcessChannel
from agentgate.net.relay import Relay, filter_forwarded_headers

# The only headers that change what a model answers.
_MEANINGFUL = ("anthropic-version", "anthropic-beta")
_CREDENTIALS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
# Shorter keys are placeholders for servers that need none, such as "ollama", and are ordinary words.
_SHORTEST_KEY = 16
_UNTRUSTED = "to trust its certificate, name it in SSL_CERT_FILE"

Body = bytes | AsyncIterator[bytes]


async def body_of(request: web.BaseRequest) -> Body:
    """The bytes; or, past the limit, a stream of them that is passed on unread."""
    front = bytearray()
    while len(front) <= limits.MAX_PROXIED_BYTES:
        if not (chunk := await request.content.readany()):
            return bytes(front)
        front += chunk

    async def whole() -> AsyncIterator[bytes]:
        yield bytes(front)
        async for chunk in request.content.iter_any():
            yield chunk

    return whole()


def described(
    method: str, headers: Mapping[str, str], path: str, body: Body
) -> Callable[[], dict[str, Json]]:
    """A request to a model as a recording holds it."""
    data = body if isinstance(body, bytes) else b""

    def describe() -> dict[str, Json]:
        bare, _, query = path.partition("?")
        query = query and urlencode(
            sorted(pair for pair in parse_qsl(query, keep_blank_values=True) if pair[0] != "key")
        )
        kept: dict[str, Json] = {"method": method, "path": f"{bare}?{query}" if query else bare}
        if meaningful := {name: headers[name] for name in _MEANINGFUL if name in headers}:
            kept["headers"] = meaningful
        try:
            return kept | {"body": canonical.parse(data.decode())} if data else kept
        except ValueError:
            # A form's boundary is random.
            boundary = _BOUNDARY.search(headers.get("content-type", ""))
            plain = data.replace(boundary[1].encode(errors="replace"), b"") if boundary else data
            return kept | {"sha256": hashlib.sha256(plain).hexdigest()}

    # `functools.cache` takes longer to set up than a small request takes to read.
    read: dict[str, Json] = {}

    def once() -> dict[str, Json]:
        if not read:
            read.update(describe())
        return read

    return once


def credentials_in(headers: Mapping[str, str], query: Mapping[str, str]) -> tuple[str, ...]:
    sent = filter(None, (*map(headers.get, _CREDENTIALS), query.get("key")))
    # Learning the dummy would have every trial masked once more.
    return tuple(it for it in sent if len(key := it.rpartition(" ")[2]) >= _SHORTEST_KEY and key != DUMMY_KEY)


def capture_of(status: int, headers: Mapping[str, str]) -> ResponseBuffer:
    waits = {name: headers[name] for name in ("retry-after", "retry-after-ms") if name in headers}
    return ResponseBuffer(status, headers.get("content-type", ""), waits)


def refusal(status: int, message: str) -> web.Response:
    """In a shape that every SDK can read. With a 400, none of them tries again."""
    error = {"message": message, "type": "agentgate_error", "code": status, "status": "FAILED_PRECONDITION"}
    headers = {"x-should-retry": "false"} if status == 400 else {}
    return web.json_response({"type": "error", "error": error}, status=status, headers=headers)


async def forward(
    relay: Relay, request: web.BaseRequest, lane: ProcessChannel, url: str, body: Body, call: CapturedCall
) -> web.StreamResponse:
    """Each chunk goes on as it arrives, and is noted first, since the agent may answer right after it."""
    headers = filter_forwarded_headers(request.headers, "host", TRIAL_HEADER)
    try:
        if request.headers.get("upgrade", "").lower() == "websocket":
            return await relay.tunnel(request, url, headers, lane.environment)
        upstream = await relay.send(request.method, url, headers, body, lane.environment)
    except aiohttp.WSServerHandshakeError as error:
        return refusal(error.status if error.status >= 400 else 502, "the WebSocket was refused")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # The client library's own text would hold the address, and perhaps a key in it.
        cause = getattr(getattr(error, "os_error", None), "strerror", None) or type(error).__name__
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = f"{getattr(error.certificate_error, 'verify_message', '')}; {_UNTRUSTED}"
        call.lost = f"{call.name} cannot be reached: {cause}"
        call.end()
        return refusal(502, f"agentgate: {call.lost}")
    if 300 <= upstream.status < 400:
        call.unfit = "it was redirected; use the address that it leads to"
    async with upstream:
        return await _pass_back(request, upstream, call)


async def _pass_back(
    request: web.BaseRequest, upstream: aiohttp.ClientResponse, call: CapturedCall
) -> web.StreamResponse:
    headers = filter_forwarded_headers(upstream.headers, "content-length", "content-encoding")
    capture = call.capture = capture_of(upstream.status, headers)
    if upstream.content.is_eof() and not upstream.content.exception():
        data = await upstream.read()
        capture.add(data, call.ms)
        capture.end = ""
        call.end()
        return web.Response(status=upstream.status, headers=headers, body=data)
    response = web.StreamResponse(status=upstream.status, headers=headers)
    await response.prepare(request)
    try:
        while True:
            try:
                chunk = await upstream.content.readany()
            except aiohttp.ClientError:
                capture.end = "broken"
                _hang_up(request)
                return response
            if not chunk:
                capture.end = ""
                return response
            capture.add(chunk, call.ms)
            await response.write(chunk)
    finally:
        call.end()


async def replay(request: web.BaseRequest, step: RecordedStep, *, paced: bool) -> web.StreamResponse:
    recorded, began = step.response, time.monotonic()
    status, headers = recorded.status or 200, {"content-type": recorded.type} if recorded.type else {}
    pieces = streams.pieces(recorded)
    if recorded.events is None and not recorded.end:
        if paced:
            await asyncio.sleep(step.ms / 1000)
        return web.Response(status=status, headers=headers, body=pieces[0])
    response = web.StreamResponse(status=status, headers=headers)
    await response.prepare(request)
    for place, piece in enumerate(pieces):
        if paced and place < len(step.events_ms):
            await asyncio.sleep(began + step.events_ms[place] / 1000 - time.monotonic())
        await response.write(piece)
    if recorded.end == "broken":
        _hang_up(request)
    elif recorded.end == "open":
        await asyncio.Event().wait()  # Until the client hangs up, as it did then.
    return response


def _hang_up(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.close()

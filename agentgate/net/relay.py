"""Passing a request on to the address that it was meant for, as the client itself would have sent it."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import cache

import aiohttp
import certifi
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agentgate.net.agent_client import IDLE_SECONDS, Reply
from agentgate.net.http import find_proxy, uses_tls

_CONNECT_SECONDS = 30
_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "expect",
    }
)
# Each is read by some client: httpx, requests, curl or Node.
_CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)


def filter_forwarded_headers(headers: Mapping[str, str], *dropped: str) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in _HOP_BY_HOP and not lower.startswith(dropped)
    )


@cache
def _trust(places: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for place in (certifi.where(), *places):
        with suppress(OSError):
            context.load_verify_locations(cafile=place)
        with suppress(OSError):
            context.load_verify_locations(capath=place)
    return context


class Relay:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            # The client has its own timeout, and hangs up when that is over.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=Reply,
            skip_auto_headers=("User-Agent", "Content-Type", "Accept"),
        )

    async def send(
        self,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: bytes | AsyncIterator[bytes],
        environment: Mapping[str, str],
    ) -> aiohttp.ClientResponse:
        """Raises `aiohttp.ClientError`. The response comes unpacked, whatever the client had offered."""
        headers["Accept-Encoding"] = "identity"
        return await self._session.request(
            method,
            URL(url, encoded=True),
            headers=headers,
            data=body or None,
            allow_redirects=False,
            proxy=find_proxy(url, environment),
            ssl=_tls(url, environment),
        )

    async def tunnel(
        self, request: web.BaseRequest, url: str, headers: CIMultiDict[str], environment: Mapping[str, str]
    ) -> web.WebSocketResponse:
        """Join the client's WebSocket to one at the address. Raises `aiohttp.ClientError`."""
        offered = [name.strip() for name in headers.get("Sec-WebSocket-Protocol", "").split(",") if name]
        async with self._session.ws_connect(
            URL(url, encoded=True),
            headers=filter_forwarded_headers(headers, "sec-websocket-"),
            protocols=offered,
            proxy=find_proxy(url, environment),
            ssl=_tls(url, environment),
            max_msg_size=0,
        ) as far:
            near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else (), max_msg_size=0)
            await near.prepare(request)
            await asyncio.gather(_pump(near, far), _pump(far, near))
            return near

    async def close(self) -> None:
        await self._session.close()


def _tls(url: str, environment: Mapping[str, str]) -> ssl.SSLContext | bool:
    if not uses_tls(url, environment):
        return True
    return _trust(tuple(filter(None, map(environment.get, _CERTIFICATES))))


_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _pump(source: _Socket, target: _Socket) -> None:
    with suppress(ConnectionError):
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                await target.send_bytes(message.data)
    # 1005 and 1006 stand for no code at all, and may not be sent.
    await target.close(code=code if (code := source.close_code) and code not in (1005, 1006) else 1000)

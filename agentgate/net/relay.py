"""Forwards a request that the capture proxy received to its real address, as the agent would have sent it."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agentgate.net.agent_client import KEEPALIVE_SECONDS, CloseOnErrorResponse
from agentgate.net.certificates import get_tls_context
from agentgate.net.http import find_proxy, uses_tls

_WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_CONNECT_SECONDS = 30
_HOP_BY_HOP_HEADERS = frozenset(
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
# These WebSocket close codes stand for no code at all, and may not be sent.
_RESERVED_CLOSE_CODES = (1005, 1006)
_NORMAL_CLOSE_CODE = 1000


def filter_forwarded_headers(headers: Mapping[str, str], *dropped_prefixes: str) -> CIMultiDict[str]:
    """Return the headers to forward: all but the hop-by-hop ones and those with these lower-case prefixes."""
    forwarded: CIMultiDict[str] = CIMultiDict()
    for name, value in headers.items():
        lower_name = name.lower()
        if lower_name not in _HOP_BY_HOP_HEADERS and not lower_name.startswith(dropped_prefixes):
            forwarded.add(name, value)
    return forwarded


class Relay:
    """Forwards HTTP requests and WebSockets, using the proxy and certificates of the agent's environment."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS),
            # The agent's client has its own timeout, and hangs up when that is over.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=CloseOnErrorResponse,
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
        """Forward a request. Raises `aiohttp.ClientError`.

        The response is uncompressed, whatever encodings the agent's client had offered.
        """
        headers["Accept-Encoding"] = "identity"
        return await self._session.request(
            method,
            URL(url, encoded=True),
            headers=headers,
            data=body or None,
            allow_redirects=False,
            proxy=find_proxy(url, environment),
            ssl=_choose_tls(url, environment),
        )

    async def tunnel(
        self,
        request: web.BaseRequest,
        url: str,
        headers: CIMultiDict[str],
        environment: Mapping[str, str],
        on_send: Callable[[bytes], object],
        on_receive: Callable[[bytes], object],
    ) -> web.WebSocketResponse:
        """Join the agent's WebSocket to one at `url` until either closes. Raises `aiohttp.ClientError`.

        The callbacks are given each message of the agent and of the server before it is passed on.
        """
        offered = [name.strip() for name in headers.get("Sec-WebSocket-Protocol", "").split(",") if name]
        async with self._session.ws_connect(
            URL(url, encoded=True),
            headers=filter_forwarded_headers(headers, "sec-websocket-"),
            protocols=offered,
            proxy=find_proxy(url, environment),
            ssl=_choose_tls(url, environment),
            max_msg_size=0,
        ) as upstream:
            agreed = [upstream.protocol] if upstream.protocol else []
            downstream = web.WebSocketResponse(protocols=agreed, max_msg_size=0)
            await downstream.prepare(request)
            await asyncio.gather(
                _copy_messages(downstream, upstream, on_send),
                _copy_messages(upstream, downstream, on_receive),
            )
            return downstream

    async def close(self) -> None:
        await self._session.close()


def _choose_tls(url: str, environment: Mapping[str, str]) -> ssl.SSLContext | bool:
    """Return aiohttp's `ssl` argument. Plain HTTP gets the default, which saves loading certificates."""
    if not uses_tls(url, environment):
        return True
    return get_tls_context(environment)


async def _copy_messages(
    source: _WebSocket, target: _WebSocket, on_message: Callable[[bytes], object]
) -> None:
    with suppress(ConnectionError):
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                on_message(message.data.encode())
                await target.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                on_message(message.data)
                await target.send_bytes(message.data)
    code = source.close_code
    if not code or code in _RESERVED_CLOSE_CODES:
        code = _NORMAL_CLOSE_CODE
    await target.close(code=code)

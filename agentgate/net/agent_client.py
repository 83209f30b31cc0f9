"""Many concurrent POSTs to one address.

This is aiohttp and not httpx because httpx spends four times the CPU on each request, which at
high concurrency would show up in the latencies that we report.
"""

import ssl
from collections.abc import Mapping

import aiohttp
from aiohttp.connector import Connection

from agentgate.net.http import HttpResponse, find_proxy, uses_tls
from agentgate.version import __version__

_CONNECT_SECONDS = 3
# Below every common server's own limit, so that we never write to a connection as it is being closed.
IDLE_SECONDS = 1


class ConnectFailed(Exception):
    """No connection could be made."""


class ConnectionBroken(Exception):
    """The connection was made, but no whole HTTP reply came back."""


class ResponseTooLarge(Exception):
    pass


class Reply(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        """Never reuse a connection after a 5xx.

        Servers such as uvicorn close it without saying so, and the next case would take the blame.
        """
        protocol = connection.protocol
        await super().start(connection)
        if protocol is not None and self.status >= 500:
            protocol.force_close()
            if self.connection is None:  # The body came with the headers, so it is already in the pool.
                protocol.close()
        return self


class AgentHttpClient:
    def __init__(
        self, url: str, headers: Mapping[str, str], environment: Mapping[str, str], timeout: float
    ) -> None:
        self._url = url
        # Sooner than the caller's own timeout, which would blame the agent for the network.
        self._connect_seconds = min(_CONNECT_SECONDS, timeout * 0.9)
        usual = {"content-type": "application/json", "user-agent": f"agentgate/{__version__}"}
        tls = ssl.create_default_context() if uses_tls(url, environment) else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=tls),
            headers=usual | {name.lower(): value for name, value in headers.items()},
            timeout=aiohttp.ClientTimeout(total=None, connect=self._connect_seconds),
            response_class=Reply,
            # A session cookie would let one case's conversation leak into the next.
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=find_proxy(url, environment),
        )

    async def post(
        self, body: bytes, most_bytes: int, headers: Mapping[str, str] | None = None
    ) -> HttpResponse:
        """Redirects are not followed: they would carry the user's headers to another address."""
        data = aiohttp.BytesPayload(body)
        try:
            async with self._session.post(
                self._url, data=data, headers=headers, allow_redirects=False
            ) as response:
                received = bytearray()
                while not response.content.at_eof():
                    received += await response.content.readany()
                    if len(received) > most_bytes:
                        raise ResponseTooLarge
                return HttpResponse(response.status, response.headers, bytes(received))
        except aiohttp.ConnectionTimeoutError:
            raise ConnectFailed(f"no connection within {self._connect_seconds:g} s") from None
        except aiohttp.ClientConnectorError as error:
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "connection refused" if refused else str(error.os_error)
            at_proxy = isinstance(error, aiohttp.ClientProxyConnectionError)
            raise ConnectFailed(
                f"the proxy {error.host}:{error.port}: {cause}" if at_proxy else cause
            ) from None
        except aiohttp.ClientHttpProxyError as error:
            raise ConnectFailed(f"the proxy answered {error.status}") from None
        except ValueError as error:
            raise ConnectFailed(f"the address, its proxy or a header cannot be used: {error}") from None
        except aiohttp.ClientError as error:
            _raise_our_own(error)
            raise ConnectionBroken(getattr(error, "message", None) or str(error)) from None

    async def close(self) -> None:
        await self._session.close()


def _raise_our_own(error: BaseException | None) -> None:
    """aiohttp reports our lack of memory as a broken reply, which would be held against the agent."""
    while error:
        if isinstance(error, MemoryError):
            raise error
        error = error.__cause__

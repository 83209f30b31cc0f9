"""The client that calls an `http` agent: many concurrent POST requests to one address.

It uses aiohttp because httpx spends four times the CPU on each request, which at high concurrency would
show up in the latencies that we report.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from agentgate.memory import raise_if_out_of_memory
from agentgate.net.certificates import get_tls_context
from agentgate.net.http import USER_AGENT, HttpResponse, find_proxy, is_loopback, uses_tls

_CONNECT_SECONDS = 3
# This is below every common server's own limit, so that we never write to a connection as it is closed.
KEEPALIVE_SECONDS = 1


class ConnectFailed(Exception):
    """No connection could be made."""


class ConnectionBroken(Exception):
    """The connection was made, but no complete HTTP response came back."""


class ResponseTooLarge(Exception):
    """The response's body is larger than the caller allows."""


class CloseOnErrorResponse(aiohttp.ClientResponse):
    """A response whose connection is never reused after a 5xx status.

    Servers such as uvicorn close the connection without saying so, and the next case would take the blame.
    """

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        if protocol is not None and self.status >= 500:
            protocol.force_close()
            if self.connection is None:
                # The body came with the headers, so the connection is already back in the pool.
                protocol.close()
        return self


@dataclass(slots=True)
class PartialResponse:
    """A response as far as it has come. Its status is 0 until its headers are there."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    chunks: list[bytes] = field(default_factory=list)

    def to_response(self) -> HttpResponse:
        return HttpResponse(self.status, self.headers, b"".join(self.chunks))


class Cookies:
    """The cookies of one trial. It is false until the server sets one."""

    _jar: aiohttp.CookieJar | None = None

    def __bool__(self) -> bool:
        return self._jar is not None

    @property
    def values(self) -> list[str]:
        return [cookie.value for cookie in self._jar or ()]

    def update(self, response: aiohttp.ClientResponse) -> None:
        if "set-cookie" not in response.headers:
            return
        if self._jar is None:
            # As in a browser, loopback counts as secure. `unsafe` only allows a host that is an IP address.
            secure = [response.url.origin()] if is_loopback(response.url.host or "") else []
            self._jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False, treat_as_secure_origin=secure)
        self._jar.update_cookies(response.cookies, response.url)

    def add_to_headers(self, headers: Mapping[str, str], url: str) -> Mapping[str, str]:
        """Return the headers with the cookies for `url`, which replace configured ones of the same name."""
        if self._jar is None:
            return headers
        cookies = self._jar.filter_cookies(URL(url))
        configured = (pair.strip() for pair in headers.get("cookie", "").split(";"))
        pairs = [pair for pair in configured if pair and pair.partition("=")[0] not in cookies]
        pairs += (f"{name}={cookie.coded_value}" for name, cookie in cookies.items())
        return {**headers, "cookie": "; ".join(pairs)} if pairs else headers


class AgentHttpClient:
    """Posts JSON to one URL over connections that are kept open. Create it inside the event loop."""

    def __init__(
        self, url: str, headers: Mapping[str, str], environment: Mapping[str, str], timeout: float
    ) -> None:
        self._url = url
        # Connecting must fail before the caller's own timeout, which would blame the agent for the network.
        self._connect_seconds = min(_CONNECT_SECONDS, timeout * 0.9)
        default_headers = {"content-type": "application/json", "user-agent": USER_AGENT}
        tls = get_tls_context(environment) if uses_tls(url, environment) else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS, ssl=tls),
            headers=default_headers | {name.lower(): value for name, value in headers.items()},
            timeout=aiohttp.ClientTimeout(total=None, connect=self._connect_seconds),
            response_class=CloseOnErrorResponse,
            # Each trial brings its own `Cookies`. Shared ones would let one conversation leak into the next.
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=find_proxy(url, environment),
        )

    async def post(
        self,
        body: bytes | None,
        max_bytes: int,
        headers: Mapping[str, str] | None = None,
        url: str | None = None,
        *,
        method: str = "POST",
        cookies: Cookies | None = None,
        received: PartialResponse | None = None,
    ) -> HttpResponse:
        """Send one request. Raises `ConnectFailed`, `ConnectionBroken` or `ResponseTooLarge`.

        `url` is another path or query on the same host. `received` is filled as the response comes, so the
        caller has it after a failure too.
        Redirects are not followed, because they would carry the user's headers to another address.
        """
        payload = None if body is None else aiohttp.BytesPayload(body)
        url = url or self._url
        received = received or PartialResponse()
        if cookies:
            headers = cookies.add_to_headers(headers or {}, url)
        try:
            async with self._session.request(
                method, url, data=payload, headers=headers, allow_redirects=False
            ) as response:
                received.status, received.headers = response.status, response.headers
                if cookies is not None:
                    cookies.update(response)
                size = 0
                while not response.content.at_eof():
                    received.chunks.append(await response.content.readany())
                    size += len(received.chunks[-1])
                    if size > max_bytes:
                        raise ResponseTooLarge
                return received.to_response()
        except aiohttp.ConnectionTimeoutError:
            raise ConnectFailed(f"no connection within {self._connect_seconds:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise ConnectFailed(_describe_connect_error(error)) from None
        except aiohttp.ClientHttpProxyError as error:
            raise ConnectFailed(f"the proxy answered {error.status}") from None
        except ValueError as error:
            raise ConnectFailed(f"the address, its proxy or a header cannot be used: {error}") from None
        except aiohttp.ClientError as error:
            # aiohttp reports our own lack of memory as a broken response, which would blame the agent.
            raise_if_out_of_memory(error)
            raise ConnectionBroken(getattr(error, "message", None) or str(error)) from None

    async def close(self) -> None:
        await self._session.close()


def _describe_connect_error(error: aiohttp.ClientConnectorError) -> str:
    cause = str(error.os_error)
    if isinstance(error.os_error, ConnectionRefusedError):
        cause = "connection refused"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"the proxy {error.host}:{error.port}: {cause}"
    return cause

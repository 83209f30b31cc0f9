"""Builds the httpx clients: a synchronous one for GitHub's artifacts, and transports for model providers."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import httpx

from agentgate.net.certificates import get_tls_context
from agentgate.net.http import USER_AGENT, find_proxy

_TIMEOUT_SECONDS = 60.0
_CONNECT_SECONDS = 10.0


def build_sync_client(environment: Mapping[str, str]) -> httpx.Client:
    """Return a client that follows no redirects, so that the caller decides where credentials go."""
    # With a custom transport, httpx would stop reading the proxy variables of company runners.
    return httpx.Client(
        timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=_CONNECT_SECONDS),
        headers={"User-Agent": USER_AGENT},
        verify=get_tls_context(environment),
    )


class TransportPool:
    """Gives each request in flight a transport of its own, which keeps its connection for the next request.

    A shared transport scans all its connections for every request, so its cost grows with concurrency. An
    httpx client on top would add cookies and redirects, which cost CPU and are not wanted.
    """

    def __init__(self, url: str, environment: Mapping[str, str]) -> None:
        self._is_plain_http = urlsplit(url).scheme == "http"
        self._environment = environment
        self._proxy = find_proxy(url, environment)
        self._all: list[httpx.AsyncHTTPTransport] = []
        self._idle: list[httpx.AsyncHTTPTransport] = []

    @contextmanager
    def acquire(self) -> Iterator[httpx.AsyncHTTPTransport]:
        """Take an idle transport, or a new one, for the length of one request."""
        transport = self._idle.pop() if self._idle else self._build_transport()
        try:
            yield transport
        finally:
            self._idle.append(transport)

    async def close(self) -> None:
        transports = self._all
        self._all = []
        self._idle = []
        for transport in transports:
            await transport.aclose()

    def _build_transport(self) -> httpx.AsyncHTTPTransport:
        context = _build_empty_context() if self._is_plain_http else get_tls_context(self._environment)
        transport = httpx.AsyncHTTPTransport(verify=context, proxy=self._proxy, trust_env=False)
        self._all.append(transport)
        return transport


@cache
def _build_empty_context() -> ssl.SSLContext:
    """Return a context that trusts nobody. For plain HTTP, httpx would load the certificates in vain."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

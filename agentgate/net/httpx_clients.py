"""The one place that builds httpx clients."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import httpx

from agentgate.net.http import find_proxy
from agentgate.version import __version__

USER_AGENT = f"agentgate/{__version__}"


def sync_client(*, timeout: float = 60.0) -> httpx.Client:
    """A client that follows no redirects, so the caller decides where credentials go."""
    # No custom transport: with one, httpx stops reading the proxy variables of company runners.
    return httpx.Client(
        timeout=httpx.Timeout(timeout, connect=min(timeout, 10.0)), headers={"User-Agent": USER_AGENT}
    )


@cache
def _trust(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Built once: loading the certificates costs 300 times as much as the rest of a client."""
    if file or folder:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    return httpx.create_ssl_context(trust_env=False)


@cache
def _trust_nobody() -> ssl.SSLContext:
    """For plain HTTP, where httpx would load the certificates and never use them."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class TransportPool:
    """Lends each request in flight a transport of its own, which keeps its connection for the next.

    A shared one scans its whole pool for every request, so its cost grows with concurrency. A client on
    top would add cookies and redirects, which cost CPU and are not wanted.
    """

    def __init__(self, url: str, environment: Mapping[str, str]) -> None:
        self._is_plain = urlsplit(url).scheme == "http"
        self._certificates = environment.get("SSL_CERT_FILE"), environment.get("SSL_CERT_DIR")
        self._proxy = find_proxy(url, environment)
        self._all: list[httpx.AsyncHTTPTransport] = []
        self._idle: list[httpx.AsyncHTTPTransport] = []

    @contextmanager
    def lend(self) -> Iterator[httpx.AsyncHTTPTransport]:
        transport = self._idle.pop() if self._idle else self._build()
        try:
            yield transport
        finally:
            self._idle.append(transport)

    def _build(self) -> httpx.AsyncHTTPTransport:
        trust = _trust_nobody() if self._is_plain else _trust(*self._certificates)
        transport = httpx.AsyncHTTPTransport(verify=trust, proxy=self._proxy, trust_env=False)
        self._all.append(transport)
        return transport

    async def close(self) -> None:
        transports, self._all, self._idle = self._all, [], []
        for transport in transports:
            await transport.aclose()

"""The one place that builds httpx clients."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import httpx

from agentgate import __version__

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


class Lender:
    """Lends each request in flight a client of its own, which keeps its connection for the next.

    One shared client scans its whole pool for every request, so its cost grows with concurrency.
    """

    def __init__(self, environment: Mapping[str, str], proxy: str | None) -> None:
        self._certificates = environment.get("SSL_CERT_FILE"), environment.get("SSL_CERT_DIR")
        self._proxy = proxy
        self._all: list[httpx.AsyncClient] = []
        self._idle: list[httpx.AsyncClient] = []

    @contextmanager
    def lend(self) -> Iterator[httpx.AsyncClient]:
        client = self._idle.pop() if self._idle else self._build()
        try:
            yield client
        finally:
            self._idle.append(client)

    def _build(self) -> httpx.AsyncClient:
        client = httpx.AsyncClient(
            verify=_trust(*self._certificates),
            proxy=self._proxy,
            trust_env=False,
            follow_redirects=False,
            # A compressed reply could unpack to far more than the caller's cap before it is measured.
            headers={"User-Agent": USER_AGENT, "Accept-Encoding": "identity"},
        )
        self._all.append(client)
        return client

    async def close(self) -> None:
        clients, self._all, self._idle = self._all, [], []
        for client in clients:
            await client.aclose()

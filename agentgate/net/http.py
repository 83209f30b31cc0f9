"""What every client needs, apart from them so that using one does not load the other's library."""

import ipaddress
import os
from collections.abc import Mapping
from importlib import import_module
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from agentgate.frozen import frozen

_ROOTS = "SSL_CERT_FILE"


@frozen
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def load_aiohttp() -> None:
    """Import it without the two default TLS contexts reading every root certificate.

    That is an eighth of a short run, and of no use: our clients bring a context wherever `uses_tls`.
    """
    os.putenv(_ROOTS, os.devnull)
    try:
        import_module("aiohttp")
    finally:
        if _ROOTS in os.environ:
            os.putenv(_ROOTS, os.environ[_ROOTS])
        else:
            os.unsetenv(_ROOTS)


def uses_tls(url: str, environment: Mapping[str, str]) -> bool:
    return any(it.lower().startswith(("https:", "wss:")) for it in (url, find_proxy(url, environment) or ""))


def find_proxy(url: str, environment: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.upper(), "")

    host = parts.netloc.rpartition("@")[2]
    if is_loopback(parts.hostname or "") or proxy_bypass_environment(host, {"no": variable("no_proxy")}):
        return None
    proxy = variable(f"{parts.scheme}_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None

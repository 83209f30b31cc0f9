"""What all HTTP clients share: the response type, the user agent, and the choice of proxy.

This module imports no HTTP library, so that using one client does not load the library of another.
"""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from agentgate.record import record
from agentgate.version import __version__

USER_AGENT = f"agentgate/{__version__}"


@record
class HttpResponse:
    """A response whose body has been read to its end."""

    status: int
    headers: Mapping[str, str]
    body: bytes


def is_loopback(host: str) -> bool:
    """Whether a host name or address stands for this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def uses_tls(url: str, environment: Mapping[str, str]) -> bool:
    """Whether a request to `url` needs TLS, either to the server or to the proxy on the way."""
    proxy = find_proxy(url, environment) or ""
    return any(address.lower().startswith(("https:", "wss:")) for address in (url, proxy))


def find_proxy(url: str, environment: Mapping[str, str]) -> str | None:
    """Return the URL of the proxy that the environment names for `url`. Loopback is never proxied."""

    def read_variable(name: str) -> str:
        return environment.get(name) or environment.get(name.upper(), "")

    parts = urlsplit(url)
    if is_loopback(parts.hostname or ""):
        return None
    host = parts.netloc.rpartition("@")[2]
    if proxy_bypass_environment(host, {"no": read_variable("no_proxy")}):
        return None
    proxy = read_variable(f"{parts.scheme}_proxy")
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"

"""What every client needs, apart from them so that using one does not load the other's library."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from agentgate.frozen import frozen


@frozen
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.upper(), "")

    host = parts.netloc.rpartition("@")[2]
    if is_loopback(parts.hostname or "") or proxy_bypass_environment(host, {"no": variable("no_proxy")}):
        return None
    proxy = variable(f"{parts.scheme}_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None

"""The one place that builds httpx clients."""

import httpx

from agentgate import __version__

USER_AGENT = f"agentgate/{__version__}"


def sync_client(*, timeout: float = 60.0) -> httpx.Client:
    """A client that follows no redirects, so the caller decides where credentials go."""
    # No custom transport: with one, httpx stops reading the proxy variables of company runners.
    return httpx.Client(
        timeout=httpx.Timeout(timeout, connect=min(timeout, 10.0)), headers={"User-Agent": USER_AGENT}
    )

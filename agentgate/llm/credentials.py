"""Short-lived cloud credentials, which are fetched in a thread and renewed before they expire."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping

from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind

SIGN_IN_SECONDS = 60.0
"""The longest that a call waits for credentials. A library may try several sources in turn."""
# Each cloud's library hands out its cached token until about this long before it expires.
_RENEWAL_MARGIN_SECONDS = 180


class SignInError(Exception):
    """A cloud's library gave no credentials. The message is the library's, and is not yet redacted."""

    def __init__(self, cause: Exception, *, is_temporary: bool) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.is_temporary = is_temporary


class CloudCredentials(ABC):
    """One cloud's credentials for one run. Creating them imports no library and sends nothing."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()
        """Every token and key that has been fetched, so that each can be redacted."""
        self._expires_at = 0.0
        self._fetching: asyncio.Future[float] | None = None

    @abstractmethod
    def fetch(self) -> float:
        """Get credentials from the cloud's library, and return the Unix time at which they expire.

        This runs in a thread, one call at a time. Raises `SignInError`.
        """

    @abstractmethod
    def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        """Return the headers that show a request to be ours. This never blocks, and follows `renew`."""

    async def renew(self) -> None:
        """Fetch credentials unless the last ones are still good. Concurrent calls share one fetch."""
        if time.time() < self._expires_at - _RENEWAL_MARGIN_SECONDS:
            return
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.ensure_future(asyncio.to_thread(self.fetch))
            # A failure that comes after every caller has left would otherwise be logged by asyncio.
            self._fetching.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            self._expires_at = await asyncio.wait_for(asyncio.shield(self._fetching), SIGN_IN_SECONDS)
        except TimeoutError:
            message = f"the cloud gave no credentials within {SIGN_IN_SECONDS:g} s"
            raise ProviderError(ErrorKind.TIMED_OUT, message) from None

"""Whose fault a failed call is. Agents turn their provider's troubles into crashes of their own."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from agentgate.agents.base import Trouble

EXIT_TRY_AGAIN = 75
"""EX_TEMPFAIL of sysexits.h, with which a command says that its provider is down."""

_PROVIDER_SDK = re.compile(
    r"(?:openai|anthropic|groq|ollama|litellm|pydantic_ai|google\.(?:genai|api_core))\."
)
_BY_CLASS = {
    "RateLimitError": Trouble.RATE_LIMITED,
    "APIConnectionError": Trouble.UNAVAILABLE,
    "APITimeoutError": Trouble.UNAVAILABLE,
    "InternalServerError": Trouble.UNAVAILABLE,
    "OverloadedError": Trouble.UNAVAILABLE,
    "ServiceUnavailableError": Trouble.UNAVAILABLE,
    "ServerError": Trouble.UNAVAILABLE,
    "AuthenticationError": Trouble.REFUSED,
    "PermissionDeniedError": Trouble.REFUSED,
}
_LAST_LINE = re.compile(r"([\w.]+): (?:Error code: )?(\d{3}\b)?")


@dataclass(frozen=True, slots=True)
class Raised:
    """An exception in the agent's process."""

    name: str
    status: int | None = None
    retry_after: str | None = None


def trouble_of_status(status: int) -> Trouble | None:
    """What an HTTP agent's status means. None is the agent's own crash, or its refusal of this input."""
    if status == 429:
        return Trouble.RATE_LIMITED
    if status in (503, 529):
        return Trouble.UNAVAILABLE
    return Trouble.REFUSED if 300 <= status < 400 or status in (401, 403, 404, 405, 407) else None


def trouble_of_exceptions(chain: Iterable[Raised]) -> tuple[Trouble, Raised] | None:
    """The provider's trouble behind an exception or its causes.

    A 500 or a 401 from anything but a provider's SDK is left a crash: it may well be a tool that
    the pull request broke, and an outage would be retried until it passed.
    """
    for raised in chain:
        status = raised.status or 0
        trouble = trouble_of_status(status) if status in (429, 503, 529) else None
        if trouble is None and _PROVIDER_SDK.match(raised.name):
            by_status = (
                Trouble.UNAVAILABLE if status >= 500 else Trouble.REFUSED if status in (401, 403) else None
            )
            trouble = _BY_CLASS.get(raised.name.rpartition(".")[2], by_status)
        if trouble:
            return trouble, raised
    return None


def raised_in(stderr: str) -> list[Raised]:
    """The provider's exception that ends a Python traceback, if one does."""
    found = _LAST_LINE.match(stderr.rstrip().rpartition("\n")[2])
    if not found or not _PROVIDER_SDK.match(found[1]):
        return []
    return [Raised(found[1], int(found[2]) if found[2] else None)]

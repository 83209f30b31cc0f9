"""Whose fault a failed call is. Agents turn their provider's troubles into crashes of their own."""

import re
from collections.abc import Iterable

from agentgate.net.errors import ErrorKind
from agentgate.record import record

EXIT_TRY_AGAIN = 75
"""EX_TEMPFAIL of sysexits.h, with which a command says that its provider is down."""
TRY_AGAIN = "{} exited with code 75, which means that its provider is down"

_PROVIDER_SDK = re.compile(
    r"(?:openai|anthropic|groq|ollama|litellm|pydantic_ai|google\.(?:genai|api_core))\."
)
_BY_CLASS = {
    "RateLimitError": ErrorKind.RATE_LIMITED,
    "APIConnectionError": ErrorKind.UNAVAILABLE,
    "APITimeoutError": ErrorKind.UNAVAILABLE,
    "InternalServerError": ErrorKind.UNAVAILABLE,
    "OverloadedError": ErrorKind.UNAVAILABLE,
    "ServiceUnavailableError": ErrorKind.UNAVAILABLE,
    "ServerError": ErrorKind.UNAVAILABLE,
    "AuthenticationError": ErrorKind.REFUSED,
    "PermissionDeniedError": ErrorKind.REFUSED,
}
# These come with a 429, but no wait brings the money back.
_OUT_OF_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_(?:exceeded|reached)"
)
_TRACEBACK = "Traceback (most recent call last):\n"
_STATED_CAUSE = "The above exception was the direct cause of the following exception:"
_WHILE_HANDLING = "During handling of the above exception, another exception occurred:"
_EXCEPTION_LINE = re.compile(r"^(\w[\w.]*)(?:: (?:Error code: )?(\d{3}\b)?(.*))?", re.MULTILINE)


@record
class Raised:
    """An exception in the agent's process."""

    name: str
    status: int | None = None
    retry_after: str | None = None
    message: str = ""


def trouble_of_status(status: int) -> ErrorKind | None:
    """What an HTTP agent's status means. None is the agent's own crash, or its refusal of this input."""
    if status == 429:
        return ErrorKind.RATE_LIMITED
    if status in (503, 529):
        return ErrorKind.UNAVAILABLE
    return ErrorKind.REFUSED if 300 <= status < 400 or status in (401, 403, 404, 405, 407) else None


def trouble_of_exceptions(chain: Iterable[Raised]) -> tuple[ErrorKind, Raised] | None:
    """The provider's trouble behind an exception or its causes.

    A 500 or a 401 from anything but a provider's SDK is left a crash: it may well be a tool that
    the pull request broke, and an outage would be retried until it passed.
    """
    for raised in chain:
        if trouble := _trouble_of(raised):
            return trouble, raised
    return None


def raised_in(stderr: str) -> list[Raised]:
    """The exception that ends the last Python traceback, and then its stated causes."""
    chain: list[Raised] = []
    while True:
        stderr, traceback, rest = stderr.rpartition(_TRACEBACK)
        found = _EXCEPTION_LINE.search(rest)
        if not traceback or not found:
            return chain
        if _PROVIDER_SDK.match(found[1]):
            chain.append(Raised(found[1], int(found[2]) if found[2] else None, message=found[3] or ""))
        if not stderr.rstrip().endswith(_STATED_CAUSE):
            return chain


def crashed_while_handling_error(stderr: str) -> bool:
    """Whether the last Python traceback is of a bug in the code that dealt with another error."""
    before, _, last = stderr.rpartition(_TRACEBACK)
    return before.rstrip().endswith(_WHILE_HANDLING) and "\nSystemExit" not in last


def _trouble_of(raised: Raised) -> ErrorKind | None:
    status = raised.status or 0
    if status == 429 and _OUT_OF_CREDIT.search(raised.message):
        return ErrorKind.REFUSED
    if status in (429, 503, 529):
        return trouble_of_status(status)
    if not _PROVIDER_SDK.match(raised.name):
        return None
    if status >= 500 or status == 408:
        return ErrorKind.UNAVAILABLE
    return ErrorKind.REFUSED if status in (401, 402, 403) else _BY_CLASS.get(raised.name.rpartition(".")[2])

"""The kinds of failure that a call to a model provider, an agent or GitHub can end in.

Every HTTP status and out-of-credit code is interpreted here. `classify_status` gives a status its usual
meaning, and the other `classify_` functions say where, and why, one kind of caller reads it differently.
"""

import re
from enum import StrEnum


class ErrorKind(StrEnum):
    """Why a call got no usable answer. The kind decides whether the call is retried, and for how long."""

    RATE_LIMITED = "rate_limited"
    UNAVAILABLE = "unavailable"
    """The server is overloaded, failed, or dropped the connection."""
    UNREACHABLE = "unreachable"
    """No connection could be made."""
    TIMED_OUT = "timed_out"
    QUOTA = "quota"
    """The account is out of quota or credit."""
    AUTH = "auth"
    NO_SUCH_MODEL = "no_such_model"
    """The model, or the address itself, is wrong."""
    BAD_REQUEST = "bad_request"
    UNREADABLE = "unreadable"
    """The reply is too large, or does not have the shape that the API promises."""
    REFUSED = "refused"
    """Waiting cannot help, whatever the cause: a bad key, a wrong address, an agent that does not start."""


ACCOUNT_ERRORS = frozenset({ErrorKind.QUOTA, ErrorKind.AUTH})
"""Every other call with the same key would fail too."""
LASTING_ERRORS = ACCOUNT_ERRORS | {ErrorKind.NO_SUCH_MODEL, ErrorKind.UNREACHABLE}
"""Every other call to the same model would fail too."""
REQUEST_ERRORS = frozenset({ErrorKind.BAD_REQUEST, ErrorKind.NO_SUCH_MODEL})
"""The provider works, and the mistake is that of whoever wrote the request."""

_KIND_BY_STATUS = {
    401: ErrorKind.AUTH,
    402: ErrorKind.QUOTA,
    403: ErrorKind.AUTH,
    404: ErrorKind.NO_SUCH_MODEL,
    405: ErrorKind.NO_SUCH_MODEL,
    407: ErrorKind.UNREACHABLE,
    408: ErrorKind.UNAVAILABLE,
    409: ErrorKind.UNAVAILABLE,
    429: ErrorKind.RATE_LIMITED,
    498: ErrorKind.UNAVAILABLE,
}
# These say "try again later" whoever sends them, and are unlikely to come from a bug.
_OVERLOAD_STATUSES = (429, 503, 529)
# These say that the address or the credentials are wrong, whatever the input was.
_MISCONFIGURATION_STATUSES = (401, 403, 404, 405, 407)
_OUT_OF_CREDIT_CODE = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_(?:exceeded|reached)"
)


def has_out_of_credit_code(error_text: str) -> bool:
    """Whether a provider's error names a spent account. It comes as a 429, but waiting does not help."""
    return _OUT_OF_CREDIT_CODE.search(error_text) is not None


def classify_status(status: int) -> ErrorKind:
    """Return the usual meaning of an error status, which is how a model provider's is read."""
    if status in _KIND_BY_STATUS:
        return _KIND_BY_STATUS[status]
    if status >= 500:
        return ErrorKind.UNAVAILABLE
    return ErrorKind.BAD_REQUEST


def classify_agent_status(status: int) -> ErrorKind | None:
    """Return the outage that an HTTP agent's status stands for, or None if the agent crashed.

    The agent is the code under test, so its own 500, or its refusal of one input, counts against it. As an
    outage it would be retried until it passed.
    """
    if status in _OVERLOAD_STATUSES:
        return classify_status(status)
    if 300 <= status < 400 or status in _MISCONFIGURATION_STATUSES:
        return ErrorKind.REFUSED
    return None


def classify_exception_status(status: int, message: str, *, from_provider_sdk: bool) -> ErrorKind | None:
    """Return the outage behind an exception in an agent's process, or None if its status shows none.

    A 500 or a 401 counts only when a provider's SDK raised it. From any other library it may well come from
    a tool that the pull request broke.
    """
    if status == 429 and has_out_of_credit_code(message):
        return ErrorKind.REFUSED
    if status in _OVERLOAD_STATUSES:
        return classify_status(status)
    if not from_provider_sdk:
        return None
    if _is_server_failure(status):
        return ErrorKind.UNAVAILABLE
    if classify_status(status) in ACCOUNT_ERRORS:
        return ErrorKind.REFUSED
    return None


def classify_github_status(status: int, *, mentions_rate_limit: bool) -> ErrorKind:
    """Return what GitHub's status means. It reports some rate limits as 403, and its 409 is final."""
    if status == 429 or (status == 403 and mentions_rate_limit):
        return ErrorKind.RATE_LIMITED
    if _is_server_failure(status):
        return ErrorKind.UNAVAILABLE
    return ErrorKind.REFUSED


def to_agent_outage_kind(provider_kind: ErrorKind) -> ErrorKind:
    """Return the agent's outage that follows from a failure of the agent's own provider.

    It is never UNREACHABLE, which would say that the agent itself is down.
    """
    if provider_kind is ErrorKind.RATE_LIMITED:
        return ErrorKind.RATE_LIMITED
    if provider_kind in ACCOUNT_ERRORS:
        return ErrorKind.REFUSED
    return ErrorKind.UNAVAILABLE


def _is_server_failure(status: int) -> bool:
    return status >= 500 or status == 408

"""The ways in which a request to GitHub can fail, and which of them are retried.

A failure is always raised. It is never read as "there is nothing there".
"""

import re
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from agentgate.errors import AgentgateError
from agentgate.logs import get_logger
from agentgate.net.errors import ErrorKind, classify_github_status
from agentgate.net.retry import RetryPolicy, parse_retry_after

if TYPE_CHECKING:
    from tenacity import RetryCallState

_T = TypeVar("_T")
Sleep = Callable[[float], None]

logger = get_logger(__name__)

_RETRY_POLICY = RetryPolicy(
    first_backoff=2.0, first_rate_limit_backoff=60.0, min_wait=1.0, max_attempts=5, max_total_wait=180.0
)
_MAX_DETAIL_LENGTH = 300


class GitHubError(AgentgateError):
    """GitHub could not be asked, or its answer cannot be used."""


class RequestRefused(GitHubError):
    """GitHub answered with a status that trying again will not change."""

    def __init__(self, message: str, *, status: int, hint: str = "") -> None:
        super().__init__(message, hint=hint)
        self.status = status


class PermissionDenied(RequestRefused):
    """The token lacks `permission`, which is written as in a workflow: `statuses: write`."""

    def __init__(self, message: str, *, permission: str) -> None:
        hint = f"Add `{permission}` to the workflow's `permissions`."
        if permission.endswith("write"):
            hint += " A pull request from a fork gets a read-only token regardless."
        super().__init__(message, status=403, hint=hint)
        self.permission = permission


class GitHubUnavailable(GitHubError):
    """A failure that may be temporary. `retry_after` is the wait in seconds that GitHub asked for, if any."""

    kind = ErrorKind.UNAVAILABLE

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message, hint="Run the job again later.")
        self.retry_after = retry_after


class GitHubRateLimited(GitHubUnavailable):
    """The token's rate limit is used up."""

    kind = ErrorKind.RATE_LIMITED


class BadArtifact(GitHubError):
    """An artifact is damaged, too large, or lacks the file that it should hold."""


class SearchExhausted(GitHubError):
    """The search for a baseline stopped at its limit, although one may still exist."""


class UploadUnsupported(GitHubError):
    """Artifacts cannot be uploaded from here at all."""


class ArtifactExists(GitHubError):
    """This workflow run already has an artifact of that name."""


class QuotaExceeded(GitHubError):
    """The account has no artifact storage left."""


def call_with_retries(attempt: Callable[[], _T], sleep: Sleep) -> _T:
    """Return the result of `attempt`, calling it again while it raises `GitHubUnavailable`, within limits."""
    # Every command imports this module, and few of them talk to GitHub.
    from tenacity import Retrying, retry_if_exception_type

    retrying = Retrying(
        retry=retry_if_exception_type(GitHubUnavailable),
        wait=_compute_wait,
        stop=_is_exhausted,
        before_sleep=_log_retry,
        sleep=sleep,
        reraise=True,
    )
    return retrying(attempt)


def _last_error(state: "RetryCallState") -> GitHubUnavailable:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, GitHubUnavailable)
    return error


def _compute_wait(state: "RetryCallState") -> float:
    error = _last_error(state)
    return _RETRY_POLICY.compute_wait(error.kind, state.attempt_number, error.retry_after)


def _is_exhausted(state: "RetryCallState") -> bool:
    total_wait = state.idle_for + state.upcoming_sleep
    return _RETRY_POLICY.is_exhausted(_last_error(state).kind, state.attempt_number, total_wait)


def _log_retry(state: "RetryCallState") -> None:
    logger.debug("%s Retrying in %.0f s.", _last_error(state).message, state.upcoming_sleep)


def build_status_error(
    action: str, status: int, headers: Mapping[str, str], detail: str, permission: str = ""
) -> GitHubError:
    """Return the error for a failed response.

    `action` completes "Could not ...". `headers` has lower-case names, `detail` has been through
    `redact_detail`, and `permission` is what the request needs, if that is known.
    """
    message = f"Could not {action}: GitHub answered {status}"
    message += f" ({detail})." if detail else "."
    retry_after = parse_retry_after(headers.get("retry-after"))
    has_no_requests_left = headers.get("x-ratelimit-remaining") == "0"
    mentions_rate_limit = retry_after is not None or has_no_requests_left or "rate limit" in detail.lower()
    kind = classify_github_status(status, mentions_rate_limit=mentions_rate_limit)
    if kind is ErrorKind.RATE_LIMITED:
        reset_at = headers.get("x-ratelimit-reset", "")
        if retry_after is None and has_no_requests_left and reset_at.isdecimal():
            retry_after = int(reset_at) - time.time() + 1
        return GitHubRateLimited(f"{message} The rate limit is spent.", retry_after=retry_after)
    if kind is ErrorKind.UNAVAILABLE:
        return GitHubUnavailable(message, retry_after=retry_after)
    if status == 403 and permission:
        return PermissionDenied(message, permission=permission)
    hint = ""
    if status == 401:
        hint = "The token is wrong or has expired."
    elif status == 404 and permission:
        # GitHub hides a private repository from a token that may not see it.
        hint = f"Check that the token can see this repository and has `{permission}`."
    return RequestRefused(message, status=status, hint=hint)


def build_no_answer_error(action: str, cause: Exception) -> GitHubUnavailable:
    """Return the error for a request that got no usable response.

    It names only the type of the cause, whose text can quote a signed URL or a header.
    """
    return GitHubUnavailable(f"Could not {action}: no usable answer from GitHub ({type(cause).__name__}).")


def redact_detail(detail: object, token: str) -> str:
    """Return a server's own words as one short line, without the token or a URL's signature."""
    text = str(detail or "")
    if token:
        text = text.replace(token, "***")
    text = re.sub(r"(?i)\bsig(=|%3D)[^&\s]+", "sig=***", text)
    return " ".join(text.split())[:_MAX_DETAIL_LENGTH]

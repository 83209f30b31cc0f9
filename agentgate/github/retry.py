"""The one retry policy for every request to GitHub, and what each failed reply means."""

import re
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from agentgate.github.errors import (
    GitHubError,
    GitHubRateLimited,
    GitHubUnavailable,
    PermissionDenied,
    RequestRefused,
)
from agentgate.net.retry import parse_retry_after

T = TypeVar("T")
Sleep = Callable[[float], None]

MAX_ATTEMPTS = 5
MAX_TOTAL_WAIT = 180.0
_RATE_LIMIT_WAIT = 60.0


def with_retries(attempt: Callable[[], T], sleep: Sleep) -> T:
    """Call `attempt` again while it raises `Unavailable`, within the bounds on attempts and waiting."""
    return Retrying(
        retry=retry_if_exception_type(GitHubUnavailable),
        wait=_wait,
        stop=_stop,
        sleep=sleep,
        reraise=True,
    )(attempt)


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    growth = 2.0 ** (state.attempt_number - 1)
    if isinstance(error, GitHubUnavailable) and error.wait is not None:
        return max(error.wait, 1.0)
    return growth * (_RATE_LIMIT_WAIT if isinstance(error, GitHubRateLimited) else 2.0)


def _stop(state: RetryCallState) -> bool:
    return state.attempt_number >= MAX_ATTEMPTS or state.idle_for + _wait(state) > MAX_TOTAL_WAIT


def failure(
    doing: str, status: int, headers: Mapping[str, str], detail: str, permission: str = ""
) -> GitHubError:
    """The error for a failed reply. `headers` has lower-case names; `detail` is already scrubbed."""
    message = f"Could not {doing}: GitHub answered {status}" + (f" ({detail})." if detail else ".")
    wait = parse_retry_after(headers.get("retry-after"))
    spent = headers.get("x-ratelimit-remaining") == "0"
    limited = wait is not None or spent or "rate limit" in detail.lower()
    if status == 429 or (status == 403 and limited):
        reset = headers.get("x-ratelimit-reset", "")
        if wait is None and spent and reset.isdecimal():
            wait = int(reset) - time.time() + 1
        return GitHubRateLimited(f"{message} The rate limit is spent.", wait=wait)
    if status >= 500 or status == 408:
        return GitHubUnavailable(message, wait=wait)
    if status == 403 and permission:
        return PermissionDenied(message, permission=permission)
    hints = {401: "The token is wrong or has expired."}
    if permission:
        # GitHub hides a private repository from a token that may not see it.
        hints[404] = f"Check that the token can see this repository and has `{permission}`."
    return RequestRefused(message, status=status, hint=hints.get(status, ""))


def unreachable(doing: str, error: Exception) -> GitHubUnavailable:
    """Names only the error's type, because its text can quote a signed URL or a header."""
    return GitHubUnavailable(f"Could not {doing}: no usable answer from GitHub ({type(error).__name__}).")


def scrub(detail: object, token: str) -> str:
    """A server's own words, made safe to put in a message."""
    text = str(detail or "")
    if token:
        text = text.replace(token, "***")
    return " ".join(re.sub(r"(?i)\bsig(=|%3D)[^&\s]+", "sig=***", text).split())[:300]

"""Turns a provider's error reply into a `ProviderError`, with a hint on what the user can do about it."""

from collections.abc import Mapping

from agentgate.canonical import Json
from agentgate.llm.providers.base import Provider
from agentgate.llm.providers.registry import split_model_name
from agentgate.llm.types import ProviderError
from agentgate.llm.wires.base import WireReader
from agentgate.net.errors import ErrorKind, classify_status
from agentgate.net.http import HttpResponse
from agentgate.net.retry import parse_retry_after
from agentgate.redact import Redactor

CHECK_ADDRESS_HINT = "Check the provider's base URL, and any proxy."

_MAX_EXCERPT_LENGTH = 400
_DESCRIPTIONS = {
    ErrorKind.RATE_LIMITED: "is rate limited",
    ErrorKind.UNAVAILABLE: "is unavailable",
    ErrorKind.UNREACHABLE: "cannot be reached",
    ErrorKind.QUOTA: "is out of quota or credit",
    ErrorKind.AUTH: "refused the key",
    ErrorKind.NO_SUCH_MODEL: "was not found",
    ErrorKind.BAD_REQUEST: "refused the request",
}


def find_error(status: int, body: Json, text: str) -> Mapping[str, Json] | None:
    """Return a reply's error object, which always has a `message`, or None if the call succeeded.

    `body` is `text` parsed as JSON, if it is JSON. Gateways send some errors with status 200.
    """
    if isinstance(body, list) and body:
        body = body[0]
    error = body.get("error") if isinstance(body, dict) else None
    if not error and 200 <= status < 300:
        return None
    if isinstance(error, dict):
        return {"message": text} | error
    # AWS puts its message at the top of the body.
    message = body.get("message") if isinstance(body, dict) else None
    return {"message": error or message or text}


def explain_error(
    provider: Provider,
    wire: WireReader,
    label: str,
    response: HttpResponse,
    error: Mapping[str, Json],
    key_variable: str,
    redactor: Redactor,
) -> ProviderError:
    """Classify and describe what `find_error` found. `key_variable` held the key that was sent, if any."""
    status = response.status
    if 300 <= status < 400:
        message = f"{label} answered with a redirect (HTTP {status}), which a key never follows"
        return ProviderError(ErrorKind.NO_SUCH_MODEL, message, CHECK_ADDRESS_HINT)
    if status < 300:
        # A gateway puts the real status in the body.
        status = error["code"] if isinstance(error.get("code"), int) else 500
    excerpt = format_excerpt(str(error["message"]), redactor)
    quotation = f"(HTTP {status}): {excerpt}"
    if status == 501:
        # llama.cpp answers so when asked for what it was not started with, and a retry will not help.
        message = f"{label} is not served for this use {quotation}"
        return ProviderError(ErrorKind.NO_SUCH_MODEL, message, provider_message=excerpt)
    kind = wire.classify_error(status, error) or classify_status(status)
    return ProviderError(
        kind,
        f"{label} {_DESCRIPTIONS[kind]} {quotation}",
        _choose_hint(kind, provider, label, key_variable),
        _find_retry_after(response.headers, wire, error),
        provider_message=excerpt,
    )


def format_excerpt(text: str, redactor: Redactor) -> str:
    """Return the start of a provider's text as one redacted line."""
    # It is redacted before it is cut, because half a key would no longer be recognised.
    line = " ".join(redactor(text).split())
    if len(line) <= _MAX_EXCERPT_LENGTH:
        return line
    return f"{line[:_MAX_EXCERPT_LENGTH]}…"


def _find_retry_after(
    headers: Mapping[str, str], wire: WireReader, error: Mapping[str, Json]
) -> float | None:
    milliseconds = parse_retry_after(headers.get("retry-after-ms"))
    if milliseconds is not None:
        return milliseconds / 1000
    seconds = parse_retry_after(headers.get("retry-after"))
    if seconds is not None:
        return seconds
    return wire.find_retry_after(error)


def _choose_hint(kind: ErrorKind, provider: Provider, label: str, key_variable: str) -> str:
    name = provider.name
    match kind:
        case ErrorKind.RATE_LIMITED:
            return f"Lower `concurrency`, or set `providers.{name}.max_concurrency`."
        case ErrorKind.QUOTA:
            return f"Check the account's billing and limits. No more calls go to {name} in this run."
        case ErrorKind.AUTH if key_variable:
            return f"Check {key_variable}."
        case ErrorKind.AUTH:
            return provider.sign_in_hint or f"No key was sent: set `providers.{name}.key_env`."
        case ErrorKind.NO_SUCH_MODEL:
            _, model = split_model_name(label)
            return provider.format_missing_model_hint(model)
        case ErrorKind.UNREACHABLE:
            return CHECK_ADDRESS_HINT
    return ""

"""What a provider's error means, and what the user can do about it."""

from collections.abc import Mapping

from agentgate.canonical import Json
from agentgate.llm.providers import Endpoint, split_model_name
from agentgate.llm.types import ProviderError
from agentgate.llm.wires.base import Wire
from agentgate.net.errors import ErrorKind
from agentgate.net.http import HttpResponse
from agentgate.net.retry import parse_retry_after
from agentgate.redact import Redactor

CHECK_ADDRESS = "Check the provider's base URL, and any proxy."

_EXCERPT = 400
_BY_STATUS = {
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
_WHAT_HAPPENED = {
    ErrorKind.RATE_LIMITED: "is rate limited",
    ErrorKind.UNAVAILABLE: "is unavailable",
    ErrorKind.UNREACHABLE: "cannot be reached",
    ErrorKind.QUOTA: "is out of quota or credit",
    ErrorKind.AUTH: "refused the key",
    ErrorKind.NO_SUCH_MODEL: "was not found",
    ErrorKind.BAD_REQUEST: "refused the request",
}


def error_in(status: int, body: Json, text: str) -> Mapping[str, Json] | None:
    """The error object of a reply, however it is wrapped. Gateways send some under status 200."""
    if isinstance(body, list) and body:
        body = body[0]
    error = body.get("error") if isinstance(body, dict) else None
    if not error and 200 <= status < 300:
        return None
    if isinstance(error, dict):
        return {"message": text} | error
    return {"message": error or text}


def explain(
    endpoint: Endpoint,
    wire: Wire,
    label: str,
    response: HttpResponse,
    error: Mapping[str, Json],
    redact: Redactor,
) -> ProviderError:
    status = response.status
    if 300 <= status < 400:
        message = f"{label} answered with a redirect (HTTP {status}), which a key never follows"
        return ProviderError(ErrorKind.NO_SUCH_MODEL, message, CHECK_ADDRESS)
    if status < 300:
        status = error["code"] if isinstance(error.get("code"), int) else 500
    usual = _BY_STATUS.get(status, ErrorKind.UNAVAILABLE if status >= 500 else ErrorKind.BAD_REQUEST)
    kind = wire.fault(status, error) or usual
    words = f"(HTTP {status}): {excerpt(str(error['message']), redact)}"
    if status == 501:
        # llama.cpp, asked for what it was not started with. No other call will fare better.
        return ProviderError(ErrorKind.NO_SUCH_MODEL, f"{label} is not served for this use {words}")
    message = f"{label} {_WHAT_HAPPENED[kind]} {words}"
    wait = _wait(response.headers)
    hint = _hint(kind, endpoint, label)
    return ProviderError(kind, message, hint, wire.wait(error) if wait is None else wait)


def excerpt(text: str, redact: Redactor) -> str:
    # Masked before it is cut: half a key would no longer be recognised.
    line = " ".join(redact(text).split())
    return line if len(line) <= _EXCERPT else f"{line[:_EXCERPT]}…"


def _wait(headers: Mapping[str, str]) -> float | None:
    milliseconds = parse_retry_after(headers.get("retry-after-ms"))
    return parse_retry_after(headers.get("retry-after")) if milliseconds is None else milliseconds / 1000


def _hint(kind: ErrorKind, endpoint: Endpoint, label: str) -> str:
    name, variable = endpoint.name, endpoint.key_variable
    if kind is ErrorKind.NO_SUCH_MODEL and name == "ollama":
        return f"Fetch it with `ollama pull {split_model_name(label)[1]}`."
    return {
        ErrorKind.RATE_LIMITED: f"Lower `concurrency`, or set `providers.{name}.max_concurrency`.",
        ErrorKind.QUOTA: f"Check the account's billing and limits. No more calls go to {name} in this run.",
        ErrorKind.AUTH: f"Check {variable}."
        if variable
        else f"No key was sent: set `providers.{name}.key_env`.",
        ErrorKind.NO_SUCH_MODEL: "Check the model's name, the key's access to it, and the base URL.",
        ErrorKind.UNREACHABLE: CHECK_ADDRESS,
    }.get(kind, "")

"""Recognises a model provider's outage behind an exception in the agent's process.

When its provider is down, an agent usually just raises the SDK's exception. That must be retried as an
outage, and not held against the agent as a crash.
"""

import re
from collections.abc import Iterable

from agentgate.agents.base import Outage
from agentgate.llm.providers.registry import PROVIDERS
from agentgate.net.errors import ErrorKind, classify_exception_status
from agentgate.record import record

EXIT_PROVIDER_DOWN = 75
"""EX_TEMPFAIL of sysexits.h. An agent exits with it to say that its provider is down."""

# Frameworks that raise errors of their own in place of a provider's.
_FRAMEWORK_PACKAGES = ("litellm", "pydantic_ai")
_KIND_BY_SDK_CLASS = {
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

_PROGRAMMING_ERRORS = (
    "AttributeError",
    "ImportError",
    "IndexError",
    "KeyError",
    "ModuleNotFoundError",
    "NameError",
    "RecursionError",
    "TypeError",
    "UnboundLocalError",
    "ValueError",
    "ZeroDivisionError",
)

# The lines with which Python prints a traceback and joins it to the one before.
_TRACEBACK = "Traceback (most recent call last):\n"
_DIRECT_CAUSE = "The above exception was the direct cause of the following exception:"
_WHILE_HANDLING = "During handling of the above exception, another exception occurred:"
_EXCEPTION_LINE = re.compile(
    r"^(?P<name>\w[\w.]*)(?:: (?:Error code: )?(?P<status>\d{3}\b)?(?P<message>.*))?", re.MULTILINE
)


@record
class RemoteException:
    """A description of an exception in the agent's process. The worker scripts send these fields."""

    name: str
    """The class, with its module, such as `openai.RateLimitError`."""
    status: int | None = None
    """The HTTP status that it carries."""
    retry_after: str | None = None
    message: str = ""


def make_provider_down_outage(subject: str, stderr: str = "") -> Outage:
    """Return the outage for a process that exited with `EXIT_PROVIDER_DOWN`. `subject` names the process."""
    message = f"{subject} exited with code {EXIT_PROVIDER_DOWN}, which means that its provider is down"
    return Outage(ErrorKind.UNAVAILABLE, message, stderr=stderr)


def find_provider_failure(chain: Iterable[RemoteException]) -> tuple[ErrorKind, RemoteException] | None:
    """Return the first of an exception and its causes that shows an outage, with the kind of outage.

    A 500 or a 401 from anything but a provider's SDK stays a crash. It may well come from a tool that the
    pull request broke, and an outage would be retried until it passed.
    """
    for exception in chain:
        if kind := _classify_exception(exception):
            return kind, exception
    return None


def parse_sdk_exceptions(stderr: str) -> list[RemoteException]:
    """Return the provider SDK exceptions in the last Python traceback and in its `raise ... from` causes."""
    chain: list[RemoteException] = []
    while True:
        stderr, header, traceback = stderr.rpartition(_TRACEBACK)
        line = _EXCEPTION_LINE.search(traceback)
        if not header or not line:
            return chain
        if _is_from_provider_sdk(line["name"]):
            status = int(line["status"]) if line["status"] else None
            chain.append(RemoteException(line["name"], status, message=line["message"] or ""))
        if not stderr.rstrip().endswith(_DIRECT_CAUSE):
            return chain


def crashed_while_handling_error(stderr: str) -> bool:
    """Whether the last Python traceback shows a bug in the code that was handling another error."""
    before, _, last_traceback = stderr.rpartition(_TRACEBACK)
    if not before.rstrip().endswith(_WHILE_HANDLING):
        return False
    # A handler that exits, or raises an error of its own on purpose, is only passing the failure on.
    exception = _EXCEPTION_LINE.search(last_traceback)
    return exception is not None and exception["name"] in _PROGRAMMING_ERRORS


def _classify_exception(exception: RemoteException) -> ErrorKind | None:
    from_sdk = _is_from_provider_sdk(exception.name)
    kind = classify_exception_status(exception.status or 0, exception.message, from_provider_sdk=from_sdk)
    if kind is None and from_sdk:
        return _KIND_BY_SDK_CLASS.get(exception.name.rpartition(".")[2])
    return kind


def _is_from_provider_sdk(class_name: str) -> bool:
    packages = [package for provider in PROVIDERS.values() for package in provider.sdk_packages]
    return any(class_name.startswith(f"{package}.") for package in (*packages, *_FRAMEWORK_PACKAGES))

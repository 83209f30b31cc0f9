"""Telling a provider's outage from the agent's crash by what passed over the wire."""

from collections.abc import Sequence

from agentgate.agents.base import AgentError, AgentResponse, Crash, Outage
from agentgate.agents.outages import crashed_while_handling_error
from agentgate.capture.observations import ParsedCall
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind

_TROUBLES = {
    ErrorKind.RATE_LIMITED: ErrorKind.RATE_LIMITED,
    ErrorKind.QUOTA: ErrorKind.REFUSED,
    ErrorKind.AUTH: ErrorKind.REFUSED,
}


def blamed(result: AgentResponse | AgentError, entries: Sequence[ParsedCall]) -> AgentResponse | AgentError:
    """An outage in place of a crash that followed one, or of an answer made without any model's help."""
    readings = [entry.reading for entry in entries if entry.call.kind == "model" and entry.call.place is None]
    error = readings[-1].outage if readings else None
    if error is None:
        return result
    if isinstance(result, Crash) and not crashed_while_handling_error(result.stderr):
        return outage_of(error, result.partial, result.stderr)
    # After a bad key the answer may well be the intended one, since no retry would get another.
    passing = _TROUBLES.get(error.kind) is not ErrorKind.REFUSED
    if isinstance(result, AgentResponse) and passing and all(it.outage and not it.opaque for it in readings):
        return outage_of(error, result, "")
    return result


def outage_of(error: ProviderError, seen: AgentResponse | None, stderr: str) -> Outage:
    trouble = _TROUBLES.get(error.kind, ErrorKind.UNAVAILABLE)
    message = f"the agent's provider failed: {error}"
    return Outage(trouble, message, retry_after=error.retry_after, stderr=stderr, seen=seen, hint=error.hint)

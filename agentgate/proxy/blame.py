"""Telling a provider's outage from the agent's crash by what passed over the wire."""

from collections.abc import Sequence

from agentgate.agents.base import Answer, Crash, NoAnswer, Outage
from agentgate.agents.blame import broke_in_a_handler
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.proxy.account import Entry

_TROUBLES = {
    ErrorKind.RATE_LIMITED: ErrorKind.RATE_LIMITED,
    ErrorKind.QUOTA: ErrorKind.REFUSED,
    ErrorKind.AUTH: ErrorKind.REFUSED,
}


def blamed(result: Answer | NoAnswer, entries: Sequence[Entry]) -> Answer | NoAnswer:
    """An outage in place of a crash that followed one, or of an answer made without any model's help."""
    readings = [entry.reading for entry in entries if entry.call.kind == "model" and entry.call.place is None]
    error = readings[-1].outage if readings else None
    if error is None:
        return result
    if isinstance(result, Crash) and not broke_in_a_handler(result.stderr):
        return outage_of(error, result.seen, result.stderr)
    # After a bad key the answer may well be the intended one, since no retry would get another.
    passing = _TROUBLES.get(error.kind) is not ErrorKind.REFUSED
    if isinstance(result, Answer) and passing and all(it.outage and not it.opaque for it in readings):
        return outage_of(error, result, "")
    return result


def outage_of(error: ProviderError, seen: Answer | None, stderr: str) -> Outage:
    trouble = _TROUBLES.get(error.kind, ErrorKind.UNAVAILABLE)
    message = f"the agent's provider failed: {error}"
    return Outage(trouble, message, retry_after=error.retry_after, stderr=stderr, seen=seen, hint=error.hint)

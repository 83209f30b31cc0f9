"""Uses the captured model traffic to tell a provider's outage from the agent's own crash."""

from collections.abc import Sequence

from agentgate.agents.base import AgentError, AgentResponse, Crash, Outage
from agentgate.agents.outages import crashed_while_handling_error
from agentgate.capture.parsed_calls import ParsedCall
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ACCOUNT_ERRORS, to_agent_outage_kind


def blamed(result: AgentResponse | AgentError, entries: Sequence[ParsedCall]) -> AgentResponse | AgentError:
    """An outage in place of a crash that followed one, or of an answer made without any model's help."""
    readings = [
        entry.exchange for entry in entries if entry.call.kind == "model" and entry.call.step_index is None
    ]
    error = readings[-1].outage if readings else None
    if error is None:
        return result
    if isinstance(result, Crash) and not crashed_while_handling_error(result.stderr):
        return outage_of(error, result.partial, result.stderr)
    # After a bad key the answer may well be the intended one, since no retry would get another.
    passing = error.kind not in ACCOUNT_ERRORS
    if isinstance(result, AgentResponse) and passing and all(it.outage and not it.opaque for it in readings):
        return outage_of(error, result, "")
    return result


def outage_of(error: ProviderError, seen: AgentResponse | None, stderr: str) -> Outage:
    kind = to_agent_outage_kind(error.kind)
    message = f"the agent's provider failed: {error}"
    return Outage(kind, message, retry_after=error.retry_after, stderr=stderr, partial=seen, hint=error.hint)

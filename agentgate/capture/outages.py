"""Finds a provider's failure that the agent never recovered from. That is an outage, whatever it said."""

from collections.abc import Sequence

from agentgate.agents.base import AgentError, AgentResponse, Crash, Outage
from agentgate.agents.outages import crashed_while_handling_error
from agentgate.canonical import Json
from agentgate.capture.parsed_calls import ParsedCall
from agentgate.llm.types import ProviderError
from agentgate.llm.wires.tool_calls import extract_text
from agentgate.net.errors import ErrorKind, to_agent_outage_kind

_INSTRUCTION_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
# A request that is cancelled sooner than this was not waited for.
_SHORTEST_TIMEOUT_MS = 1000


def apply_outage(
    result: AgentResponse | AgentError, calls: Sequence[ParsedCall]
) -> AgentResponse | AgentError:
    """Return an outage in place of an answer or a crash that followed an unrecovered failure."""
    error = _find_unrecovered_failure(calls)
    if error is None:
        return result
    if isinstance(result, AgentResponse):
        return build_outage(error, result, "")
    if isinstance(result, Crash) and not crashed_while_handling_error(result.stderr):
        return build_outage(error, result.partial, result.stderr)
    return result


def build_outage(error: ProviderError, partial: AgentResponse | None, stderr: str) -> Outage:
    """Return the agent's outage that follows from a failure of its provider."""
    kind = to_agent_outage_kind(error.kind)
    message = f"the agent's provider failed: {error}"
    return Outage(
        kind, message, retry_after=error.retry_after, stderr=stderr, partial=partial, hint=error.hint
    )


def _find_unrecovered_failure(calls: Sequence[ParsedCall]) -> ProviderError | None:
    """Return the last failure of a live model call that no retry or fallback made good."""
    model_calls = [parsed for parsed in calls if parsed.call.kind == "model"]
    for failed in reversed(model_calls):
        if failed.call.step_index is not None:
            continue
        if failed.exchange.outage and not any(_recovers(other, failed) for other in model_calls):
            return failed.exchange.outage
        if _has_timed_out(failed, model_calls):
            seconds = failed.call.ms / 1000
            return ProviderError(
                ErrorKind.TIMED_OUT, f"{failed.call.name} had not answered after {seconds:.1f} s"
            )
    return None


def _has_timed_out(parsed: ParsedCall, model_calls: Sequence[ParsedCall]) -> bool:
    """Return whether the agent waited for a response, gave up, and got no other in its place.

    A client's timeout looks like any other cancellation, such as by a guardrail or after a lost race.
    """
    call = parsed.call
    if parsed.step or parsed.exchange.outage or call.unrecordable or call.miss or call.ended is None:
        return False
    has_answer = any(other.exchange.answered and not _ended_before(other, parsed) for other in model_calls)
    return call.ms >= _SHORTEST_TIMEOUT_MS and not has_answer


def _recovers(other: ParsedCall, failed: ParsedCall) -> bool:
    """Return whether a call got an answer to what the failed call asked, from the same model or another."""
    before, after = failed.exchange, other.exchange
    if other.step is None or after.outage or _ended_before(other, failed):
        return False
    questions, repeated = before.request.user_texts, after.request.user_texts
    if _identify_model(other) == _identify_model(failed):
        # Even a refusal of the request as malformed shows that the provider is back.
        return repeated[-1:] == questions[-1:] and _list_instructions(other) == _list_instructions(failed)
    if not after.answered or after.is_embedding != before.is_embedding:
        return False
    if _has_another_job(other, failed):
        return False
    # A fallback may word its prompt for the other model.
    return not questions or any(questions[-1] in text or text in questions[-1] for text in repeated)


def _has_another_job(other: ParsedCall, failed: ParsedCall) -> bool:
    """Return whether a call is more like a guardrail or a summary of the same input than like a fallback.

    A fallback or a hedged request may differ from the failed call in one of these ways, but not in several.
    """
    before, after = failed.exchange.request, other.exchange.request
    differences = (
        before.user_texts[-1:] != after.user_texts[-1:],
        before.offered_tools != after.offered_tools,
        _join_instructions(failed) != _join_instructions(other),
        other.call.began < (failed.call.ended or failed.call.began),
    )
    return sum(differences) > 1


def _join_instructions(parsed: ParsedCall) -> str:
    """Return the words of a request's system prompt, which are the same in every provider's format."""
    contents = (
        it.get("content", it.get("parts")) if isinstance(it, dict) else it
        for it in _list_instructions(parsed)
    )
    return "".join(map(extract_text, contents))


def _ended_before(parsed: ParsedCall, other: ParsedCall) -> bool:
    return parsed.call.ended is not None and parsed.call.ended < other.call.began


def _identify_model(parsed: ParsedCall) -> Json:
    """Some APIs name the model in the path, and others in the body."""
    return [parsed.call.name, parsed.call.request().get("path"), _get_body(parsed).get("model")]


def _list_instructions(parsed: ParsedCall) -> list[Json]:
    """Return a request's system prompt, which tells apart the parts of an agent that share an input."""
    messages = [message for message in parsed.exchange.request.messages if isinstance(message, dict)]
    first = [message for message in messages[:1] if message.get("role") in ("system", "developer")]
    body = _get_body(parsed)
    return [*first, *(body.get(key) for key in _INSTRUCTION_KEYS)]


def _get_body(parsed: ParsedCall) -> dict[str, Json]:
    body = parsed.call.request().get("body")
    return body if isinstance(body, dict) else {}

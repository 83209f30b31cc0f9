"""Turns the calls that were captured in one turn into the agent's tool calls, tokens and cost.

A call that was seen in two ways, such as in model traffic and by a tool wrapper, counts once.
"""

import time
from dataclasses import replace

from agentgate import canonical
from agentgate.agents.base import AgentError, AgentResponse
from agentgate.agents.envelope import NullReply
from agentgate.capture import spans as otel
from agentgate.capture.parsed_calls import TurnEvidence
from agentgate.records.reply import Reply, TokenCounts, ToolCall, Usage, with_token_counts


def add_observations(
    result: AgentResponse | AgentError, evidence: TurnEvidence
) -> AgentResponse | AgentError:
    """Return the agent's response or error with what was captured during the turn."""
    if isinstance(result, NullReply) and evidence.outputs:
        result = result.partial or AgentResponse(Reply(None), Usage((time.time() - evidence.began) * 1000))
    if isinstance(result, AgentResponse):
        return _observed(result, evidence)
    # A forbidden call counts even when there may have been others.
    before = result.partial or AgentResponse(Reply(None), Usage())
    seen = _observed(before, evidence)
    calls = before.reply.tool_calls or build_reply(replace(evidence, gap="")).tool_calls
    result.partial = AgentResponse(replace(seen.reply, tool_calls=calls), seen.usage)
    return result


def build_reply(evidence: TurnEvidence) -> Reply:
    """A reply with only the tool calls, which are None unless every one is known to have been seen.

    A tool that reports its runs counts when it ran. Any other counts when the model asked for it.
    """
    entries = evidence.calls
    ran = [entry.tool for entry in entries]
    wrapped = {*evidence.wrapped_tools, *(tool.name for tool in ran if tool)}
    traced = [(at, tool) for at, tool in otel.tool_spans(evidence.spans) if tool.name not in wrapped]
    watched = wrapped | {tool.name for _, tool in traced}
    calls: list[tuple[float, ToolCall]] = []
    asked: list[ToolCall] = []
    for entry, tool in zip(entries, ran, strict=True):
        wishes = entry.exchange.completion.tool_calls if entry.exchange.completion else ()
        for wish in wishes:
            call = ToolCall(wish.name, wish.args, wish.result, wish.error, "asked")
            asked.append(call) if wish.name in watched else calls.append((entry.call.began, call))
        if tool:
            calls.append((entry.call.began, tool))
    for at, tool in sorted(traced, key=lambda timed: timed[0]):
        calls.insert(next((n for n, (later, _) in enumerate(calls) if later > at), len(calls)), (at, tool))
    made = _paired([tool for _, tool in calls], asked)
    return Reply(None, None if evidence.gap else made, tuple(asked))


def _paired(calls: list[ToolCall], asked: list[ToolCall]) -> tuple[ToolCall, ...]:
    """Take from `asked` what then ran: first those with the same arguments, then any of the same name."""
    waiting = [place for place, call in enumerate(calls) if call.seen == "ran"]
    for exactly in (True, False):
        for place in list(waiting):
            call = calls[place]
            fits = (it for it in asked if it.name == call.name)
            wish = next((it for it in fits if not exactly or canonical.json_equal(it.args, call.args)), None)
            if wish:
                asked.remove(wish)
                waiting.remove(place)
                calls[place] = replace(call, args=wish.args) if call.args is None else call
    return tuple(replace(call, args={}) if call.args is None else call for call in calls)


def _observed(answer: AgentResponse, evidence: TurnEvidence) -> AgentResponse:
    """The answer with what was seen. What the agent states itself stands."""
    reply, usage = answer.reply, answer.usage
    if evidence.outputs:
        reply = replace(reply, output=evidence.outputs[-1])
    if reply.tool_calls is None:
        reply = replace(build_reply(evidence), output=reply.output)
        usage = replace(usage, tool_calls=None if reply.tool_calls is None else len(reply.tool_calls))
    tokens, versions = _spending(evidence)
    seen = with_token_counts(tokens, Usage())
    if usage.cost_usd is None and seen.billed and usage.tokens in (None, seen.tokens):
        usage = with_token_counts(tokens, usage)
    return AgentResponse(reply, replace(usage, models=tuple(sorted(set(filter(None, versions))))))


def _spending(evidence: TurnEvidence) -> tuple[list[TokenCounts | None], list[str]]:
    """From the wire, or from spans where they saw more calls than it did."""
    entries = evidence.calls
    done = [entry.exchange.completion for entry in entries if entry.exchange.completion]
    unknown: list[TokenCounts | None] = [None] * (
        not evidence.cost_known or any(it.exchange.opaque for it in entries)
    )
    traced = otel.model_spans(evidence.spans) if otel.is_whole(evidence.spans) else []
    if len(traced) > len(done):
        return [span.tokens for span in traced], [span.version for span in traced]
    return [*(it.tokens for it in done), *unknown], [it.model_version for it in done]

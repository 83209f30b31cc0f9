"""Adds what was captured in one turn to the agent's response: its timeline, its tokens and its models."""

import time
from collections.abc import Sequence
from dataclasses import replace

from agentgate.agents.base import AgentError, AgentResponse, list_current_replies
from agentgate.agents.envelope import NullReply
from agentgate.capture import spans
from agentgate.capture.asked_calls import ModelStep
from agentgate.capture.parsed_calls import ParsedCall, TurnEvidence
from agentgate.capture.timeline import Timeline, ToolRun, build_timeline
from agentgate.llm.wires.tool_calls import read_result
from agentgate.records.reply import ModelCall, Reply, TokenCounts, ToolCall, Usage, with_token_counts


def add_observations(
    result: AgentResponse | AgentError, evidence: TurnEvidence, previous: Sequence[AgentResponse] = ()
) -> AgentResponse | AgentError:
    """Return the turn's result with what was seen. `previous` holds the responses of the earlier turns."""
    if isinstance(result, NullReply) and evidence.outputs:
        result = result.partial or AgentResponse(Reply(None), Usage((time.time() - evidence.began) * 1000))
    if isinstance(result, AgentResponse):
        return _add_to_response(result, evidence, previous)
    result.partial = _add_to_response(
        result.partial or AgentResponse(Reply(None), Usage()), evidence, previous
    )
    return result


def build_reply(evidence: TurnEvidence) -> Reply:
    """Return a reply that has no output, and the tool calls that were seen."""
    return _add_timeline(Reply(None), _join_sources(evidence, (), ()), evidence.gap)


def _add_to_response(
    response: AgentResponse, evidence: TurnEvidence, previous: Sequence[AgentResponse]
) -> AgentResponse:
    timeline = _join_sources(evidence, response.reply.known_calls, list_current_replies(previous))
    reply = _add_timeline(response.reply, timeline, evidence.gap)
    if evidence.outputs:
        reply = replace(reply, output=evidence.outputs[-1])
    reply = _add_error_from_output(reply)
    usage = _add_usage(response, evidence)
    if reply.tool_calls is not None:
        usage = replace(usage, tool_calls=len(reply.tool_calls))
    model_calls = tuple(map(_describe_model_call, _select_model_calls(evidence), timeline.model_positions))
    return AgentResponse(reply, usage, model_calls, timeline.revised)


def _add_timeline(reply: Reply, timeline: Timeline, gap: str) -> Reply:
    """The list of calls is complete if the agent reported its calls, or if nothing can have gone unseen."""
    if gap and reply.tool_calls is None:
        return Reply(reply.output, None, timeline.not_run, timeline.calls, gap)
    ran = sum(call.seen in ("answered", "ran", "mocked") for call in timeline.calls)
    if gap and ran > len(reply.known_calls):
        # A report that leaves out a call that was seen to run says nothing of those that were not seen.
        gap = f"the agent's `tool_calls` leaves out some that it ran, and {gap}"
        return Reply(reply.output, None, timeline.not_run, timeline.calls, gap)
    return Reply(reply.output, timeline.calls, timeline.not_run)


def _add_error_from_output(reply: Reply) -> Reply:
    """An agent that stops at a tool answers with its result, which may be a framework's error text."""
    calls = list(reply.known_calls)
    position = next((index for index, call in enumerate(calls) if call.seen == "asked"), None)
    if position is None or not (error := read_result("", "", reply.output).error):
        return reply
    calls[position] = replace(calls[position], error=error)
    return reply.with_calls(calls)


def _join_sources(
    evidence: TurnEvidence, reported: Sequence[ToolCall], previous: Sequence[Reply]
) -> Timeline:
    steps: list[ModelStep | ToolRun] = []
    for parsed in evidence.calls:
        call = parsed.call
        if call.kind == "model":
            steps.append(ModelStep(call.began, call.ended or call.began, parsed.exchange))
        elif tool := parsed.tool:
            steps.append(ToolRun(call.began, tool))
    wrapped = {*evidence.wrapped_tools, *(step.call.name for step in steps if isinstance(step, ToolRun))}
    for began, tool in sorted(spans.list_tool_runs(evidence.spans), key=lambda run: run[0]):
        # A wrapper has already told of every run of its tool.
        if tool.name not in wrapped:
            position = next((index for index, step in enumerate(steps) if step.began > began), len(steps))
            steps.insert(position, ToolRun(began, tool))
    return build_timeline(
        steps, reported=reported, watched=wrapped, raised=evidence.tool_errors, previous=previous
    )


def _select_model_calls(evidence: TurnEvidence) -> list[ParsedCall]:
    return [parsed for parsed in evidence.calls if parsed.call.kind == "model"]


def _describe_model_call(parsed: ParsedCall, position: int) -> ModelCall:
    exchange = parsed.exchange
    return ModelCall(exchange.label or parsed.call.name, position, str(exchange.outage or ""))


def _add_usage(response: AgentResponse, evidence: TurnEvidence) -> Usage:
    """Add the tokens and the models that were seen. A cost or a token count that the agent states stands."""
    tokens, versions = _list_tokens(evidence)
    seen = with_token_counts(tokens, Usage())
    usage = stated = response.usage
    saw_more = response.may_omit_tokens and (seen.tokens or 0) > (stated.tokens or 0)
    if stated.cost_usd is None and seen.billed and (saw_more or stated.tokens in (None, seen.tokens)):
        usage = with_token_counts(tokens, stated)
    return replace(usage, models=tuple(sorted(set(filter(None, versions)))) or stated.models)


def _list_tokens(evidence: TurnEvidence) -> tuple[list[TokenCounts | None], list[str]]:
    """Return each model call's tokens and version, from spans if they saw more calls than were read."""
    exchanges = [parsed.exchange for parsed in _select_model_calls(evidence)]
    traced = spans.list_model_spans(evidence.spans) if spans.is_whole(evidence.spans) else []
    if len(traced) > sum(exchange.answered for exchange in exchanges):
        tokens = [span.tokens for span in traced]
        versions = [span.version for span in traced]
    else:
        tokens = [count for exchange in exchanges for count in exchange.tokens]
        versions = [exchange.model_version for exchange in exchanges]
    if not evidence.cost_known:
        tokens.append(None)
    return tokens, versions

"""Turns the calls that were captured in one turn into the agent's tool calls, tokens and cost.

A call that was seen in two ways, such as in model traffic and by a tool wrapper, counts once.
"""

from collections.abc import Collection, Sequence
from dataclasses import field, replace

from agentgate import canonical, limits
from agentgate.agents.base import AgentResponse
from agentgate.capture import spans as otel
from agentgate.capture.model_exchange import ModelExchange, read
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.capture.turns import CapturedCall, TurnCapture
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.reply import Reply, TokenCounts, ToolCall, Usage, with_token_counts
from agentgate.redact import Redactor

_UNREACHED = "Check the provider's base URL, and that this machine's own proxy settings reach it."


@record
class ParsedCall:
    """A call as a step, not yet masked, and what it says."""

    call: CapturedCall
    step: RecordedStep | None
    """None for a model's call that got no response."""
    reading: ModelExchange = field(default_factory=ModelExchange)

    @property
    def tool(self) -> ToolCall | None:
        if self.step is None or self.step.kind == "model":
            return None
        request, response = self.step.request, self.step.response
        error = str(response.error.get("message") or "error") if response.error else ""
        if self.step.kind == "tool":
            return ToolCall(self.step.name, request.get("args"), response.result, error, "ran")
        params = request.get("params")
        if request.get("method") != "tools/call" or not isinstance(params, dict):
            return None
        result = response.result if isinstance(response.result, dict) else {}
        if result.get("resultType") == "input_required":
            return None  # The client calls again with the input, and only then does the tool run.
        value = result.get("structuredContent", result.get("content"))
        error = canonical.as_text(value) if result.get("isError") else error
        return ToolCall(str(params.get("name")), params.get("arguments") or {}, value, error, "ran")


def entry_of(call: CapturedCall, mask: Redactor) -> ParsedCall:
    capture, response, times = call.capture, call.response, tuple[int, ...]()
    if capture and capture.oversized:
        call.unfit = f"its response is larger than {limits.MAX_PROXIED_BYTES // limits.MB} MB"
    elif capture:
        response, times = capture.read()
    if call.kind != "model":
        response = _rpc_response(response) if capture and response else response
        if response is None and not call.miss:
            call.unfit = call.unfit or "it had not ended when the agent answered"
        response = response or RecordedResponse()
        return ParsedCall(
            call,
            RecordedStep(
                kind=call.kind, name=call.name, request=call.request(), response=response, ms=call.ms
            ),
        )
    if response is None:
        lost = ProviderError(ErrorKind.UNREACHABLE, call.lost, _UNREACHED) if call.lost else None
        return ParsedCall(call, None, ModelExchange(opaque=not lost, outage=lost))
    step = RecordedStep(
        kind="model", name=call.name, request=call.request(), response=response, ms=call.ms, events_ms=times
    )
    reading = read(
        step, capture.headers if capture else {}, mask.with_secrets(call.secrets) if _failed(step) else mask
    )
    # An SDK hangs up as soon as it has the closing event.
    if reading.closed and response.end:
        step = replace(step, response=replace(response, end=""))
    return ParsedCall(call, step, reading)


def entry_for(step: RecordedStep, place: int | None, mask: Redactor) -> ParsedCall:
    """A recorded step, as if it had been called."""
    return entry_of(
        CapturedCall(step.kind, step.name, lambda: step.request, response=step.response, place=place), mask
    )


def with_inner(
    entries: Sequence[ParsedCall], steps: Sequence[RecordedStep], mask: Redactor
) -> list[ParsedCall]:
    """Each replayed tool is followed by the calls that it made when it was recorded."""
    every = []
    for entry in entries:
        every.append(entry)
        for step in () if entry.call.place is None else steps[entry.call.place].inner:
            every.append(inner := entry_for(step, None, mask))
            inner.call.began = entry.call.began
    return every


def _failed(step: RecordedStep) -> bool:
    return (step.response.status or 0) >= 400


def _rpc_response(http: RecordedResponse) -> RecordedResponse | None:
    """The answer of an MCP server, which comes as JSON or among the events of a stream."""
    for message in (http.body, *(event.data for event in http.events or ())):
        if isinstance(message, dict) and ("result" in message or isinstance(message.get("error"), dict)):
            return RecordedResponse(result=message.get("result"), error=message.get("error"))
    return None


def in_recorded_order(entries: Sequence[ParsedCall], steps: Sequence[RecordedStep]) -> list[ParsedCall]:
    """Calls that raced each other keep their recorded order, so that a replay cannot flip by chance."""
    heads, head = [], 0
    for number, step in enumerate(steps):
        head = head if step.parallel else number
        heads.append(head)
    ordered: list[ParsedCall] = []
    for entry in entries:
        at, place = len(ordered), entry.call.place
        while place is not None and at and (before := ordered[at - 1].call.place) is not None:
            if heads[before] != heads[place] or before <= place:
                break
            at -= 1
        ordered.insert(at, entry)
    return ordered


def tools_in(entries: Sequence[ParsedCall], take: TurnCapture, declared: Collection[str]) -> Reply:
    """A reply with only the tool calls, which are None unless every one is known to have been seen.

    A tool that reports its runs counts when it ran. Any other counts when the model asked for it.
    """
    ran = [entry.tool for entry in entries]
    wrapped = {*declared, *(tool.name for tool in ran if tool)}
    whole = otel.is_whole(take.spans)
    traced = [(at, tool) for at, tool in otel.tool_spans(take.spans) if tool.name not in wrapped]
    watched = wrapped | {tool.name for _, tool in traced}
    calls: list[tuple[float, ToolCall]] = []
    asked: list[ToolCall] = []
    for entry, tool in zip(entries, ran, strict=True):
        wishes = entry.reading.completion.tool_calls if entry.reading.completion else ()
        for wish in wishes:
            call = ToolCall(wish.name, wish.args, wish.result, wish.error, "asked")
            asked.append(call) if wish.name in watched else calls.append((entry.call.began, call))
        if tool:
            calls.append((entry.call.began, tool))
    for at, tool in sorted(traced, key=lambda timed: timed[0]):
        calls.insert(next((n for n, (later, _) in enumerate(calls) if later > at), len(calls)), (at, tool))
    made = _paired([tool for _, tool in calls], asked)
    # A model that was offered no tools says nothing about those that the code calls by itself.
    seen = bool(watched) or any(entry.reading.offered_tools for entry in entries)
    unread = any(entry.reading.opaque for entry in entries) or not whole or bool(take.problem)
    return Reply(None, made if seen and not unread else None, tuple(asked) if made or seen else ())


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


def observed(
    answer: AgentResponse, entries: Sequence[ParsedCall], take: TurnCapture, declared: Collection[str]
) -> AgentResponse:
    """The answer with what was seen. What the agent states itself stands."""
    reply, usage = answer.reply, answer.usage
    if take.outputs:
        reply = replace(reply, output=take.outputs[-1])
    if reply.tool_calls is None:
        reply = replace(tools_in(entries, take, declared), output=reply.output)
        usage = replace(usage, tool_calls=None if reply.tool_calls is None else len(reply.tool_calls))
    tokens, versions = _spending(entries, take)
    seen = with_token_counts(tokens, Usage())
    if usage.cost_usd is None and seen.billed and usage.tokens in (None, seen.tokens):
        usage = with_token_counts(tokens, usage)
    return AgentResponse(reply, replace(usage, models=tuple(sorted(set(filter(None, versions))))))


def known_calls(
    entries: Sequence[ParsedCall], take: TurnCapture, declared: Collection[str]
) -> tuple[ToolCall, ...] | None:
    """The tool calls that were seen, whether or not there were others."""
    clear = [replace(entry, reading=replace(entry.reading, opaque=False)) for entry in entries]
    return tools_in(clear, replace(take, problem=""), declared).tool_calls


def _spending(entries: Sequence[ParsedCall], take: TurnCapture) -> tuple[list[TokenCounts | None], list[str]]:
    """From the wire, or from spans where they saw more calls than it did."""
    done = [entry.reading.completion for entry in entries if entry.reading.completion]
    unknown: list[TokenCounts | None] = [None] * (take.unpriced or any(it.reading.opaque for it in entries))
    traced = otel.model_spans(take.spans) if otel.is_whole(take.spans) else []
    if len(traced) > len(done):
        return [span.tokens for span in traced], [span.version for span in traced]
    return [*(it.tokens for it in done), *unknown], [it.model_version for it in done]

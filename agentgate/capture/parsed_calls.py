"""Parses the calls that were captured in a turn, and gathers them as the evidence of what the agent did."""

from collections.abc import Collection, Sequence
from dataclasses import field, replace
from typing import Literal

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.capture.model_exchange import ModelExchange, read, read_unanswered
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.capture.spans import Span
from agentgate.capture.turns import CapturedCall
from agentgate.llm.endpoints import EndpointKind, find_endpoint
from agentgate.llm.types import ProviderError
from agentgate.llm.wires.readings import ToolResult
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.reply import ToolCall
from agentgate.redact import Redactor

_UNREACHABLE_HINT = "Check the provider's base URL, and that this machine's own proxy settings reach it."
_RESPONSE_TOO_LARGE = f"its response is larger than {limits.MAX_PROXIED_BYTES // limits.MB} MB"


@record
class ParsedCall:
    """A captured call, with its request and response parsed and not yet masked."""

    call: CapturedCall
    step: RecordedStep | None
    """None for a model call that got no response."""
    exchange: ModelExchange = field(default_factory=ModelExchange)

    @property
    def tool(self) -> ToolCall | None:
        """The tool that ran, if this is the run of a wrapped tool or of an MCP server's."""
        if self.step is None or self.step.kind == "model":
            return None
        request = self.step.request
        response = self.step.response
        error = str(response.error.get("message") or "error") if response.error else ""
        seen: Literal["mocked", "ran"] = "mocked" if self.call.is_mocked else "ran"
        if self.step.kind == "tool":
            return ToolCall(self.step.name, request.get("args"), response.result, error, seen)
        params = request.get("params")
        if request.get("method") != "tools/call" or not isinstance(params, dict):
            return None
        result = response.result if isinstance(response.result, dict) else {}
        if result.get("resultType") == "input_required":
            return None  # The client calls again with the input, and only then does the tool run.
        value = result.get("structuredContent", result.get("content"))
        if result.get("isError"):
            error = canonical.as_text(value)
        return ToolCall(str(params.get("name")), params.get("arguments") or {}, value, error, seen)


@record
class TurnEvidence:
    """Everything that was seen of one turn, apart from what the agent itself reported."""

    calls: Sequence[ParsedCall]
    spans: Sequence[Span] = ()
    wrapped_tools: Collection[str] = ()
    """The tools that report each of their runs, whether or not they ran in this turn."""
    outputs: Sequence[Json] = ()
    """The values given to `report_output`."""
    tool_errors: Sequence[ToolResult] = ()
    began: float = 0.0
    gap: str = ""
    """Why there may have been other tool calls, with the remedy. It is empty if there provably were none."""
    cost_known: bool = True
    """False if a model may have been called unseen."""


def parse_call(call: CapturedCall, redactor: Redactor) -> ParsedCall:
    """Parse a call as far as it has got. `redactor` masks the text of a provider's error."""
    response = call.response
    times_ms: tuple[int, ...] = ()
    if call.buffer and call.buffer.oversized:
        call.unrecordable = _RESPONSE_TOO_LARGE
    elif call.buffer:
        response, times_ms = call.buffer.read()
    if call.kind != "model":
        return _parse_tool_call(call, response)
    if call.connection_error and response is None:
        error = ProviderError(ErrorKind.UNREACHABLE, call.connection_error, _UNREACHABLE_HINT)
        return ParsedCall(call, None, read_unanswered(call.request(), error))
    if response is None:
        return ParsedCall(call, None, _read_without_response(call))
    step = RecordedStep(
        kind="model",
        name=call.name,
        request=call.request(),
        response=response,
        ms=call.ms,
        events_ms=times_ms,
    )
    if (response.status or 0) >= 400:
        redactor = redactor.with_secrets(call.credentials)
    exchange = read(step, call.buffer.headers if call.buffer else {}, redactor)
    # An SDK hangs up as soon as it has the closing event.
    if exchange.closed and response.end:
        step = replace(step, response=replace(response, end=""))
    return ParsedCall(call, step, exchange)


def parse_step(step: RecordedStep, step_index: int | None, redactor: Redactor) -> ParsedCall:
    """Parse a recorded step as if the agent had just made that call."""
    call = CapturedCall(step.kind, step.name, lambda: step.request, response=step.response)
    call.step_index = step_index
    return parse_call(call, redactor)


def add_inner_calls(
    calls: Sequence[ParsedCall], steps: Sequence[RecordedStep], redactor: Redactor
) -> list[ParsedCall]:
    """Return the calls, with each replayed tool followed by those that it made when it was recorded."""
    expanded = []
    for parsed in calls:
        expanded.append(parsed)
        if parsed.call.step_index is None:
            continue
        for step in steps[parsed.call.step_index].inner:
            inner = parse_step(step, None, redactor)
            inner.call.began = parsed.call.began
            inner.call.outer_tool = 0
            expanded.append(inner)
    return expanded


def sort_as_recorded(calls: Sequence[ParsedCall], steps: Sequence[RecordedStep]) -> list[ParsedCall]:
    """Put calls that raced each other in their recorded order, so that a replay cannot flip by chance."""
    race_starts: list[int] = []
    for index, step in enumerate(steps):
        race_starts.append(race_starts[-1] if step.parallel and race_starts else index)

    def is_overtaken(parsed: ParsedCall, other: ParsedCall) -> bool:
        index = parsed.call.step_index
        other_index = other.call.step_index
        if index is None or other_index is None:
            return False
        return race_starts[index] == race_starts[other_index] and index < other_index

    ordered: list[ParsedCall] = []
    for parsed in calls:
        position = len(ordered)
        while position and is_overtaken(parsed, ordered[position - 1]):
            position -= 1
        ordered.insert(position, parsed)
    return ordered


def _read_without_response(call: CapturedCall) -> ModelExchange:
    """Read a request whose response never came or cannot be read. The model may still have been paid."""
    exchange = read_unanswered(call.request(), None)
    endpoint = find_endpoint(str(call.request().get("path")))
    kind = endpoint.kind if endpoint else EndpointKind.UNREAD
    if kind is EndpointKind.HARMLESS:
        return exchange
    may_call_tools = kind in (EndpointKind.COMPLETION, EndpointKind.UNREAD)
    return replace(exchange, tokens=(None,), unread="no response" if may_call_tools else "")


def _parse_tool_call(call: CapturedCall, response: RecordedResponse | None) -> ParsedCall:
    if call.buffer and response:
        response = _find_rpc_response(response)
    if response is None and not call.miss:
        call.unrecordable = call.unrecordable or "it had not ended when the agent answered"
    response = response or RecordedResponse()
    step = RecordedStep(kind=call.kind, name=call.name, request=call.request(), response=response, ms=call.ms)
    return ParsedCall(call, step)


def _find_rpc_response(http: RecordedResponse) -> RecordedResponse | None:
    """Return the answer of an MCP server, which comes as JSON or among the events of a stream."""
    for message in (http.body, *(event.data for event in http.events or ())):
        if isinstance(message, dict) and ("result" in message or isinstance(message.get("error"), dict)):
            return RecordedResponse(result=message.get("result"), error=message.get("error"))
    return None

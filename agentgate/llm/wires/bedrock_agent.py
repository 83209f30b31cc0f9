"""Reads Bedrock's InvokeAgent, in which the provider runs the whole loop of a model and its tools.

An action is either returned to the caller to run, or run by Bedrock. The second kind shows only in the trace.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.llm.wires import base, converse
from agentgate.llm.wires.base import WireReader
from agentgate.llm.wires.readings import (
    JoinedStream,
    ModelToolCall,
    RequestReading,
    ResponseReading,
    ToolResult,
)
from agentgate.llm.wires.tool_calls import describe_unknown, read_call, read_result
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import TokenCounts

_NO_TRACE = "the actions that a Bedrock agent ran itself, which invoke_agent shows only with enableTrace=True"
_EVENT_TYPES = {"chunk", "files", "returnControl", "trace", "error"}
_TRACE_TYPES = {
    "orchestrationTrace",
    "routingClassifierTrace",
    "preProcessingTrace",
    "postProcessingTrace",
    "guardrailTrace",
    "failureTrace",
}
_OUTPUT_KEYS = (
    "actionGroupInvocationOutput",
    "knowledgeBaseLookupOutput",
    "codeInterpreterInvocationOutput",
    "agentCollaboratorInvocationOutput",
)


class InvokeAgentReader(WireReader):
    """InvokeAgent and InvokeInlineAgent, under the path that `BedrockProvider` gives them."""

    completion_path = "/agents/(?:inline|[^/]+/agentAliases/[^/]+(?:/sessions/[^/]+)?)/text"

    def read_request(self, body: Json) -> RequestReading:
        results = [_read_returned_result(call_id, it) for call_id, it in _list_returned_results(body)]
        return RequestReading(offered_tools=True, results=tuple(results), uses_stored_state=True)

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        events = body["events"]
        traces = [event["trace"].get("trace") or {} for event in events if "trace" in event]
        steps = [step for trace in traces for step in trace.values()]
        returned = [
            call for event in events for call in _read_returned_calls(event.get("returnControl") or {})
        ]
        unread = [describe_unknown("trace", kind) for trace in traces for kind in trace.keys() - _TRACE_TYPES]
        if not traces:
            unread.append(_NO_TRACE)
        # An action that waits for the user's confirmation is both traced and returned.
        waiting = [(call.name, call.args) for call in returned]
        ran = [
            it for it in _read_traced_calls(steps, unread) if it.result or (it.name, it.args) not in waiting
        ]
        return ResponseReading(
            calls=(*_link_confirmations(ran, request), *returned),
            tokens=tuple(_count_tokens(label, steps)) or (None,),
            unread=next(iter(unread), ""),
        )

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        kinds = {kind for event in events for kind in event}
        unread = [describe_unknown("event", kind) for kind in sorted(kinds - _EVENT_TYPES)]
        # The answer or the returned calls always come last.
        closed = bool(kinds & {"chunk", "returnControl"})
        return JoinedStream(
            {"events": list(events)}, closed, next(iter(unread), ""), has_no_closing_event=True
        )

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        return converse.classify_bedrock_error(status, error)


def _name_action(action: Json) -> str:
    if action.get("function"):
        return base.parse_text(action["function"])
    method = action.get("httpMethod") or action["verb"]
    return f"{method.upper()} {action['apiPath']}"


def _assign_ids(invocation_id: Json, wrappers: Iterable[Json]) -> Iterator[tuple[str, Json]]:
    """Yield each returned action or result with an id. Bedrock has one id for all of a reply."""
    seen: Counter[str] = Counter()
    for wrapper in wrappers:
        [action] = wrapper.values()
        name = _name_action(action)
        seen[name] += 1
        yield f"{invocation_id}/{name}/{seen[name]}", action


def _read_returned_calls(payload: Json) -> Iterator[ModelToolCall]:
    for call_id, action in _assign_ids(payload.get("invocationId"), payload.get("invocationInputs") or ()):
        yield read_call(call_id, _name_action(action), _read_arguments(action))


def _list_returned_results(request: Json) -> Iterator[tuple[str, Json]]:
    state = request.get("sessionState") or request.get("inlineSessionState") or {}
    return _assign_ids(state.get("invocationId"), state.get("returnControlInvocationResults") or ())


def _read_returned_result(call_id: str, result: Json) -> ToolResult:
    text = "".join(part.get("body") or "" for part in (result.get("responseBody") or {}).values())
    failed = bool(
        result.get("responseState")
        or result.get("confirmationState") == "DENY"
        or (result.get("httpStatusCode") or 200) >= 400
    )
    return read_result(call_id, _name_action(result), text or result.get("confirmationState"), failed=failed)


def _read_arguments(action: Json) -> dict[str, Json]:
    parameters = list(action.get("parameters") or ())
    for content in ((action.get("requestBody") or {}).get("content") or {}).values():
        # A trace lists the body's fields directly, and a returned call lists them under `properties`.
        parameters += content["properties"] if isinstance(content, dict) else content
    return {parameter["name"]: _parse_value(parameter) for parameter in parameters}


def _parse_value(parameter: Json) -> Json:
    """Every value travels as text, and a rule such as `$min` needs it in its declared type."""
    value = parameter.get("value")
    if isinstance(value, str) and parameter.get("type") not in (None, "string"):
        with suppress(ValueError):
            return canonical.parse(value)
    return value


def _read_traced_calls(steps: Sequence[Json], unread: list[str]) -> list[ModelToolCall]:
    """Return the calls that Bedrock ran, each with its result. What is unknown is added to `unread`."""
    calls: list[ModelToolCall] = []
    unanswered: defaultdict[Json, deque[int]] = defaultdict(deque)
    for step in steps:
        if (invocation := step.get("invocationInput")) and (call := _read_invocation(invocation, unread)):
            unanswered[invocation.get("traceId")].append(len(calls))
            calls.append(call)
        observation = step.get("observation") or {}
        output = next(filter(None, map(observation.get, _OUTPUT_KEYS)), None)
        if output is not None and (indexes := unanswered[observation.get("traceId")]):
            index = indexes.popleft()
            calls[index] = replace(calls[index], result=_read_output(calls[index].name, output))
    return calls


def _read_invocation(invocation: Json, unread: list[str]) -> ModelToolCall | None:
    if action := invocation.get("actionGroupInvocationInput"):
        if action.get("executionType") == "RETURN_CONTROL":
            return None
        return read_call("", _name_action(action), _read_arguments(action), hosted=True)
    if lookup := invocation.get("knowledgeBaseLookupInput"):
        return read_call("", "knowledge_base", lookup, hosted=True)
    if code := invocation.get("codeInterpreterInvocationInput"):
        return read_call("", "code_interpreter", code, hosted=True)
    if handover := invocation.get("agentCollaboratorInvocationInput"):
        return read_call("", handover["agentCollaboratorName"], handover.get("input"), hosted=True)
    if invocation.get("invocationType") != "FINISH":
        unread.append(describe_unknown("invocation", invocation.get("invocationType")))
    return None


def _read_output(name: str, output: Json) -> ToolResult:
    if output.get("executionError") or output.get("executionTimeout"):
        return read_result("", name, output.get("executionError") or "It timed out.", failed=True)
    # The metadata holds times and request ids, which differ on every run.
    fields = {key: value for key, value in output.items() if key != "metadata"}
    return read_result("", name, fields.get("text", fields))


def _link_confirmations(calls: Iterable[ModelToolCall], request: Json) -> Iterator[ModelToolCall]:
    """Tie each action that the request confirmed to the call that asked for the confirmation."""
    confirmed: defaultdict[str, deque[str]] = defaultdict(deque)
    for call_id, result in _list_returned_results(request):
        if result.get("confirmationState") == "CONFIRM":
            confirmed[_name_action(result)].append(call_id)
    for call in calls:
        yield replace(call, approval_id=confirmed[call.name].popleft()) if confirmed[call.name] else call


def _count_tokens(label: str, steps: Sequence[Json]) -> Iterator[TokenCounts | None]:
    """Yield the tokens of each pass of a model, under that model's name where the trace gives it."""
    provider = label.partition(":")[0]
    labels: dict[Json, str] = {}
    for step in steps:
        if (asked := step.get("modelInvocationInput")) and asked.get("foundationModel"):
            labels[asked.get("traceId")] = f"{provider}:{asked['foundationModel']}"
        if answered := step.get("modelInvocationOutput"):
            usage = (answered.get("metadata") or {}).get("usage") or {}
            model = labels.get(answered.get("traceId"), label)
            yield base.build_tokens(model, [usage.get("inputTokens")], [usage.get("outputTokens")])

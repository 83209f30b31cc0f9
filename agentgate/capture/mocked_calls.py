"""Answers captured tool calls from a case's mocks, and refuses whatever could let a mocked tool run.

Only a wrapper, an MCP relay or a framework adapter can stop a tool from running. Each makes its tools known,
some only during a turn, so a mock that has no effect is refused at the first moment at which that is certain.
"""

from collections.abc import Iterator

from agentgate.agents.base import AgentError, AgentResponse, Outage
from agentgate.agents.tool_mocks import build_unmatched_crash
from agentgate.canonical import Json, as_text
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.capture.turns import CallRefused, CapturedCall, ProcessChannel, TurnCapture, TurnMocks
from agentgate.net.errors import ErrorKind
from agentgate.records.mock import MockEntry
from agentgate.records.reply import Reply, ToolCall

_HINT = (
    "Check the name. Wrap the tool with `wrap_tool` or its server with `wrap_mcp` when the agent is imported,"
    " or name a framework's own agent in the config."
)


def confirm_mocks(channel: ProcessChannel, turn: TurnCapture, message: Json) -> None:
    """Note the tools that a worker's adapter has replaced, before the agent runs. Raises `CallRefused`."""
    if mocks := turn.mocks:
        mocks.replaced.update(message["replaced"])
        if not (message["wrappers"] or channel.wrapped_tools):
            _refuse_unknown_tools(channel, mocks, _list_unknown_tools(channel, mocks))


def refuse_stray_call(channel: ProcessChannel, call: CapturedCall) -> None:
    """Raise `CallRefused` for a call outside any known turn, if it may come from one that mocks its tool."""
    tool = _read_tool(call)
    if tool and tool.name in channel.mocked_tools:
        raise CallRefused("agentgate: this tool is mocked, and the call belongs to no known trial")


def answer_from_mocks(channel: ProcessChannel, turn: TurnCapture, call: CapturedCall) -> RecordedStep | None:
    """Return the step that answers a mocked tool's call, or None for another call. Raises `CallRefused`."""
    if turn in (channel.between_turns, channel.unattributed):
        refuse_stray_call(channel, call)
    mocks = turn.mocks
    if mocks is None:
        return None
    tool = _read_tool(call)
    if tool is None or tool.name not in mocks.answers.mocks:
        unknown = _list_unknown_tools(channel, mocks)
        if unknown and call.kind == "model":
            # Once the model has asked for the tool, nothing could keep the agent from running it.
            offered = set(_list_offered_names(call.request().get("body")))
            _refuse_unknown_tools(channel, mocks, [name for name in unknown if name in offered])
        elif tool:
            # This may be the very tool that a misspelt mock was meant for.
            _refuse_unknown_tools(channel, mocks, unknown)
        return None
    if call.kind == "mcp":
        channel.wrapped_tools.add(tool.name)
    entry = mocks.answers.take(tool)
    if entry is None:
        mocks.unmatched = mocks.unmatched or tool
        entry = MockEntry({}, None, "no entry of its mock matches this call", "")
    call.is_mocked = True
    if call.outer_tool:
        call.unrecordable = "it is mocked inside another wrapped tool, so mock that tool instead"
    if call.kind == "mcp":
        response = RecordedResponse(result=_build_mcp_result(channel, call, tool.name, entry))
    elif entry.error:
        error = {"type": entry.error_type or "Error", "message": entry.error, "args": [entry.error]}
        response = RecordedResponse(error=error)
    else:
        response = RecordedResponse(result=entry.result)
    return RecordedStep(kind=call.kind, name=call.name, request=call.request(), response=response)


def find_mock_error(
    channel: ProcessChannel,
    turn: TurnCapture,
    own: AgentResponse | AgentError,
    observed: AgentResponse | AgentError,
) -> AgentError | None:
    """Return why a turn with mocks cannot be graded, given its result without and with what was captured."""
    mocks = turn.mocks
    assert mocks is not None
    response = observed if isinstance(observed, AgentResponse) else observed.partial
    calls = response.reply.known_calls if response else ()
    unknown = _list_unknown_tools(channel, mocks)
    # An agent that ended early may not have come to wrap the tool.
    unused = [it for it in unknown if isinstance(own, AgentResponse) or any(c.name == it for c in calls)]
    reported = own.reply if isinstance(own, AgentResponse) else Reply(None)
    if mocks.refusal:
        problem = mocks.refusal
    elif turn.problem:
        problem = f"the mocks cannot be applied, since a call could not be handled: {turn.problem}"
    elif ran := next((it for it in mocks.answers.mocks if _has_really_run(it, calls, reported)), None):
        problem = f"the mock of `{ran}` was not applied to every call, so the real tool ran"
    elif unused:
        problem = _describe_unknown_tool(unused[0])
    else:
        return build_unmatched_crash(mocks.unmatched, response) if mocks.unmatched else None
    return Outage(ErrorKind.REFUSED, problem, partial=response, hint=_HINT)


def _has_really_run(name: str, calls: tuple[ToolCall, ...], reported: Reply) -> bool:
    """A call that only ended in an error may be one whose arguments the framework rejected."""
    own = [call for call in calls if call.name == name]
    if any(it.seen in ("ran", "hosted") or (it.seen == "answered" and not it.error) for it in own):
        return True
    claimed = sum(call.name == name and not call.error for call in reported.known_calls)
    return claimed > sum(call.seen == "mocked" for call in own)


def _list_unknown_tools(channel: ProcessChannel, mocks: TurnMocks) -> list[str]:
    names = mocks.answers.mocks
    return [name for name in names if name not in channel.wrapped_tools and name not in mocks.replaced]


def _refuse_unknown_tools(channel: ProcessChannel, mocks: TurnMocks, names: list[str]) -> None:
    """A server that has not yet listed its tools may still have them."""
    if names and not channel.unlisted_servers:
        mocks.refusal = mocks.refusal or _describe_unknown_tool(names[0])
    if mocks.refusal:
        raise CallRefused(f"agentgate: {mocks.refusal}")


def _describe_unknown_tool(name: str) -> str:
    return f"the mock of `{name}` cannot be applied: the agent has no such tool that agentgate can replace"


def _read_tool(call: CapturedCall) -> ToolCall | None:
    if call.kind == "model":
        return None
    request = call.request()
    if call.kind == "tool":
        return ToolCall(call.name, request["args"])
    if request["method"] != "tools/call":
        return None
    return ToolCall(str(request["params"].get("name")), request["params"].get("arguments") or {})


def _list_offered_names(value: Json) -> Iterator[str]:
    """Yield the names of the tools that a request's body declares, in any provider's format."""
    if isinstance(value, list):
        for item in value:
            yield from _list_offered_names(item)
    elif isinstance(value, dict):
        if isinstance(value.get("name"), str):
            yield value["name"]
        for key in ("tools", "functions", "function", "toolConfig", "toolSpec"):
            yield from _list_offered_names(value.get(key))
        yield from _list_offered_names(value.get("functionDeclarations", value.get("function_declarations")))


def _build_mcp_result(channel: ProcessChannel, call: CapturedCall, name: str, entry: MockEntry) -> Json:
    """Structured content is an object, so the official servers put any other value under `result`."""
    text = entry.error or as_text(entry.result)
    result = {"content": [{"type": "text", "text": text}], "isError": bool(entry.error)}
    if not entry.error:
        is_whole = isinstance(entry.result, dict) and (
            name not in channel.tools_with_wrapped_result or entry.result.keys() == {"result"}
        )
        result["structuredContent"] = entry.result if is_whole else {"result": entry.result}
    if "protocol" in call.request():
        result["resultType"] = "complete"
    return result

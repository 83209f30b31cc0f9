"""Reads the tool calls and results of an agent's own calls in the Responses format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentgate.canonical import Json
from agentgate.llm.wires import tool_calls
from agentgate.llm.wires.output_tools import find_output_tools
from agentgate.llm.wires.readings import JoinedStream, ModelToolCall, OfferedTool, RequestReading, ToolResult
from agentgate.llm.wires.tool_calls import describe_unknown, read_call, read_result

NAMED_CALLS = ("function_call", "custom_tool_call", "mcp_call", "mcp_approval_request")
BUILT_IN_CALLS = {
    "web_search_call": ("web_search", ("action",)),
    "file_search_call": ("file_search", ("queries",)),
    "code_interpreter_call": ("code_interpreter", ("code",)),
    "image_generation_call": ("image_generation", ("revised_prompt",)),
    "computer_call": ("computer", ("action", "actions")),
    "local_shell_call": ("local_shell", ("action",)),
    "shell_call": ("shell", ("action",)),
    "apply_patch_call": ("apply_patch", ("operation",)),
    "tool_search_call": ("tool_search", ("arguments",)),
    "clock_call": ("clock", ()),
    "program": ("programmatic_tool_calling", ("code",)),
    "video_metadata_call": ("video_read", ("file_id", "video_id")),
    "video_read_call": ("video_read", ("file_id", "video_id", "start_seconds", "end_seconds")),
    "multi_agent_call": ("multi_agent", ("action", "arguments")),
}
"""Each item that calls a built-in tool, with how that tool's type begins and its arguments' fields."""
RESULT_ITEMS = frozenset(
    {
        "function_call_output",
        "custom_tool_call_output",
        "computer_call_output",
        "local_shell_call_output",
        "shell_call_output",
        "apply_patch_call_output",
        "tool_search_output",
        "clock_call_output",
        "program_output",
        "video_metadata_call_output",
        "video_read_call_output",
        "multi_agent_call_output",
        "mcp_approval_response",
    }
)
HARMLESS_ITEMS = frozenset(
    {
        "message",
        "agent_message",
        "reasoning",
        "reasoning_deadline",
        "current_time_reminder",
        "additional_tools",
        "compaction",
        "configuration_update",
        "mcp_list_tools",
    }
)
MESSAGE_PARTS = ("output_text", "refusal", "reasoning_text", "output_audio")
CLOSING_EVENTS = ("response.completed", "response.incomplete", "response.failed")
KNOWN_EVENT_SUBJECTS = frozenset(
    {
        "created",
        "queued",
        "in_progress",
        "completed",
        "incomplete",
        "failed",
        "output_item",
        "content_part",
        "output_text",
        "refusal",
        "audio",
        "compaction",
        "reasoning",
        "reasoning_text",
        "reasoning_summary_part",
        "reasoning_summary_text",
        "steer",
        "function_call_arguments",
        "custom_tool_call_input",
        "code_interpreter_call",
        "code_interpreter_call_code",
        "file_search_call",
        "web_search_call",
        "image_generation_call",
        "shell_call_command",
        "shell_call_output_content",
        "mcp_call",
        "mcp_call_arguments",
        "mcp_list_tools",
        "content_part_buffer",
        "error",
        "keepalive",
        "ping",
    }
)
"""What events are about, which is their type's first word after `response.`. Only items hold new calls."""

# The hosted tools whose result is in the call's own item, with the field that holds it.
_RESULT_FIELDS = {
    "web_search_call": "results",
    "file_search_call": "results",
    "code_interpreter_call": "outputs",
    "image_generation_call": "status",
    "mcp_call": "output",
}
_ALWAYS_HOSTED = (*_RESULT_FIELDS, "clock_call", "program", "multi_agent_call")
_CLIENT_TOOLS = (
    "function",
    "custom",
    "namespace",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
)
_ARGUMENT_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.mcp_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}


def read_request(body: Json) -> RequestReading:
    """Read a request's body, or a WebSocket's `response.create` message."""
    given = body.get("input") or []
    items: list[Json] = [{"role": "user", "content": given}] if isinstance(given, str) else given
    tools = [*(body.get("tools") or ()), *(tool for item in items for tool in item.get("tools") or ())]
    functions = [tool for tool in tools if tool.get("type") == "function"]
    offered = [OfferedTool(tool.get("name", ""), tool.get("description") or "") for tool in functions]
    conversation = body.get("conversation") or ""
    if isinstance(conversation, dict):
        conversation = conversation["id"]
    # Azure's agents, like stored prompts, keep their tools on the server.
    is_stored = bool(conversation or body.get("prompt") or body.get("agent") or body.get("agent_reference"))
    has_hosted = any(tool.get("type") not in _CLIENT_TOOLS for tool in tools)
    history, results = tool_calls.pair_results(_read_items(body, items, []))
    forced = body.get("tool_choice") in ("required", "any")
    return RequestReading(
        offered_tools=bool(tools) or is_stored,
        results=results,
        history=tuple(call for call in history if not call.hosted),
        messages=items,
        user_texts=tool_calls.list_user_texts(items),
        previous_id=body.get("previous_response_id") or "",
        conversation_id=conversation,
        output_tools=find_output_tools(offered, forced=forced),
        uses_stored_state=is_stored or has_hosted,
    )


def read_output(request: Json, body: Json) -> tuple[tuple[ModelToolCall, ...], tuple[ToolResult, ...], str]:
    """Return a response's calls, the results of earlier hosted calls, and what was not understood."""
    unread: list[str] = []
    # A response repeats the tools that it had, which for a stored prompt the request does not show.
    offering = request if request.get("tools") else body
    calls, results = tool_calls.attach_hosted_results(_read_items(offering, body["output"], unread))
    if body.get("status") in ("queued", "in_progress"):
        unread.append("a response that goes on in the background")
    return calls, results, next(iter(unread), "")


def join_stream(events: Sequence[Json]) -> JoinedStream:
    """Join the items of a stream. Some servers do not repeat them in its closing event."""
    body: dict[str, Json] = {}
    items: list[dict[str, Json]] = []
    unfinished: dict[Json, dict[str, Json]] = {}
    closed = False
    unread = ""
    for event in events:
        event_type = str(event.get("type"))
        position = event.get("output_index")
        if event_type == "response.output_item.added":
            unfinished[position] = event["item"] | {"status": "incomplete"}
            items.append(unfinished[position])
        elif event_type == "response.output_item.done":
            started = unfinished.pop(position, None)
            if started is not None and _is_same_item(started, event["item"]):
                started.clear()
                started.update(event["item"])
            else:
                items.append(event["item"])
        elif event_type in _ARGUMENT_DELTAS and position in unfinished:
            key = _ARGUMENT_DELTAS[event_type]
            unfinished[position][key] = (unfinished[position].get(key) or "") + event["delta"]
        elif event_type in ("response.created", *CLOSING_EVENTS):
            body = event["response"]
            closed = event_type in CLOSING_EVENTS
            if closed:
                items = _merge_items(items, body.get("output") or [])
        elif event_type.removeprefix("response.").partition(".")[0] not in KNOWN_EVENT_SUBJECTS:
            unread = describe_unknown("a stream event", event_type)
        elif event_type.endswith("_arguments.done") and position in unfinished:
            unfinished[position]["arguments"] = event["arguments"]
        elif event_type.startswith("response.function_call_arguments.") and not items:
            unread = "the arguments of a call that the stream never announced"
    if not closed:
        body = body | {"status": "incomplete"}
    return JoinedStream(body | {"output": items}, closed, unread)


def _merge_items(streamed: Sequence[Json], final: Sequence[Json]) -> list[Json]:
    """Return the streamed items, each replaced by its final form, and then those that were never streamed."""
    left = list(final)
    merged = []
    for item in streamed:
        match = next((other for other in left if _is_same_item(item, other)), None)
        if match is not None:
            left.remove(match)
        merged.append(match or item)
    return merged + left


def _is_same_item(first: Json, second: Json) -> bool:
    # An item's own id is no help for a call: some gateways make a new one for each event.
    if first.get("type") != second.get("type"):
        return False
    keys = ("call_id", "name") if first.get("call_id") else ("id", "name")
    return all(first[key] == second[key] for key in keys if first.get(key) and second.get(key))


def _read_items(
    request: Json, items: Sequence[Json], unread: list[str]
) -> Iterator[ModelToolCall | ToolResult]:
    return tool_calls.read_each(items, lambda item: _read_item(request, item, unread), unread)


def _read_item(request: Json, item: Json, unread: list[str]) -> Iterator[ModelToolCall | ToolResult]:
    item_type = item.get("type") or "message"
    if item_type in NAMED_CALLS or item_type in BUILT_IN_CALLS:
        call = _read_call_item(request, item)
        yield call
        if item_type in _RESULT_FIELDS and item.get("status") in (None, "completed", "failed"):
            failed = bool(item.get("error")) or item.get("status") == "failed"
            value = item.get("error") or item.get(_RESULT_FIELDS[item_type])
            yield read_result(call.id, call.name, value, failed=failed)
    elif item_type == "mcp_approval_response":
        if not item.get("approve"):
            reason = item.get("reason") or "the call was not approved"
            yield read_result(item.get("approval_request_id"), "", reason, failed=True)
    elif item_type in RESULT_ITEMS:
        value = item.get("output", item.get("result", item.get("tools")))
        failed = item.get("status") in ("failed", "incomplete")
        yield read_result(item.get("call_id") or _find_call_id(item), item.get("name"), value, failed=failed)
    elif item_type not in HARMLESS_ITEMS:
        unread.append(describe_unknown("an output item", item_type))
    elif item_type == "message" and isinstance(item.get("content"), list):
        types = [part.get("type") for part in item["content"]]
        unread += [describe_unknown("a content part", name) for name in types if name not in MESSAGE_PARTS]


def _find_call_id(result_item: Json) -> Json:
    # Only a local shell's output gives its call's id as its own.
    return result_item.get("id") if result_item["type"] == "local_shell_call_output" else ""


def _read_call_item(request: Json, item: Json) -> ModelToolCall:
    item_type = item["type"]
    call_id = item.get("call_id") or item.get("id")
    in_container = str((item.get("environment") or {}).get("type")).startswith("container")
    hosted = item_type in _ALWAYS_HOSTED or item.get("execution") == "server" or in_container
    if item_type == "custom_tool_call":
        return read_call(call_id, item["name"], {"input": item.get("input")})
    if item_type in NAMED_CALLS:
        cut_off = item.get("status") == "incomplete"
        call = read_call(call_id, item["name"], item.get("arguments"), hosted=hosted, cut_off=cut_off)
        return replace(call, approval_id=item.get("approval_request_id") or "")
    tool, fields = BUILT_IN_CALLS[item_type]
    offered_types = (str(offered.get("type")) for offered in request.get("tools") or ())
    name = next((offered for offered in offered_types if offered.startswith(tool)), tool)
    arguments = {key: item[key] for key in fields if item.get(key) is not None}
    values = list(arguments.values())
    if len(values) == 1 and isinstance(values[0], dict):
        arguments = values[0]
    return read_call(call_id, name, arguments, hosted=hosted)

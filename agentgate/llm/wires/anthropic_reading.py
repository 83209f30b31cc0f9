"""Reads the tool calls and results of an agent's own calls to Anthropic's Messages API."""

from collections.abc import Iterator, Sequence

from agentgate.canonical import Json
from agentgate.llm.wires import tool_calls
from agentgate.llm.wires.output_tools import find_output_tools
from agentgate.llm.wires.readings import JoinedStream, ModelToolCall, OfferedTool, RequestReading, ToolResult
from agentgate.llm.wires.tool_calls import describe_unknown, read_call, read_result

CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
RESULT_BLOCKS = frozenset(
    {
        "tool_result",
        "mcp_tool_result",
        "web_search_tool_result",
        "web_fetch_tool_result",
        "advisor_tool_result",
        "code_execution_tool_result",
        "bash_code_execution_tool_result",
        "text_editor_code_execution_tool_result",
        "tool_search_tool_result",
    }
)
HARMLESS_BLOCKS = frozenset(
    {
        "text",
        "thinking",
        "redacted_thinking",
        "container_upload",
        "compaction",
        "fallback",
        "mcp_tool_listing",
    }
)
HARMLESS_DELTAS = ("text_delta", "citations_delta", "thinking_delta", "signature_delta", "compaction_delta")

# The tools that have a type of Anthropic's, and that the agent still runs itself.
_CLIENT_TOOL_PREFIXES = ("custom", "bash_", "text_editor_", "computer_", "memory_")
# The `code_execution` tool of a request is called under these names.
_CODE_EXECUTION_NAMES = ("bash_code_execution", "text_editor_code_execution")


def read_request(body: Json) -> RequestReading:
    """Read a Messages request."""
    tools = body.get("tools") or ()
    offered = [OfferedTool(tool["name"], tool.get("description") or "") for tool in tools if "name" in tool]
    messages = body.get("messages") or ()
    contents = [message["content"] for message in messages if isinstance(message.get("content"), list)]
    blocks = [block for content in contents for block in content]
    history, results = tool_calls.pair_results(_read_blocks(blocks, []))
    has_hosted = bool(body.get("mcp_servers")) or not all(
        (tool.get("type") or "custom").startswith(_CLIENT_TOOL_PREFIXES) for tool in tools
    )
    forced = (body.get("tool_choice") or {}).get("type") == "any"
    return RequestReading(
        offered_tools=bool(tools) or has_hosted,
        results=results,
        history=tuple(call for call in history if not call.hosted),
        messages=messages,
        user_texts=tool_calls.list_user_texts(messages),
        output_tools=find_output_tools(offered, forced=forced),
        uses_stored_state=has_hosted,
    )


def read_content(body: Json) -> tuple[tuple[ModelToolCall, ...], tuple[ToolResult, ...], str]:
    """Return a response's calls, the results of earlier hosted calls, and what was not understood."""
    unread: list[str] = []
    calls, results = tool_calls.attach_hosted_results(_read_blocks(body["content"], unread))
    if body.get("stop_reason") == "tool_use" and not calls:
        unread.append("an answer that ends in tool calls and shows none")
    return calls, results, next(iter(unread), "")


def join_stream(events: Sequence[Json]) -> JoinedStream:
    """Join a stream's blocks. After a fallback to another model, a new block takes an earlier one's index."""
    body: dict[str, Json] = {}
    blocks: list[dict[str, Json]] = []
    blocks_by_index: dict[int, dict[str, Json]] = {}
    closed = False
    unread = ""
    for event in events:
        match event.get("type"):
            case "message_start":
                body = dict(event["message"])
                blocks += body.get("content") or ()
            case "content_block_start":
                blocks.append(event["content_block"] | {"incomplete": True})
                blocks_by_index[event["index"]] = blocks[-1]
                closed = False
            case "content_block_delta":
                unread = _apply_delta(event["delta"], blocks_by_index[event["index"]]) or unread
            case "content_block_stop":
                blocks_by_index[event["index"]]["incomplete"] = bool(event.get("incomplete"))
            case "message_delta":
                # The counts are cumulative, and null where they have not changed.
                usage = event.get("usage") or {}
                changed = {name: count for name, count in usage.items() if count is not None}
                body |= event["delta"] | {"usage": (body.get("usage") or {}) | changed}
                # The answer is whole once it has a stop reason, and LiteLLM reads no further.
                closed = bool(body.get("stop_reason"))
            case "message_stop":
                closed = True
            case "ping" | "error":
                pass
            case event_type:
                unread = describe_unknown("a stream event", event_type)
    return JoinedStream(body | {"content": blocks}, closed, unread)


def _apply_delta(delta: Json, block: dict[str, Json]) -> str:
    """Add a streamed piece to its block. Return why it could not be read, or nothing."""
    if delta["type"] == "input_json_delta":
        block["streamed_input"] = block.get("streamed_input", "") + delta["partial_json"]
    elif delta["type"] == "text_delta":
        block["text"] = block.get("text", "") + delta.get("text", "")
    elif delta["type"] not in HARMLESS_DELTAS:
        return describe_unknown("a stream delta", delta["type"])
    return ""


def _read_blocks(blocks: Sequence[Json], unread: list[str]) -> Iterator[ModelToolCall | ToolResult]:
    return tool_calls.read_each(blocks, lambda block: _read_block(block, unread), unread)


def _read_block(block: Json, unread: list[str]) -> Iterator[ModelToolCall | ToolResult]:
    block_type = block.get("type")
    if block_type in CALL_BLOCKS:
        name = block["name"]
        if block_type == "server_tool_use" and name in _CODE_EXECUTION_NAMES:
            name = "code_execution"
        arguments = block.get("streamed_input") or block.get("input") or None
        hosted = block_type != "tool_use"
        yield read_call(
            block.get("id"), name, arguments, hosted=hosted, cut_off=bool(block.get("incomplete"))
        )
    elif block_type in RESULT_BLOCKS:
        content = block.get("content")
        is_error_block = isinstance(content, dict) and str(content.get("type")).endswith("_error")
        failed = bool(block.get("is_error")) or is_error_block
        yield read_result(block.get("tool_use_id"), "", _drop_ciphertext(content), failed=failed)
    elif block_type not in HARMLESS_BLOCKS:
        unread.append(describe_unknown("a content block", block_type))


def _drop_ciphertext(content: Json) -> Json:
    """Leave out the encrypted pages of search results, which are large and which only Anthropic can read."""
    if not isinstance(content, list):
        return content
    return [{key: value for key, value in entry.items() if key != "encrypted_content"} for entry in content]

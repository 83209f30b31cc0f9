"""Reads the tool calls and results of an agent's own calls to Bedrock's Converse API."""

from collections.abc import Iterator, Sequence

from agentgate.canonical import Json
from agentgate.llm.wires import tool_calls
from agentgate.llm.wires.output_tools import find_output_tools
from agentgate.llm.wires.readings import JoinedStream, ModelToolCall, OfferedTool, RequestReading, ToolResult
from agentgate.llm.wires.tool_calls import describe_unknown, read_call, read_result

EVENT_TYPES = frozenset(
    {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata"}
)
HARMLESS_BLOCKS = frozenset(
    {"text", "image", "document", "video", "audio", "guardContent", "cachePoint", "reasoningContent"}
    | {"citationsContent", "searchResult", "toolAddition", "toolRemoval"}
)
HARMLESS_DELTAS = frozenset({"text", "reasoningContent", "citation", "image"})


def read_request(body: Json) -> RequestReading:
    """Read a Converse request."""
    config = body.get("toolConfig") or {}
    tools = config.get("tools") or ()
    specs = [tool["toolSpec"] for tool in tools if "toolSpec" in tool]
    offered = [OfferedTool(spec["name"], spec.get("description") or "") for spec in specs]
    messages = body.get("messages") or ()
    blocks = [block for message in messages for block in message["content"]]
    history, results = tool_calls.pair_results(_read_blocks(blocks, []))
    # A stored prompt, which takes variables in place of messages, may declare tools of its own.
    uses_stored_state = "promptVariables" in body or not messages or any("systemTool" in it for it in tools)
    # Claude's own tools, such as the one for computer use, are declared in its own terms.
    has_other_tools = bool((body.get("additionalModelRequestFields") or {}).get("tools"))
    forced = bool((config.get("toolChoice") or {}).keys() & {"any", "tool"})
    return RequestReading(
        offered_tools=bool(tools) or has_other_tools or uses_stored_state,
        results=results,
        history=tuple(call for call in history if not call.hosted),
        messages=messages,
        user_texts=tool_calls.list_user_texts(messages),
        output_tools=find_output_tools(offered, forced=forced),
        uses_stored_state=uses_stored_state,
    )


def read_content(body: Json) -> tuple[tuple[ModelToolCall, ...], tuple[ToolResult, ...], str]:
    """Return a response's calls, the results of earlier hosted calls, and what was not understood."""
    unread: list[str] = []
    blocks = body["output"]["message"]["content"]
    calls, results = tool_calls.attach_hosted_results(_read_blocks(blocks, unread))
    if body.get("stopReason") == "tool_use" and not calls:
        unread.append("an answer that ends in tool calls and shows none")
    return calls, results, next(iter(unread), "")


def join_stream(events: Sequence[Json]) -> JoinedStream:
    """Join a stream's tool calls and results. Its text is left out."""
    body: dict[str, Json] = {}
    blocks: list[dict[str, Json]] = []
    blocks_by_index: dict[int, dict[str, Json]] = {}
    unread = ""
    for event_type, payload in (item for event in events for item in event.items()):
        if event_type == "contentBlockStart":
            blocks.append({kind: start | {"incomplete": True} for kind, start in payload["start"].items()})
            blocks_by_index[payload["contentBlockIndex"]] = blocks[-1]
        elif event_type == "contentBlockDelta":
            block = blocks_by_index.get(payload.get("contentBlockIndex"), {})
            unread = _apply_delta(payload["delta"], block) or unread
        elif event_type == "contentBlockStop":
            for content in blocks_by_index.get(payload.get("contentBlockIndex"), {}).values():
                content["incomplete"] = False
        elif event_type in ("messageStop", "metadata"):
            body |= payload
        elif event_type not in ("messageStart", "error"):
            unread = describe_unknown("a stream event", event_type)
    return JoinedStream(body | {"output": {"message": {"content": blocks}}}, "stopReason" in body, unread)


def _apply_delta(delta: Json, block: dict[str, Json]) -> str:
    """Add a streamed piece to its block. Return why it could not be read, or nothing."""
    for kind, piece in delta.items():
        if kind == "toolUse" and kind in block:
            block[kind]["input"] = block[kind].get("input", "") + piece["input"]
        elif kind == "toolResult" and kind in block:
            block[kind]["content"] = [*block[kind].get("content", ()), *piece]
        elif kind not in HARMLESS_DELTAS:
            return describe_unknown("a stream delta", kind)
    return ""


def _read_blocks(blocks: Sequence[Json], unread: list[str]) -> Iterator[ModelToolCall | ToolResult]:
    for kind, content in (item for block in blocks for item in block.items()):
        if kind == "toolUse":
            yield read_call(
                content.get("toolUseId"),
                content["name"],
                content.get("input"),
                hosted=content.get("type") == "server_tool_use",
                cut_off=bool(content.get("incomplete")),
            )
        elif kind == "toolResult":
            value = _read_result_content(content.get("content") or ())
            yield read_result(content.get("toolUseId"), "", value, failed=content.get("status") == "error")
        elif kind not in HARMLESS_BLOCKS:
            unread.append(describe_unknown("a content block", kind))


def _read_result_content(parts: Sequence[Json]) -> Json:
    """Return a result's one JSON value, or its text, or else its parts as they are."""
    if len(parts) == 1 and "json" in parts[0]:
        return parts[0]["json"]
    if all("text" in part for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts

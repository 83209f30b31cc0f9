"""Google's Interactions format, which agents call and agentgate only reads."""

from collections.abc import Iterator, Sequence

from agentgate.canonical import Json
from agentgate.llm.wires import base, tool_calls
from agentgate.llm.wires.base import WireReader
from agentgate.llm.wires.output_tools import find_output_tools
from agentgate.llm.wires.readings import (
    JoinedStream,
    ModelToolCall,
    OfferedTool,
    RequestReading,
    ResponseReading,
    ToolResult,
)
from agentgate.llm.wires.tool_calls import describe_unknown, read_call, read_result

TOOLS = frozenset(
    {
        "function",
        "mcp_server_tool",
        "code_execution",
        "file_search",
        "google_maps",
        "google_search",
        "processing",
        "retrieval",
        "tool_search",
        "url_context",
    }
)
"""Each has the steps `<tool>_call` and `<tool>_result`."""
HARMLESS_STEPS = frozenset({"model_output", "thought", "user_input", "system_input"})
CONTENT_TYPES = frozenset({"text", "image", "audio", "video", "document"})
HARMLESS_DELTAS = CONTENT_TYPES | {
    "thought_signature",
    "thought_summary",
    "text_annotation_delta",
    "image_annotation_delta",
}
HARMLESS_EVENTS = ("step.stop", "interaction.status_update", "error")


class InteractionsFormat(WireReader):
    """The format of `/interactions`."""

    completion_path = r"/v1\w*/(?:projects/[^/]+/locations/[^/]+/)?interactions"

    def read_request(self, body: Json) -> RequestReading:
        given = body.get("input") or []
        if isinstance(given, str):
            given = {"type": "text", "text": given}
        steps = [given] if isinstance(given, dict) else given
        tools = body.get("tools") or ()
        offered = [
            OfferedTool(tool["name"], tool.get("description") or "") for tool in tools if "name" in tool
        ]
        history, results = tool_calls.pair_results(_read_steps(steps, []))
        is_stored = bool(body.get("agent") or body.get("cached_content"))
        forced = (body.get("generation_config") or {}).get("tool_choice") == "any"
        user_steps = [step for step in steps if step.get("type") in ("text", "user_input")]
        return RequestReading(
            offered_tools=bool(tools) or is_stored,
            results=results,
            history=tuple(call for call in history if not call.hosted),
            messages=steps,
            user_texts=tuple(tool_calls.extract_text(step.get("content", step)) for step in user_steps),
            previous_id=body.get("previous_interaction_id") or "",
            output_tools=find_output_tools(offered, forced=forced),
            uses_stored_state=is_stored or any(tool.get("type") != "function" for tool in tools),
        )

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        status = body["status"]
        unread: list[str] = []
        calls, results = tool_calls.attach_hosted_results(_read_steps(body.get("steps") or (), unread))
        if status in ("in_progress", "queued"):
            unread.append("an interaction that goes on in the background")
        if body.get("outputs"):
            unread.append("an interaction in the older form that has `outputs`")
        if status == "requires_action" and not calls:
            unread.append("an answer that ends in tool calls and shows none")
        error = None
        if status == "failed":
            error = {"message": "the interaction failed"} | next(iter(body.get("errors") or ()), {})
        usage = body.get("usage") or {}
        tokens = base.build_tokens(
            label,
            [usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")],
            [usage.get("total_output_tokens"), usage.get("total_thought_tokens")],
            usage.get("total_cached_tokens"),
        )
        model, response_id = base.parse_text(body.get("model")), base.parse_text(body.get("id"))
        return ResponseReading(calls, (tokens,), model, response_id, results, error, next(iter(unread), ""))

    def read_text(self, body: Json) -> str:
        outputs = [step for step in body["steps"] if step["type"] == "model_output"]
        return "".join(tool_calls.extract_text(step.get("content")) for step in outputs)

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        body: dict[str, Json] = {}
        steps: list[dict[str, Json]] = []
        steps_by_index: dict[int, dict[str, Json]] = {}
        closed = False
        unread = ""
        for event in events:
            event_type = event.get("event_type")
            if event_type == "step.start":
                steps.append(dict(event["step"]))
                steps_by_index[event["index"]] = steps[-1]
            elif event_type == "step.delta":
                unread = _apply_delta(event["delta"], steps_by_index[event["index"]]) or unread
            elif event_type in ("interaction.created", "interaction.completed"):
                body |= event["interaction"]
                closed = event_type == "interaction.completed"
            elif event_type not in HARMLESS_EVENTS:
                unread = describe_unknown("a stream event", event_type)
        streamed = {_identify_step(step) for step in steps}
        steps += [step for step in body.get("steps") or () if _identify_step(step) not in streamed]
        if not closed:
            body["status"] = "incomplete"
        return JoinedStream(body | {"steps": steps}, closed, unread)


def _identify_step(step: Json) -> tuple[Json, ...]:
    return step.get("type"), step.get("id"), step.get("call_id"), step.get("name")


def _apply_delta(delta: Json, step: dict[str, Json]) -> str:
    """Add a streamed piece to its step. Return why it could not be read, or nothing."""
    if delta["type"] == "arguments_delta":
        earlier = step["arguments"] if isinstance(step.get("arguments"), str) else ""
        step["arguments"] = earlier + (delta.get("arguments") or "")
    elif delta["type"] == step["type"]:
        step |= delta
    elif delta["type"] == "text":
        step["content"] = [*(step.get("content") or ()), delta]
    elif delta["type"] not in HARMLESS_DELTAS:
        return describe_unknown("a stream delta", delta["type"])
    return ""


def _read_steps(steps: Sequence[Json], unread: list[str]) -> Iterator[ModelToolCall | ToolResult]:
    return tool_calls.read_each(steps, lambda step: _read_step(step, unread), unread)


def _read_step(step: Json, unread: list[str]) -> Iterator[ModelToolCall | ToolResult]:
    step_type = str(step.get("type"))
    tool, _, role = step_type.rpartition("_")
    if tool in TOOLS and role == "call":
        name = step.get("name") or tool
        yield read_call(step.get("id"), name, step.get("arguments"), hosted=tool != "function")
    elif tool in TOOLS and role == "result":
        failed = bool(step.get("is_error"))
        yield read_result(step.get("call_id"), step.get("name"), step.get("result"), failed=failed)
    elif step_type not in HARMLESS_STEPS:
        unread.append(describe_unknown("a step", step_type))
    elif step_type == "model_output":
        types = [part.get("type") for part in step.get("content") or ()]
        unread += [describe_unknown("a content part", name) for name in types if name not in CONTENT_TYPES]

"""Every type that the official SDKs define for a reply is either read or known to be harmless.

When an SDK adds one, its test fails here. Until then, an exchange that holds it counts as unread.
"""

import typing

from anthropic import types as anthropic
from anthropic.types import beta as anthropic_beta
from google.genai import interactions as google_interactions
from google.genai import types as google
from groq.types import chat as groq
from openai.types import beta as openai_beta
from openai.types import chat, responses

from agentgate.llm.providers.anthropic import AnthropicFormat
from agentgate.llm.wires import (
    anthropic_reading,
    chat_reading,
    gemini_reading,
    interactions,
    responses_reading,
)


def list_members(union):
    union = getattr(union, "__value__", union)
    origin = typing.get_origin(union)
    if origin is typing.Annotated:
        return list_members(typing.get_args(union)[0])
    if origin in (None, typing.Literal):
        return [union]
    return [member for argument in typing.get_args(union) for member in list_members(argument)]


def list_types(*unions, key="type"):
    fields = [member.model_fields[key] for union in unions for member in list_members(union)]
    literals = [literal for field in fields for literal in list_members(field.annotation)]
    names = {name for literal in literals for name in typing.get_args(literal)} - {"UNKNOWN"}
    assert names
    return names


def test_responses_items():
    read = {
        *responses_reading.NAMED_CALLS,
        *responses_reading.BUILT_IN_CALLS,
        *responses_reading.RESULT_ITEMS,
    }
    defined = list_types(responses.ResponseOutputItem, openai_beta.BetaResponseOutputItem)
    assert defined == read | responses_reading.HARMLESS_ITEMS
    parts = responses.ResponseOutputMessage.model_fields["content"].annotation
    assert list_types(parts) <= set(responses_reading.MESSAGE_PARTS)


def test_each_built_in_tool_of_responses_has_an_item_that_bears_its_name():
    beginnings = tuple(tool for tool, _ in responses_reading.BUILT_IN_CALLS.values())
    unmatched = {name for name in list_types(responses.Tool) if not name.startswith(beginnings)}
    assert unmatched == {"function", "custom", "namespace", "mcp"}


def test_responses_events_over_http_and_websocket():
    for name in list_types(responses.ResponseStreamEvent, responses.ResponsesServerEvent):
        event = {"type": name, "response": {}, "item": {"type": "message"}, "delta": "", "arguments": ""}
        opening = {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message"}}
        assert not responses_reading.join_stream([opening, event]).unread, name


def test_chat_messages():
    assert list_types(chat.ChatCompletionMessageToolCallUnion) == set(chat_reading.CALL_TYPES)
    fields = {*chat.ChatCompletionMessage.model_fields, *groq.ChatCompletionMessage.model_fields}
    harmless = {"role", "content", "refusal", "audio", "reasoning"}
    assert fields == {*chat_reading.CALL_FIELDS, "annotations", *harmless}


def test_anthropic_blocks_deltas_and_events():
    read = {*anthropic_reading.CALL_BLOCKS, *anthropic_reading.RESULT_BLOCKS}
    defined = list_types(anthropic.ContentBlock, anthropic_beta.BetaContentBlock) | {"tool_result"}
    assert defined == read | anthropic_reading.HARMLESS_BLOCKS
    deltas = list_types(anthropic_beta.BetaRawContentBlockDelta)
    assert deltas == {"input_json_delta", *anthropic_reading.HARMLESS_DELTAS}
    fields = {"index": 0, "message": {}, "content_block": {}, "delta": {"type": "text_delta"}}
    for name in list_types(anthropic_beta.BetaRawMessageStreamEvent):
        events = [{"type": "content_block_start", **fields}, {"type": name, **fields}]
        assert not AnthropicFormat().join_stream(events).unread, name


def test_gemini_parts_and_tools():
    assert set(google.Part.model_fields) == gemini_reading.TOOL_PARTS | gemini_reading.HARMLESS_PARTS
    # No field of a reply is documented to show a call to an MCP server, so such a request is unread.
    assert set(google.Tool.model_fields) == gemini_reading.TRACED_TOOLS | gemini_reading.CLIENT_TOOLS | {
        "mcp_servers"
    }


def test_interactions_steps_deltas_and_events():
    read = {f"{tool}_{role}" for tool in interactions.TOOLS for role in ("call", "result")}
    assert list_types(google_interactions.Step) == read | interactions.HARMLESS_STEPS
    assert list_types(google_interactions.Content) == interactions.CONTENT_TYPES
    deltas = list_types(google_interactions.StepDeltaData)
    assert deltas - read == {"arguments_delta", *interactions.HARMLESS_DELTAS}
    events = list_types(google_interactions.InteractionSSEEvent, key="event_type")
    joined = {"interaction.created", "interaction.completed", "step.start", "step.delta"}
    assert events == {*joined, *interactions.HARMLESS_EVENTS}

"""Anthropic's Messages format, which Bedrock and Vertex also serve."""

import re
from collections.abc import Mapping, Sequence

from agentgate.canonical import Json
from agentgate.llm import schemas
from agentgate.llm.content import ContentPart, Pdf
from agentgate.llm.schemas import SchemaNode
from agentgate.llm.types import Completion, FinishReason, Prompt
from agentgate.llm.wires import anthropic_reading, base
from agentgate.llm.wires.base import WireFormat, WireRequest, omit_none
from agentgate.llm.wires.readings import JoinedStream, RequestReading, ResponseReading
from agentgate.net.errors import ErrorKind, has_out_of_credit_code
from agentgate.records.reply import TokenCounts

_API_VERSION = "2026-10-21"
# The current version refuses these parameters for every model, so a request with one uses the older version.
_SAMPLING_PARAMETERS = {"temperature", "top_p", "top_k"}
_API_VERSION_WITH_SAMPLING = "2023-06-01"
# The API requires a limit, and thinking counts against it.
_DEFAULT_MAX_TOKENS = 8192
_FINISH_REASONS = {
    "end_turn": FinishReason.STOP,
    "tool_use": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "refusal": FinishReason.REFUSED,
    "schema_enforcement_failed": FinishReason.BAD_FORMAT,
}
_OUT_OF_CREDIT_MESSAGE = re.compile(r"credit balance is too low|reached your specified .*usage limits")


class AnthropicFormat(WireFormat):
    """The format of `/v1/messages`."""

    completion_path = "/v1/messages"

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        sampling = prompt.sampling
        system, turns = base.split_system_prompt(prompt)
        output_config = omit_none(effort=sampling.reasoning_effort)
        if prompt.schema is not None:
            output_config["format"] = {"type": "json_schema", "schema": to_anthropic_schema(prompt.schema)}
        body = omit_none(
            model=model,
            max_tokens=sampling.max_tokens or _DEFAULT_MAX_TOKENS,
            system=system or None,
            messages=base.expand_tool_steps(base.convert_parts(turns, _build_part), _build_tool_step),
            tools=[base.declare_tool(tool, "input_schema") for tool in prompt.tools] or None,
            output_config=output_config or None,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
        )
        version = _API_VERSION
        if {*body, *sampling.extra} & _SAMPLING_PARAMETERS:
            version = _API_VERSION_WITH_SAMPLING
        return WireRequest("/v1/messages", body, {"anthropic-version": version})

    def parse_completion(self, label: str, body: Json) -> Completion:
        blocks = body["content"]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        tool_blocks = [block for block in blocks if block["type"] == "tool_use"]
        calls = [base.parse_tool_call(block["name"], block["input"]) for block in tool_blocks]
        finish = _FINISH_REASONS.get(body["stop_reason"], FinishReason.OTHER)
        tokens = _parse_usage(label, body.get("usage") or {})
        return base.build_completion(text, calls, finish, tokens, body.get("model"), blocks)

    def read_request(self, body: Json) -> RequestReading:
        return anthropic_reading.read_request(body)

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        return anthropic_reading.join_stream(events)

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        calls, results, unread = anthropic_reading.read_content(body)
        return ResponseReading(
            calls=calls,
            tokens=_parse_iterations(label, body.get("usage") or {}),
            model_version=base.parse_text(body.get("model")),
            id=str(body.get("id") or ""),
            results=results,
            unread=unread,
        )

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        if has_out_of_credit_code(str(error.get("details"))):
            return ErrorKind.QUOTA
        if status == 400 and _OUT_OF_CREDIT_MESSAGE.search(str(error.get("message"))):
            return ErrorKind.QUOTA
        return None


def to_anthropic_schema(schema: Json) -> Json:
    """Rewrite a JSON Schema into the subset that Anthropic's structured output accepts."""

    def rewrite_node(node: SchemaNode) -> SchemaNode:
        node = schemas.keep_keywords(node, schemas.COMMON_KEYWORDS | {"allOf"})
        return schemas.forbid_extra_properties(node)

    return schemas.rewrite_schema(schema, rewrite_node)


def _parse_usage(label: str, usage: Json) -> TokenCounts | None:
    # Anthropic counts what it read from or wrote to its cache apart from the rest of the input.
    cached = usage.get("cache_read_input_tokens")
    cache_written = usage.get("cache_creation_input_tokens")
    inputs = [usage.get("input_tokens"), cached, cache_written]
    for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
    return base.build_tokens(label, inputs, [usage.get("output_tokens")], cached, cache_written, for_an_hour)


def _parse_iterations(label: str, usage: Json) -> tuple[TokenCounts | None, ...]:
    """Return the tokens of each pass of a model. The totals leave out compaction and other models' passes."""
    iterations = usage.get("iterations") or ()
    if all(iteration["type"] == "message" for iteration in iterations):
        return (_parse_usage(label, usage),)
    passes = list(iterations)
    if not any(iteration["type"] in ("message", "fallback_message") for iteration in iterations):
        passes.append(usage | {"type": "message"})
    provider = label.partition(":")[0]
    counts = []
    for one_pass in passes:
        if one_pass.get("input_tokens") == one_pass.get("output_tokens") == 0 and not _parse_usage(
            label, one_pass
        ):
            continue
        is_other_model = one_pass["type"] != "message" and one_pass.get("model")
        counts.append(_parse_usage(f"{provider}:{one_pass['model']}" if is_other_model else label, one_pass))
    return tuple(counts) or (None,)


def _build_tool_step(blocks: Json, results: list[Json]) -> list[Json]:
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    answers = [
        {"type": "tool_result", "tool_use_id": call_id, "content": it["text"], "is_error": it["failed"]}
        for call_id, it in zip(ids, results, strict=True)
    ]
    # The API may write an empty text, and refuses to be sent one.
    said = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    return [{"role": "assistant", "content": said}, {"role": "user", "content": answers}]


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not part.is_inline:
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    media_type, data = part.split_data()
    kind = "document" if isinstance(part, Pdf) else "image"
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}

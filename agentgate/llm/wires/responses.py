"""OpenAI's Responses format, for the models that accept tools, or any request, only there.

The error codes and the schema rules that it shares with Chat Completions are here too.
"""

import re
from collections.abc import Mapping, Sequence

from agentgate.canonical import Json
from agentgate.llm import schemas
from agentgate.llm.content import ContentPart, Pdf
from agentgate.llm.schemas import SchemaNode
from agentgate.llm.types import Completion, FinishReason, Prompt
from agentgate.llm.wires import base, responses_reading
from agentgate.llm.wires.base import WireFormat, WireRequest, omit_none
from agentgate.llm.wires.readings import JoinedStream, RequestReading, ResponseReading
from agentgate.net.errors import ErrorKind, has_out_of_credit_code
from agentgate.records.reply import TokenCounts

_INCOMPLETE_REASONS = {"max_output_tokens": FinishReason.LENGTH, "content_filter": FinishReason.REFUSED}
_STRICT_KEYWORDS = schemas.COMMON_KEYWORDS | schemas.RANGE_KEYWORDS | {"pattern"}
# Groq gives its daily limits the same code as its limits by the minute, so only the message tells.
_DAILY_LIMIT = re.compile(r"per day \([TR]PD\)")


class ResponsesFormat(WireFormat):
    """The format of `/v1/responses`. Nothing is stored on the provider's side."""

    completion_path = "/responses"

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        sampling = prompt.sampling
        # Tools are strict by default here, which would make every optional argument required.
        tools = [{"type": "function", **base.declare_tool(tool), "strict": False} for tool in prompt.tools]
        body = omit_none(
            model=model,
            input=base.expand_tool_steps(
                base.convert_parts(base.build_messages(prompt), _build_part), _build_tool_step
            ),
            store=False,
            tools=tools or None,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_output_tokens=sampling.max_tokens,
            reasoning=omit_none(effort=sampling.reasoning_effort) or None,
        )
        if prompt.schema is not None:
            schema, strict = to_strict_schema(prompt.schema)
            body["text"] = {
                "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": strict}
            }
        return WireRequest("/responses", body)

    def parse_completion(self, label: str, body: Json) -> Completion:
        items = body["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        finish = _parse_finish_reason(body)
        if refusal := "".join(part["refusal"] for part in parts if part["type"] == "refusal"):
            text = refusal
            finish = FinishReason.REFUSED
        else:
            text = "".join(part["text"] for part in parts if part["type"] == "output_text")
        calls = [
            base.parse_tool_call(item["name"], item["arguments"])
            for item in items
            if item["type"] == "function_call"
        ]
        tokens = _parse_usage(label, body.get("usage") or {})
        return base.build_completion(text, calls, finish, tokens, body.get("model"), items)

    def read_request(self, body: Json) -> RequestReading:
        return responses_reading.read_request(body)

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        return responses_reading.join_stream(events)

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        calls, results, unread = responses_reading.read_output(request, body)
        error = None
        if body.get("status") == "failed":
            error = {"message": "the response failed"} | (body.get("error") or {})
        return ResponseReading(
            calls=calls,
            tokens=(_parse_usage(label, body.get("usage") or {}),),
            model_version=base.parse_text(body.get("model")),
            id=str(body.get("id") or ""),
            results=results,
            error=error,
            unread=unread,
        )

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        return classify_openai_error(status, error)


def classify_openai_error(status: int, error: Mapping[str, Json]) -> ErrorKind | None:
    """Return what an OpenAI-compatible server's error means, where its status alone would mislead."""
    if has_out_of_credit_code(f"{error.get('type')} {error.get('code')}"):
        return ErrorKind.QUOTA
    if status == 429 and _DAILY_LIMIT.search(str(error.get("message"))):
        return ErrorKind.QUOTA
    if error.get("code") in ("model_not_found", "model_decommissioned"):
        return ErrorKind.NO_SUCH_MODEL
    # OpenRouter's moderation refuses one input with a 403, which says nothing about the key.
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and "flagged_input" in metadata:
        return ErrorKind.BAD_REQUEST
    return None


def to_strict_schema(schema: Json) -> tuple[Json, bool]:
    """Return the schema to send, and whether it is strict. What strict mode cannot express is unchanged."""
    original_nodes: list[SchemaNode] = []

    def tighten(node: SchemaNode) -> SchemaNode:
        original_nodes.append(node)
        node = schemas.forbid_extra_properties(schemas.keep_keywords(node, _STRICT_KEYWORDS))
        if "properties" not in node:
            return node
        # Strict mode requires every property. An answer with all of them still fits the original schema.
        return node | {"required": list(node["properties"])}

    strict_schema = schemas.rewrite_schema(schema, tighten)
    if schema.get("type") != "object" or any(map(_is_open_ended, original_nodes)):
        return schema, False
    return strict_schema, True


def _is_open_ended(node: SchemaNode) -> bool:
    if node.get("type") == "object":
        return "properties" not in node or bool(node.get("additionalProperties"))
    return not node.keys() & {"type", "enum", "anyOf", "$ref"}


def _parse_finish_reason(body: Json) -> FinishReason:
    reason = str((body.get("incomplete_details") or {}).get("reason"))
    if body["status"] == "completed":
        return FinishReason.STOP
    return _INCOMPLETE_REASONS.get(reason, FinishReason.OTHER)


def _parse_usage(label: str, usage: Json) -> TokenCounts | None:
    details = usage.get("input_tokens_details") or {}
    return base.build_tokens(
        label,
        [usage.get("input_tokens")],
        [usage.get("output_tokens")],
        details.get("cached_tokens"),
        details.get("cache_write_tokens"),
    )


def _build_tool_step(items: Json, results: list[Json]) -> list[Json]:
    """Nothing is stored, so no item is referred to by its id. Reasoning goes back only if it is whole."""
    said = []
    for item in items:
        if item["type"] == "function_call":
            said.append({key: item[key] for key in ("type", "call_id", "name", "arguments")})
        elif item["type"] == "message":
            said.append(
                {"role": "assistant", "content": "".join(it.get("text", "") for it in item["content"])}
            )
        elif item.get("encrypted_content"):
            said.append(item)
    ids = [item["call_id"] for item in items if item["type"] == "function_call"]
    return said + [
        {"type": "function_call_output", "call_id": call_id, "output": base.format_tool_result(result)}
        for call_id, result in zip(ids, results, strict=True)
    ]


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if isinstance(part, Pdf):
        return {"type": "input_file", "filename": part.name, "file_data": part.url}
    return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}

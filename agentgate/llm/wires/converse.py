"""Amazon Bedrock's Converse format, which is the same for every maker's models."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from agentgate.canonical import Json, digest, to_json
from agentgate.llm.content import ContentPart, Pdf, read_parts
from agentgate.llm.types import Completion, Embeddings, FinishReason, Prompt, ProviderError
from agentgate.llm.wires import base, converse_reading
from agentgate.llm.wires.anthropic import to_anthropic_schema
from agentgate.llm.wires.base import EmbeddingFormat, WireFormat, WireRequest, omit_none
from agentgate.llm.wires.readings import JoinedStream, RequestReading, ResponseReading
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import TokenCounts

_FINISH_REASONS = {
    "end_turn": FinishReason.STOP,
    "tool_use": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "guardrail_intervened": FinishReason.REFUSED,
    "content_filtered": FinishReason.REFUSED,
    "malformed_tool_use": FinishReason.BAD_TOOL_CALL,
    "malformed_model_output": FinishReason.BAD_FORMAT,
}
_MENTIONS_OUTPUT_FORMAT = re.compile(r"output_?config|text_?format|structured output|json_?schema", re.I)
_UNKNOWN_MODEL_MESSAGE = re.compile(r"model identifier is invalid|on-demand throughput isn.t supported")


@dataclass(frozen=True)
class ConverseFormat(EmbeddingFormat):
    """The format of Converse and ConverseStream. Embeddings are asked of Amazon's Titan models."""

    completion_path = "/model/[^/]+/converse(?:-stream)?"
    embedding_path = "/model/[^/]*embed[^/]*/invoke"

    enforces_schema: bool = True
    """Only some models take a schema. The others are asked for JSON in words."""

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        sampling = prompt.sampling
        output_config = omit_none(effort=sampling.reasoning_effort)
        if prompt.schema is not None and self.enforces_schema:
            output_config["textFormat"] = _build_text_format(prompt.schema)
        elif prompt.schema is not None:
            instruction = f"Reply with only JSON that fits this JSON Schema:\n{to_json(prompt.schema)}"
            prompt = replace(prompt, system=f"{prompt.system}\n\n{instruction}".strip())
        system, turns = base.split_system_prompt(prompt)
        limits = omit_none(
            maxTokens=sampling.max_tokens, temperature=sampling.temperature, topP=sampling.top_p
        )
        body = omit_none(
            messages=_build_messages(turns),
            inferenceConfig=limits or None,
            outputConfig=output_config or None,
        )
        if system:
            body["system"] = [{"text": system}]
        if prompt.tools:
            specs = [base.declare_tool(tool, "inputSchema") for tool in prompt.tools]
            tools = [{"toolSpec": spec | {"inputSchema": {"json": spec["inputSchema"]}}} for spec in specs]
            body["toolConfig"] = {"tools": tools}
        return WireRequest(f"/model/{quote(model, safe='')}/converse", body)

    def parse_completion(self, label: str, body: Json) -> Completion:
        blocks = body["output"]["message"]["content"]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        calls = [base.parse_tool_call(use["name"], use.get("input")) for use in uses]
        finish = _FINISH_REASONS.get(body["stopReason"], FinishReason.OTHER)
        tokens = _parse_usage(label, body.get("usage") or {})
        return base.build_completion("".join(map(_get_text, blocks)), calls, finish, tokens, None, blocks)

    def read_request(self, body: Json) -> RequestReading:
        return converse_reading.read_request(body)

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        return converse_reading.join_stream(events)

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        calls, results, unread = converse_reading.read_content(body)
        tokens = _parse_usage(label, body.get("usage") or {})
        return ResponseReading(calls=calls, tokens=(tokens,), results=results, unread=unread)

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        return classify_bedrock_error(status, error)

    def find_fallback(self, prompt: Prompt, error: ProviderError) -> WireFormat | None:
        asked_for_schema = prompt.schema is not None and self.enforces_schema
        if asked_for_schema and _MENTIONS_OUTPUT_FORMAT.search(error.provider_message):
            return replace(self, enforces_schema=False)
        return None

    def build_embedding_request(self, model: str, texts: Sequence[str]) -> WireRequest:
        [text] = texts
        return WireRequest(f"/model/{quote(model, safe='')}/invoke", {"inputText": text})

    def parse_embeddings(self, label: str, body: Json) -> Embeddings:
        tokens = base.build_tokens(label, [body.get("inputTextTokenCount")], [0])
        if "embedding" in body:
            return [body["embedding"]], tokens
        # An agent may call Cohere's or Nova's models too.
        return body["embeddings"], tokens


def classify_bedrock_error(status: int, error: Mapping[str, Json]) -> ErrorKind | None:
    """Return what an error of Bedrock's means, where its status alone would mislead."""
    message = str(error.get("message"))
    if status == 429 and "per day" in message:
        return ErrorKind.QUOTA
    if status == 400 and "service quota" in message:
        return ErrorKind.RATE_LIMITED
    if status == 400 and _UNKNOWN_MODEL_MESSAGE.search(message):
        return ErrorKind.NO_SUCH_MODEL
    if status == 424:
        # The model failed while it worked on a valid request.
        return ErrorKind.UNAVAILABLE
    return None


def _build_text_format(schema: Json) -> Json:
    # Bedrock accepts the same part of JSON Schema as Anthropic does.
    text = to_json(to_anthropic_schema(schema))
    return {"type": "json_schema", "structure": {"jsonSchema": {"name": "answer", "schema": text}}}


def _build_messages(turns: Sequence[dict[str, Json]]) -> list[Json]:
    """Return the turns with neighbours of one role joined, since Converse wants the roles to alternate."""
    messages: list[Json] = []
    for turn in base.expand_tool_steps(turns, _build_tool_step, _build_message):
        if not messages or messages[-1]["role"] != turn["role"]:
            messages.append({"role": turn["role"], "content": []})
        messages[-1]["content"] += turn["content"]
    return messages


def _build_message(turn: dict[str, Json]) -> Json:
    return {"role": turn["role"], "content": list(map(_build_part, read_parts(turn["content"])))}


def _build_tool_step(blocks: Json, results: list[Json]) -> list[Json]:
    """Only some models take a result's `status`, and none takes a blank text."""
    ids = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
    texts = [base.format_tool_result(result).strip() or "(empty)" for result in results]
    answers = [
        {"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}
        for call_id, text in zip(ids, texts, strict=True)
    ]
    said = [block for block in blocks if "text" not in block or block["text"].strip()]
    return [{"role": "assistant", "content": said}, {"role": "user", "content": answers}]


def _get_text(block: Json) -> str:
    if "citationsContent" in block:
        return "".join(map(_get_text, block["citationsContent"].get("content") or ()))
    return base.parse_text(block.get("text"))


def _parse_usage(label: str, usage: Json) -> TokenCounts | None:
    # Cache reads and writes are counted apart from the rest. Nova spells them otherwise through InvokeModel.
    cached = usage.get("cacheReadInputTokens") or usage.get("cacheReadInputTokenCount")
    cache_written = usage.get("cacheWriteInputTokens") or usage.get("cacheWriteInputTokenCount")
    inputs = [usage.get("inputTokens"), cached, cache_written]
    for_an_hour = sum(it["inputTokens"] for it in usage.get("cacheDetails") or () if it["ttl"] == "1h")
    return base.build_tokens(label, inputs, [usage.get("outputTokens")], cached, cache_written, for_an_hour)


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"text": part}
    media_type, data = part.split_data()
    if isinstance(part, Pdf):
        # A name must differ from the others and may hold no dot, and Bedrock advises a neutral one.
        name = f"document-{digest([part.name, data])[:8]}"
        return {"document": {"format": "pdf", "name": name, "source": {"bytes": data}}}
    return {"image": {"format": media_type.removeprefix("image/"), "source": {"bytes": data}}}

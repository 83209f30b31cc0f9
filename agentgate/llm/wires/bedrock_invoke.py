"""Reads Bedrock's InvokeModel, whose bodies are in the format of each model's maker.

The family is told from a body's shape, because the id of a provisioned or imported model does not name it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.llm.wires import base, converse, converse_reading
from agentgate.llm.wires.anthropic import AnthropicFormat
from agentgate.llm.wires.base import WireReader
from agentgate.llm.wires.chat import ChatCompletionsFormat
from agentgate.llm.wires.readings import (
    JoinedStream,
    ModelToolCall,
    RequestReading,
    ResponseReading,
    ToolResult,
)
from agentgate.llm.wires.tool_calls import pair_results, read_call, read_result
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import TokenCounts

_CLAUDE = AnthropicFormat()
_NOVA = converse.ConverseFormat()
_CHAT = ChatCompletionsFormat()

_METRICS = "amazon-bedrock-invocationMetrics"
_UNKNOWN_FAMILY = "a Bedrock model whose format is not known"
# Llama, Mistral, Titan, Claude 2, Command, Jurassic and DeepSeek keep a plain completion under these keys.
_TEXT_KEYS = {"generation", "outputs", "results", "outputText", "completion", "generations", "completions"}
_MEDIA_KEYS = {"images", "artifacts", "embedding", "embeddings"}
_TOOL_CALL_MARKUP = re.compile(
    r"\[TOOL_CALLS\]|<\|python_tag\|>|<function(?:=|_calls>)|<tool_call>|tool▁call"
)


class InvokeModelReader(WireReader):
    """InvokeModel and InvokeModelWithResponseStream."""

    completion_path = "/model/(?![^/]*embed)[^/]+/invoke(?:-with-response-stream)?"

    def read_request(self, body: Json) -> RequestReading:
        if "messages" in body:
            return _choose_request_reader(body).read_request(body)
        if "message" in body:
            return _read_cohere_request(body)
        if body.get("tools"):
            return RequestReading(offered_tools=True, unread=_UNKNOWN_FAMILY)
        return RequestReading()

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        reading = _read_any_response(label, request, body)
        if reading.tokens == (None,) and _METRICS in body:
            return replace(reading, tokens=(_parse_metrics(label, body[_METRICS]),))
        return reading

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        chunks = [_parse_chunk(event["chunk"]) for event in events if "error" not in event]
        joined = _join_chunks(chunks)
        # Bedrock adds the counts to the last chunk of every family.
        if chunks and _METRICS in chunks[-1]:
            return replace(joined, body=joined.body | {_METRICS: chunks[-1][_METRICS]}, closed=True)
        return joined

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        return converse.classify_bedrock_error(status, error)


def _choose_request_reader(body: Json) -> WireReader:
    if "anthropic_version" in body:
        return _CLAUDE
    contents = [message.get("content") for message in body["messages"]]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return _NOVA if any("type" not in block for block in blocks) else _CHAT


def _read_any_response(label: str, request: Json, body: Json) -> ResponseReading:
    if body.get("type") == "message":
        return _CLAUDE.read_response(label, request, body)
    if isinstance(body.get("output"), dict) and "message" in body["output"]:
        return _NOVA.read_response(label, request, body)
    if any("message" in choice for choice in body.get("choices") or ()):
        return _CHAT.read_response(label, request, body)
    if "message" in request and "finish_reason" in body and "text" in body:
        calls = [read_call("", call["name"], call.get("parameters")) for call in body.get("tool_calls") or ()]
        return ResponseReading(calls=tuple(calls))
    if _is_plain_completion(body) and "messages" not in request:
        return _read_plain_completion(label, body)
    if body.keys() & _MEDIA_KEYS:
        return ResponseReading()
    return ResponseReading(unread=_UNKNOWN_FAMILY)


def _is_plain_completion(body: Json) -> bool:
    return bool(body.keys() & _TEXT_KEYS) or any("text" in choice for choice in body.get("choices") or ())


def _read_plain_completion(label: str, body: Json) -> ResponseReading:
    input_count = body.get("prompt_token_count", body.get("inputTextTokenCount"))
    output_count = body.get("generation_token_count")
    if body.get("results"):
        output_count = body["results"][0].get("tokenCount")
    tokens = (base.build_tokens(label, [input_count], [output_count]),)
    if _TOOL_CALL_MARKUP.search(_join_texts(body)):
        return ResponseReading(tokens=tokens, unread="tool calls that a Bedrock model wrote as plain text")
    return ResponseReading(tokens=tokens)


def _join_texts(value: Json) -> str:
    if isinstance(value, dict):
        return _join_texts(list(value.values()))
    if isinstance(value, list):
        return "".join(map(_join_texts, value))
    return value if isinstance(value, str) else ""


def _read_cohere_request(body: Json) -> RequestReading:
    items: list[ModelToolCall | ToolResult] = []
    for turn in (*(body.get("chat_history") or ()), body):
        for result in turn.get("tool_results") or ():
            name = result["call"]["name"]
            items += [
                read_call("", name, result["call"].get("parameters")),
                read_result("", name, result["outputs"]),
            ]
    history, results = pair_results(items)
    return RequestReading(offered_tools=bool(body.get("tools")), results=results, history=history)


def _parse_chunk(chunk: Json) -> Json:
    return chunk["json"] if "json" in chunk else canonical.parse(chunk["text"])


def _join_chunks(chunks: list[Json]) -> JoinedStream:
    if not chunks:
        return JoinedStream({"generation": ""}, closed=False)
    first = chunks[0]
    if first.get("type") == "message_start":
        return _CLAUDE.join_stream(chunks)
    if first.keys() & converse_reading.EVENT_TYPES:
        return _NOVA.join_stream([_drop_metrics(chunk) for chunk in chunks])
    if _is_plain_completion(first):
        return JoinedStream({"generation": _join_texts(chunks)}, closed=False)
    if "choices" in first:
        return _CHAT.join_stream([_to_chat_chunk(chunk) for chunk in chunks])
    if chunks[-1].get("event_type") == "stream-end":
        return JoinedStream(chunks[-1]["response"], closed=True)
    # Nobody knows how such a stream ends, and calling it broken would report an outage.
    return JoinedStream({}, closed=True, unread=_UNKNOWN_FAMILY)


def _drop_metrics(chunk: Json) -> Json:
    return {key: value for key, value in chunk.items() if key != _METRICS}


def _to_chat_chunk(chunk: Json) -> Json:
    """Mistral streams a `message` and a `stop_reason` in place of a `delta` and a `finish_reason`."""
    choices = [
        {"delta": choice.get("message"), "finish_reason": choice.get("stop_reason")} | choice
        for choice in chunk.get("choices") or ()
    ]
    return _drop_metrics(chunk) | {"choices": choices}


def _parse_metrics(label: str, metrics: Json) -> TokenCounts | None:
    cached = metrics.get("cacheReadInputTokenCount")
    cache_written = metrics.get("cacheWriteInputTokenCount")
    inputs = [metrics.get("inputTokenCount"), cached, cache_written]
    return base.build_tokens(label, inputs, [metrics.get("outputTokenCount")], cached, cache_written)

"""OpenAI's Chat Completions format, which Groq, OpenRouter and every compatible server also speak."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from agentgate.canonical import Json, to_json
from agentgate.llm.content import ContentPart, Pdf
from agentgate.llm.types import Completion, Embeddings, FinishReason, Prompt, ProviderError
from agentgate.llm.wires import base, chat_reading
from agentgate.llm.wires.base import EmbeddingFormat, WireFormat, WireRequest, omit_none
from agentgate.llm.wires.readings import JoinedStream, RequestReading, ResponseReading
from agentgate.llm.wires.responses import ResponsesFormat, classify_openai_error, to_strict_schema
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import TokenCounts

_FINISH_REASONS = {
    "stop": FinishReason.STOP,
    "eos": FinishReason.STOP,
    "tool_calls": FinishReason.STOP,
    "length": FinishReason.LENGTH,
    "content_filter": FinishReason.REFUSED,
}
_FAILED_GENERATION_CODES = {
    "tool_use_failed": FinishReason.BAD_TOOL_CALL,
    "json_validate_failed": FinishReason.BAD_FORMAT,
}
_MENTIONS_RESPONSE_FORMAT = re.compile(
    r"response[_ ]?(?:format|schema|mime)|json[_ ](?:schema|object|mode)|structured[_ ]output|guided_json",
    re.IGNORECASE,
)
_LEADING_REASONING = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)


@dataclass(frozen=True)
class ChatCompletionsFormat(EmbeddingFormat):
    """The format, with settings for the ways in which compatible servers differ."""

    completion_path = "/chat/completions"
    embedding_path = "/embeddings"

    max_tokens_field: str = "max_tokens"
    """What the server calls the limit on output."""
    has_responses_api: bool = False
    schema_mode: Literal["json_schema", "json_object", "prompt_only"] = "json_schema"
    """How structured output is asked for. A server that refuses one mode is asked in the next."""

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        if prompt.schema is not None and self.schema_mode != "json_schema":
            instruction = f"Reply with only JSON that fits this JSON Schema:\n{to_json(prompt.schema)}"
            prompt = replace(prompt, system=f"{prompt.system}\n\n{instruction}".strip())
        sampling = prompt.sampling
        tools = [{"type": "function", "function": base.declare_tool(tool)} for tool in prompt.tools]
        body = omit_none(
            model=model,
            messages=base.expand_tool_steps(
                base.convert_parts(base.build_messages(prompt), _build_part), _build_tool_step
            ),
            tools=tools or None,
            response_format=self._build_response_format(prompt.schema),
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=sampling.seed,
            reasoning_effort=sampling.reasoning_effort,
            **{self.max_tokens_field: sampling.max_tokens},
        )
        return WireRequest("/chat/completions", body)

    def parse_completion(self, label: str, body: Json) -> Completion:
        choice = body["choices"][0]
        if choice.get("finish_reason") == "error":
            raise ProviderError(ErrorKind.UNAVAILABLE, f"{label} broke off in the middle of its answer")
        message = choice["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        if refusal := base.parse_text(message.get("refusal")):
            text = refusal
            finish = FinishReason.REFUSED
        else:
            text = _parse_content(message.get("content"))
            finish = _FINISH_REASONS.get(choice.get("finish_reason"), FinishReason.OTHER)
        calls = [base.parse_tool_call(function["name"], function.get("arguments")) for function in functions]
        tokens = _parse_usage(label, body.get("usage") or {})
        return base.build_completion(text, calls, finish, tokens, body.get("model"), message)

    def read_request(self, body: Json) -> RequestReading:
        return chat_reading.read_request(body)

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        return chat_reading.join_stream(events)

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        choices = body["choices"]
        calls, unread = chat_reading.read_choices(request, choices)
        return ResponseReading(
            calls=calls,
            tokens=(_parse_usage(label, body.get("usage") or {}),),
            model_version=base.parse_text(body.get("model")),
            id=str(body.get("id") or ""),
            error=_find_reported_error(body),
            unread=unread,
        )

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        return classify_openai_error(status, error)

    def parse_failed_generation(self, error: Mapping[str, Json]) -> Completion | None:
        finish = _FAILED_GENERATION_CODES.get(str(error.get("code")))
        if finish is None:
            return None
        return Completion(str(error.get("failed_generation") or ""), finish=finish)

    def find_fallback(self, prompt: Prompt, error: ProviderError) -> WireFormat | None:
        if self.has_responses_api and "v1/responses" in error.provider_message:
            return ResponsesFormat()
        if prompt.schema is None or not _MENTIONS_RESPONSE_FORMAT.search(error.provider_message):
            return None
        if self.schema_mode == "json_schema":
            return replace(self, schema_mode="json_object")
        if self.schema_mode == "json_object":
            return replace(self, schema_mode="prompt_only")
        return None

    def build_embedding_request(self, model: str, texts: Sequence[str]) -> WireRequest:
        return WireRequest("/embeddings", {"model": model, "input": list(texts), "encoding_format": "float"})

    def parse_embeddings(self, label: str, body: Json) -> Embeddings:
        rows = body["data"]
        by_index = {row.get("index", position): row["embedding"] for position, row in enumerate(rows)}
        tokens = base.build_tokens(label, [(body.get("usage") or {}).get("prompt_tokens")], [0])
        return [by_index[position] for position in range(len(rows))], tokens

    def _build_response_format(self, schema: Json) -> Json:
        if schema is None or self.schema_mode == "prompt_only":
            return None
        if self.schema_mode == "json_object":
            return {"type": "json_object"}
        schema, strict = to_strict_schema(schema)
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": strict}}


def _parse_content(content: Json) -> str:
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    # Some servers leave an open model's reasoning in front of its answer.
    return _LEADING_REASONING.sub("", base.parse_text(content))


def _parse_usage(label: str, usage: Json) -> TokenCounts | None:
    details = usage.get("prompt_tokens_details") or {}
    return base.build_tokens(
        label,
        [usage.get("prompt_tokens")],
        [usage.get("completion_tokens")],
        details.get("cached_tokens"),
        details.get("cache_write_tokens"),
    )


def _find_reported_error(body: Json) -> Json:
    """Return the failure that OpenRouter reports in a choice, or Groq at the end of a stream."""
    broke_off = {"message": "it broke off in the middle of its answer"}
    for choice in body["choices"]:
        if choice.get("finish_reason") == "error" or choice.get("error"):
            return broke_off | (choice.get("error") or {})
    if message := (body.get("x_groq") or {}).get("error"):
        return {"message": message}
    return None


def _build_tool_step(message: Json, results: list[Json]) -> list[Json]:
    """Some servers want their reasoning back, and others refuse keys that they wrote themselves."""
    calls = [{"id": f"call_{index}"} | call for index, call in enumerate(message["tool_calls"])]
    kept = omit_none(
        **{key: message.get(key) for key in ("content", "reasoning_content", "reasoning_details")}
    )
    answers = [
        {"role": "tool", "tool_call_id": call["id"], "content": base.format_tool_result(result)}
        for call, result in zip(calls, results, strict=True)
    ]
    return [{"role": "assistant", **kept, "tool_calls": calls}, *answers]


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Pdf):
        return {"type": "file", "file": {"filename": part.name, "file_data": part.url}}
    return {"type": "image_url", "image_url": omit_none(url=part.url, detail=part.detail)}

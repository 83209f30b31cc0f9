"""Chat Completions: OpenAI, Groq, OpenRouter and every compatible server."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from agentgate.canonical import Json, to_json
from agentgate.llm import schemas
from agentgate.llm.types import Completion, FinishReason, Prompt, ProviderError
from agentgate.llm.wires import base
from agentgate.llm.wires.base import Request, Wire, given
from agentgate.llm.wires.responses import Responses, openai_fault
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import TokenCounts

_FINISHES = {
    "stop": FinishReason.STOP,
    "eos": FinishReason.STOP,
    "tool_calls": FinishReason.STOP,
    "length": FinishReason.LENGTH,
    "content_filter": FinishReason.REFUSED,
}
_BOTCHED = {"tool_use_failed": FinishReason.BAD_TOOL_CALL, "json_validate_failed": FinishReason.BAD_FORMAT}
_NO_SUCH_FORMAT = re.compile(r"response[_ ]format|json_schema|json_object", re.IGNORECASE)
_THOUGHTS = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)


@dataclass(frozen=True)
class Chat(base.EmbeddingWire):
    cap: str = "max_tokens"
    """What the server calls the limit on output."""
    has_responses: bool = False
    structure: Literal["json_schema", "json_object", "words"] = "json_schema"

    def request(self, model: str, prompt: Prompt) -> Request:
        if prompt.schema is not None and self.structure != "json_schema":
            rule = f"Reply with only JSON that fits this JSON Schema:\n{to_json(prompt.schema)}"
            prompt = replace(prompt, system=f"{prompt.system}\n\n{rule}".strip())
        sampling = prompt.sampling
        body = given(
            model=model,
            messages=base.messages(prompt),
            tools=[{"type": "function", "function": base.declared(tool)} for tool in prompt.tools] or None,
            response_format=self._format(prompt.schema),
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=sampling.seed,
            reasoning_effort=sampling.reasoning_effort,
            **{self.cap: sampling.max_tokens},
        )
        return Request("/chat/completions", body)

    def _format(self, schema: Json) -> Json:
        if schema is None or self.structure == "words":
            return None
        if self.structure == "json_object":
            return {"type": "json_object"}
        schema, strict = schemas.for_openai(schema)
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": strict}}

    def completion(self, label: str, body: Json) -> Completion:
        choice = body["choices"][0]
        if choice.get("finish_reason") == "error":
            raise ProviderError(ErrorKind.UNAVAILABLE, f"{label} broke off in the middle of its answer")
        message = choice["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        refusal = base.text_of(message.get("refusal"))
        return base.answer(
            refusal or _content(message.get("content")),
            (base.parse_tool_call(function["name"], function.get("arguments")) for function in functions),
            FinishReason.REFUSED
            if refusal
            else _FINISHES.get(choice.get("finish_reason"), FinishReason.OTHER),
            _tokens(label, body.get("usage") or {}),
            body.get("model"),
        )

    def fault(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        return openai_fault(status, error)

    def botched(self, error: Mapping[str, Json]) -> Completion | None:
        finish = _BOTCHED.get(str(error.get("code")))
        return Completion(str(error.get("failed_generation") or ""), finish=finish) if finish else None

    def fallback(self, prompt: Prompt, error: ProviderError) -> Wire | None:
        if self.has_responses and "v1/responses" in error.message:
            return Responses()
        if prompt.schema is None or self.structure == "words" or not _NO_SUCH_FORMAT.search(error.message):
            return None
        return replace(self, structure="json_object" if self.structure == "json_schema" else "words")

    def embedding_request(self, model: str, texts: Sequence[str]) -> Request:
        return Request("/embeddings", {"model": model, "input": list(texts), "encoding_format": "float"})

    def embeddings(self, label: str, body: Json) -> tuple[list[Json], TokenCounts | None]:
        rows = {row.get("index", place): row["embedding"] for place, row in enumerate(body["data"])}
        tokens = base.build_tokens(label, [(body.get("usage") or {}).get("prompt_tokens")], [0])
        return [rows[place] for place in range(len(body["data"]))], tokens


def _content(content: Json) -> str:
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    # Some servers leave an open model's reasoning in front of its answer.
    return _THOUGHTS.sub("", base.text_of(content))


def _tokens(label: str, usage: Json) -> TokenCounts | None:
    details = usage.get("prompt_tokens_details") or {}
    return base.build_tokens(
        label,
        [usage.get("prompt_tokens")],
        [usage.get("completion_tokens")],
        details.get("cached_tokens"),
        details.get("cache_write_tokens"),
    )

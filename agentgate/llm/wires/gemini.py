"""Gemini's generateContent."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from agentgate.canonical import Json
from agentgate.llm import schemas
from agentgate.llm.types import Completion, FinishReason, Prompt
from agentgate.llm.wires import base
from agentgate.llm.wires.base import Request, given
from agentgate.net.errors import ErrorKind
from agentgate.net.retry import parse_retry_after
from agentgate.records.reply import TokenCounts

_FINISHES = {
    "STOP": FinishReason.STOP,
    "MAX_TOKENS": FinishReason.LENGTH,
    "CONTINUATION": FinishReason.LENGTH,
    **dict.fromkeys(
        ("SAFETY", "RECITATION", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII"), FinishReason.REFUSED
    ),
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"), FinishReason.BAD_TOOL_CALL),
}


class Gemini(base.EmbeddingWire):
    def request(self, model: str, prompt: Prompt) -> Request:
        sampling = prompt.sampling
        system, turns = base.system_and_turns(prompt)
        effort = sampling.reasoning_effort
        config = given(
            temperature=sampling.temperature,
            topP=sampling.top_p,
            maxOutputTokens=sampling.max_tokens,
            seed=sampling.seed,
            thinkingConfig={"thinkingLevel": effort.upper()} if effort else None,
        )
        if prompt.schema is not None:
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = schemas.for_gemini(prompt.schema)
        functions = [base.declared(tool, "parametersJsonSchema") for tool in prompt.tools]
        body = given(
            contents=[
                {"role": "model" if turn["role"] == "assistant" else "user", **_parts(turn["content"])}
                for turn in turns
            ],
            systemInstruction=_parts(system) if system else None,
            tools=[{"functionDeclarations": functions}] if functions else None,
            generationConfig=config or None,
        )
        return Request(f"/{_resource(model)}:generateContent", body)

    def completion(self, label: str, body: Json) -> Completion:
        tokens = _tokens(label, body.get("usageMetadata") or {})
        if (body.get("promptFeedback") or {}).get("blockReason"):
            return base.answer("", (), FinishReason.REFUSED, tokens, body.get("modelVersion"))
        candidate = body["candidates"][0]
        parts = [it for it in (candidate.get("content") or {}).get("parts") or () if not it.get("thought")]
        functions = [part["functionCall"] for part in parts if "functionCall" in part]
        return base.answer(
            "".join(part.get("text", "") for part in parts),
            (base.parse_tool_call(function["name"], function.get("args")) for function in functions),
            _FINISHES.get(candidate.get("finishReason"), FinishReason.OTHER),
            tokens,
            body.get("modelVersion"),
        )

    def fault(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        # Only the details tell: the message of a limit by the minute speaks of quota and billing too.
        if any("PerDay" in str(violations) for violations in _details(error, "violations")):
            return ErrorKind.QUOTA
        return ErrorKind.AUTH if "API_KEY_INVALID" in _details(error, "reason") else None

    def wait(self, error: Mapping[str, Json]) -> float | None:
        delays = _details(error, "retryDelay")
        return parse_retry_after(str(delays[0]).removesuffix("s")) if delays else None

    def embedding_request(self, model: str, texts: Sequence[str]) -> Request:
        requests = [{"model": _resource(model), "content": _parts(text)} for text in texts]
        return Request(f"/{_resource(model)}:batchEmbedContents", {"requests": requests})

    def embeddings(self, label: str, body: Json) -> tuple[list[Json], TokenCounts | None]:
        return [row["values"] for row in body["embeddings"]], _tokens(label, body.get("usageMetadata") or {})


def _resource(model: str) -> str:
    return f"models/{quote(model.removeprefix('models/'), safe='')}"


def _parts(text: str) -> dict[str, Json]:
    return {"parts": [{"text": text}]}


def _details(error: Mapping[str, Json], key: str) -> list[Json]:
    details = error.get("details")
    if not isinstance(details, list):
        return []
    return [detail[key] for detail in details if isinstance(detail, dict) and key in detail]


def _tokens(label: str, usage: Json) -> TokenCounts | None:
    return base.build_tokens(
        label,
        [usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")],
        # Google leaves out a count that is zero.
        [usage.get("candidatesTokenCount", 0), usage.get("thoughtsTokenCount")],
        usage.get("cachedContentTokenCount"),
    )

"""The `gemini` provider, and the wire format of Google's generateContent API."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from agentgate.canonical import Json
from agentgate.llm import schemas
from agentgate.llm.content import ContentPart, read_parts
from agentgate.llm.providers.base import Provider
from agentgate.llm.types import Completion, Embeddings, FinishReason, Prompt
from agentgate.llm.wires import base, gemini_reading
from agentgate.llm.wires.base import EmbeddingFormat, WireRequest, omit_none
from agentgate.llm.wires.gemini_reading import get_parts, is_prompt_blocked
from agentgate.llm.wires.interactions import InteractionsFormat
from agentgate.llm.wires.readings import JoinedStream, RequestReading, ResponseReading
from agentgate.net.errors import ErrorKind
from agentgate.net.retry import parse_retry_after
from agentgate.records.reply import TokenCounts

# Only v1beta knows the `-latest` aliases.
_DEFAULT_API_VERSION = "v1beta"
_SCHEMA_KEYWORDS = schemas.COMMON_KEYWORDS | schemas.RANGE_KEYWORDS
_FINISH_REASONS = {
    "STOP": FinishReason.STOP,
    "MAX_TOKENS": FinishReason.LENGTH,
    "CONTINUATION": FinishReason.LENGTH,
    "SAFETY": FinishReason.REFUSED,
    "RECITATION": FinishReason.REFUSED,
    "PROHIBITED_CONTENT": FinishReason.REFUSED,
    "BLOCKLIST": FinishReason.REFUSED,
    "SPII": FinishReason.REFUSED,
    "MALFORMED_FUNCTION_CALL": FinishReason.BAD_TOOL_CALL,
    "UNEXPECTED_TOOL_CALL": FinishReason.BAD_TOOL_CALL,
}


class GeminiFormat(EmbeddingFormat):
    """The format of `generateContent` and `batchEmbedContents`, which name the model in the path."""

    completion_path = ":(?:streamG|g)enerateContent"
    embedding_path = ":batchEmbedContents"

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        system, turns = base.split_system_prompt(prompt)
        body: dict[str, Json] = {"contents": base.expand_tool_steps(turns, _build_tool_step, _build_turn)}
        if system:
            body["systemInstruction"] = _build_content(system)
        if prompt.tools:
            functions = [base.declare_tool(tool, "parametersJsonSchema") for tool in prompt.tools]
            body["tools"] = [{"functionDeclarations": functions}]
        if config := _build_generation_config(prompt):
            body["generationConfig"] = config
        return WireRequest(f"/{_format_resource_name(model)}:generateContent", body)

    def parse_completion(self, label: str, body: Json) -> Completion:
        tokens = _parse_usage(label, body)
        if is_prompt_blocked(body):
            return base.build_completion("", (), FinishReason.REFUSED, tokens, body.get("modelVersion"))
        candidate = body["candidates"][0]
        parts = [part for part in get_parts(candidate) if not part.get("thought")]
        text = "".join(part.get("text", "") for part in parts)
        functions = [part["functionCall"] for part in parts if "functionCall" in part]
        calls = [base.parse_tool_call(function["name"], function.get("args")) for function in functions]
        finish = _FINISH_REASONS.get(candidate.get("finishReason"), FinishReason.OTHER)
        return base.build_completion(
            text, calls, finish, tokens, body.get("modelVersion"), get_parts(candidate)
        )

    def read_request(self, body: Json) -> RequestReading:
        return gemini_reading.read_request(body)

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        return gemini_reading.join_stream(events)

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        candidates = () if is_prompt_blocked(body) else body["candidates"]
        calls, unread = gemini_reading.read_candidates(request, candidates)
        return ResponseReading(
            calls=calls,
            tokens=(_parse_usage(label, body),),
            model_version=base.parse_text(body.get("modelVersion")),
            id=str(body.get("responseId") or ""),
            unread=unread,
        )

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        # Only the details tell: the message of a limit by the minute speaks of quota and billing too.
        if any("PerDay" in str(violations) for violations in _list_error_details(error, "violations")):
            return ErrorKind.QUOTA
        if "API_KEY_INVALID" in _list_error_details(error, "reason"):
            return ErrorKind.AUTH
        return None

    def find_retry_after(self, error: Mapping[str, Json]) -> float | None:
        delays = _list_error_details(error, "retryDelay")
        if not delays:
            return None
        return parse_retry_after(str(delays[0]).removesuffix("s"))

    def build_embedding_request(self, model: str, texts: Sequence[str]) -> WireRequest:
        resource = _format_resource_name(model)
        requests = [{"model": resource, "content": _build_content(text)} for text in texts]
        return WireRequest(f"/{resource}:batchEmbedContents", {"requests": requests})

    def parse_embeddings(self, label: str, body: Json) -> Embeddings:
        return [row["values"] for row in body["embeddings"]], _parse_usage(label, body)


class GeminiProvider(Provider):
    """Google's Gemini API, called with an API key and not through Vertex AI."""

    name = "gemini"
    aliases = ("google",)
    wire = GeminiFormat()
    other_wires = (InteractionsFormat(),)

    base_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    required_key_variable = "GEMINI_API_KEY"
    key_headers: Mapping[str, str] = {"GOOGLE_API_KEY": "x-goog-api-key", "GEMINI_API_KEY": "x-goog-api-key"}

    price_table_name = "google"
    is_model_maker = True
    default_judge = "gemini-3.5-flash-lite"
    default_embedding_model = "gemini-embedding-001"

    sdk_packages = ("google.genai", "google.api_core")
    telemetry_names = ("gcp.gemini", "gcp.gen_ai", "google")

    def get_url_suffix(self, environment: Mapping[str, str]) -> str:
        version = environment.get("GOOGLE_GENAI_API_VERSION", "").strip()
        return f"/{version or _DEFAULT_API_VERSION}"


def _format_resource_name(model: str) -> str:
    return f"models/{quote(model.removeprefix('models/'), safe='')}"


def _build_content(text: str) -> dict[str, Json]:
    return {"parts": [{"text": text}]}


def _build_turn(message: Mapping[str, Json]) -> dict[str, Json]:
    role = "model" if message["role"] == "assistant" else "user"
    return {"role": role, "parts": list(map(_build_part, read_parts(message["content"])))}


def _build_tool_step(parts: Json, results: list[Json]) -> list[Json]:
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    answers = []
    for call, result in zip(calls, results, strict=True):
        response = {"error" if result["failed"] else "output": result["text"]}
        answers.append(
            {"functionResponse": omit_none(id=call.get("id"), name=call["name"], response=response)}
        )
    return [{"role": "model", "parts": parts}, {"role": "user", "parts": answers}]


def _build_generation_config(prompt: Prompt) -> dict[str, Json]:
    sampling = prompt.sampling
    config = omit_none(
        temperature=sampling.temperature,
        topP=sampling.top_p,
        maxOutputTokens=sampling.max_tokens,
        seed=sampling.seed,
    )
    if sampling.reasoning_effort:
        config["thinkingConfig"] = {"thinkingLevel": sampling.reasoning_effort.upper()}
    if prompt.schema is not None:
        config["responseMimeType"] = "application/json"
        config["responseJsonSchema"] = schemas.rewrite_schema(
            prompt.schema, lambda node: schemas.keep_keywords(node, _SCHEMA_KEYWORDS)
        )
    return config


def _list_error_details(error: Mapping[str, Json], key: str) -> list[Json]:
    """Return the value of `key` in each of the error's details that has it."""
    details = error.get("details")
    if not isinstance(details, list):
        return []
    return [detail[key] for detail in details if isinstance(detail, dict) and key in detail]


def _parse_usage(label: str, body: Json) -> TokenCounts | None:
    usage = body.get("usageMetadata") or {}
    return base.build_tokens(
        label,
        [usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")],
        # Google leaves out a count that is zero.
        [usage.get("candidatesTokenCount", 0), usage.get("thoughtsTokenCount")],
        usage.get("cachedContentTokenCount"),
    )


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"text": part}
    media_type, data = part.split_data()
    return {"inlineData": {"mimeType": media_type, "data": data}}

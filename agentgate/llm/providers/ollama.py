"""The `ollama` provider, and the wire format of Ollama's own API.

Ollama also has an OpenAI-compatible API, but only its own lets a request set the size of the context.
"""

from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from agentgate.canonical import Json, to_json
from agentgate.llm.content import Image, Pdf, read_parts
from agentgate.llm.providers.base import Provider
from agentgate.llm.types import Completion, Embeddings, FinishReason, Prompt, ProviderError
from agentgate.llm.wires import base, chat_reading
from agentgate.llm.wires.base import EmbeddingFormat, WireRequest, omit_none
from agentgate.llm.wires.readings import JoinedStream, RequestReading, ResponseReading
from agentgate.net.errors import ErrorKind

_DEFAULT_HOST = "127.0.0.1"
_DEFAULT_PORT = 11434
_FINISH_REASONS = {"stop": FinishReason.STOP, "length": FinishReason.LENGTH}
_SMALLEST_CONTEXT_TOKENS = 4096
_DEFAULT_ANSWER_TOKENS = 1024
_IMAGE_TOKENS = 4096


class OllamaFormat(EmbeddingFormat):
    """The format of `/api/chat` and `/api/embed`."""

    completion_path = "/api/chat"
    embedding_path = "/api/embed"

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        sampling = prompt.sampling
        tools = [{"type": "function", "function": base.declare_tool(tool)} for tool in prompt.tools]
        body = omit_none(
            model=model,
            messages=base.expand_tool_steps(base.build_messages(prompt), _build_tool_step, _build_message),
            stream=False,
            tools=tools or None,
            format=prompt.schema,
            think=False if sampling.reasoning_effort == "none" else sampling.reasoning_effort,
        )
        options = omit_none(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=sampling.seed,
            num_predict=sampling.max_tokens,
            num_ctx=_choose_context_size(body, sampling.max_tokens or _DEFAULT_ANSWER_TOKENS),
        )
        if options:
            body["options"] = options
        return WireRequest("/api/chat", body)

    def parse_completion(self, label: str, body: Json) -> Completion:
        message = body["message"]
        text = base.parse_text(message.get("content"))
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [base.parse_tool_call(function["name"], function.get("arguments")) for function in functions]
        finish = _FINISH_REASONS.get(body.get("done_reason"), FinishReason.OTHER)
        tokens = base.build_tokens(label, [body.get("prompt_eval_count")], [body.get("eval_count")])
        return base.build_completion(text, calls, finish, tokens, body.get("model"), message)

    def read_request(self, body: Json) -> RequestReading:
        return chat_reading.read_request(body)

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        messages = [event.get("message") or {} for event in events]
        fields = {key: value for message in messages for key, value in message.items() if value}
        calls = [call for message in messages for call in message.get("tool_calls") or ()]
        fields["content"] = "".join(message.get("content") or "" for message in messages)
        last = events[-1] if events else {}
        is_known = all(event.keys() & {"message", "done", "error"} for event in events)
        unread = "" if is_known else "a stream event of an unknown type"
        return JoinedStream(
            last | {"message": fields | {"tool_calls": calls}}, bool(last.get("done")), unread
        )

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        calls, unread = chat_reading.read_choices(request, [body])
        tokens = base.build_tokens(label, [body.get("prompt_eval_count")], [body.get("eval_count")])
        return ResponseReading(calls, (tokens,), base.parse_text(body.get("model")), unread=unread)

    def parse_failed_generation(self, error: Mapping[str, Json]) -> Completion | None:
        if str(error.get("message")).startswith("error parsing tool call"):
            return Completion("", finish=FinishReason.BAD_TOOL_CALL)
        return None

    def build_embedding_request(self, model: str, texts: Sequence[str]) -> WireRequest:
        # If they were truncated, two texts that differ only near the end would be identical.
        return WireRequest("/api/embed", {"model": model, "input": list(texts), "truncate": False})

    def parse_embeddings(self, label: str, body: Json) -> Embeddings:
        return body["embeddings"], base.build_tokens(label, [body.get("prompt_eval_count")], [0])


class OllamaProvider(Provider):
    """Ollama, which usually runs on the user's own machine. Its key is optional and it has no prices."""

    name = "ollama"
    wire = OllamaFormat()
    reads_pdfs = False

    base_url = f"http://{_DEFAULT_HOST}:{_DEFAULT_PORT}"
    url_variable = "OLLAMA_HOST"
    key_headers: Mapping[str, str] = {"OLLAMA_API_KEY": "authorization"}

    other_url_variables = ("OLLAMA_API_BASE",)
    sdk_packages = ("ollama",)

    unreachable_hint = "Start it with `ollama serve`, or set OLLAMA_HOST."

    def normalize_base_url(self, url: str) -> str:
        """Read the address as Ollama does: only one without a scheme gets the default host and port."""
        if "://" not in url:
            parts = urlsplit(f"http://{url}")
            address = parts.netloc
            if not parts.hostname:
                address = f"{_DEFAULT_HOST}{address}"
            if not parts.port:
                address = f"{address}:{_DEFAULT_PORT}"
            url = f"http://{address}{parts.path}"
        return super().normalize_base_url(url)

    def format_missing_model_hint(self, model: str) -> str:
        return f"Fetch it with `ollama pull {model}`."


def _choose_context_size(body: Json, answer_tokens: int) -> int | None:
    """Return a context size that fits the request and its answer, or None if the smallest one does.

    Ollama silently cuts a prompt that exceeds its context, so a judge would grade half an answer. Counting
    two bytes a token errs on the large side. Sizes are powers of two, since each new size reloads the model.
    """
    texts = body | {
        "messages": [
            message | {"images": None} if "images" in message else message for message in body["messages"]
        ]
    }
    images = sum(len(message.get("images", ())) for message in body["messages"])
    needed = len(to_json(texts).encode(errors="replace")) // 2 + images * _IMAGE_TOKENS + answer_tokens
    if needed <= _SMALLEST_CONTEXT_TOKENS:
        return None
    return 1 << (needed - 1).bit_length()


def _build_tool_step(message: Json, results: list[Json]) -> list[Json]:
    answers = [
        {"role": "tool", "tool_name": it["name"], "content": base.format_tool_result(it)} for it in results
    ]
    return [message, *answers]


def _build_message(message: dict[str, Json]) -> dict[str, Json]:
    parts = read_parts(message["content"])
    if any(isinstance(part, Pdf) for part in parts):
        raise ProviderError(ErrorKind.REFUSED, "Ollama cannot be sent a PDF", "Give the pages as images.")
    text = "\n".join(part for part in parts if isinstance(part, str))
    images = [part.split_data()[1] for part in parts if isinstance(part, Image)]
    return omit_none(role=message["role"], content=text, images=images or None)

"""Ollama's own API, which unlike its OpenAI-compatible one lets a request size the context."""

from collections.abc import Mapping, Sequence

from agentgate.canonical import Json, to_json
from agentgate.llm.types import Completion, FinishReason, Prompt
from agentgate.llm.wires import base
from agentgate.llm.wires.base import Request, given
from agentgate.records.reply import TokenCounts

_FINISHES = {"stop": FinishReason.STOP, "length": FinishReason.LENGTH}
_SMALLEST_CONTEXT = 4096
_ROOM_TO_ANSWER = 1024


class Ollama(base.EmbeddingWire):
    def request(self, model: str, prompt: Prompt) -> Request:
        sampling = prompt.sampling
        body = given(
            model=model,
            messages=base.messages(prompt),
            stream=False,
            tools=[{"type": "function", "function": base.declared(tool)} for tool in prompt.tools] or None,
            format=prompt.schema,
            think=False if sampling.reasoning_effort == "none" else sampling.reasoning_effort,
        )
        options = given(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=sampling.seed,
            num_predict=sampling.max_tokens,
            num_ctx=_context(body, sampling.max_tokens or _ROOM_TO_ANSWER),
        )
        return Request("/api/chat", body | given(options=options or None))

    def completion(self, label: str, body: Json) -> Completion:
        message = body["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        return base.answer(
            base.text_of(message.get("content")),
            (base.parse_tool_call(function["name"], function.get("arguments")) for function in functions),
            _FINISHES.get(body.get("done_reason"), FinishReason.OTHER),
            base.build_tokens(label, [body.get("prompt_eval_count")], [body.get("eval_count")]),
            body.get("model"),
        )

    def botched(self, error: Mapping[str, Json]) -> Completion | None:
        unparsed = str(error.get("message")).startswith("error parsing tool call")
        return Completion("", finish=FinishReason.BAD_TOOL_CALL) if unparsed else None

    def embedding_request(self, model: str, texts: Sequence[str]) -> Request:
        # Cut to fit, two texts that differ only near the end would be identical.
        return Request("/api/embed", {"model": model, "input": list(texts), "truncate": False})

    def embeddings(self, label: str, body: Json) -> tuple[list[Json], TokenCounts | None]:
        return body["embeddings"], base.build_tokens(label, [body.get("prompt_eval_count")], [0])


def _context(body: Json, answer: int) -> int | None:
    """Ollama silently cuts a prompt that exceeds its context, so a judge would grade half an answer.

    Two bytes a token errs on the large side. Powers of two, since each new size reloads the model.
    """
    needed = len(to_json(body).encode(errors="replace")) // 2 + answer
    return 1 << (needed - 1).bit_length() if needed > _SMALLEST_CONTEXT else None

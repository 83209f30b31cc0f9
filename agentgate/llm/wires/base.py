"""What the wire formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.llm.types import Completion, FinishReason, Prompt, ProviderError, ToolSpec
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.reply import TokenCounts, ToolCall


@record
class Request:
    path: str
    body: Json
    headers: Mapping[str, str] | None = None


class Wire(ABC):
    """Readers index freely: the caller reports a reply of another shape as unreadable.

    `model` is the provider's own name for it, and `label` is the user's `provider:model`.
    """

    @abstractmethod
    def request(self, model: str, prompt: Prompt) -> Request: ...

    @abstractmethod
    def completion(self, label: str, body: Json) -> Completion: ...

    def fault(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        """What an error means, where its status alone would mislead."""
        return None

    def wait(self, error: Mapping[str, Json]) -> float | None:
        """The seconds to wait, where the body gives them."""
        return None

    def botched(self, error: Mapping[str, Json]) -> Completion | None:
        """The model's own failure, where the provider reports it as an HTTP error."""
        return None

    def fallback(self, prompt: Prompt, error: ProviderError) -> "Wire | None":
        """Another way to ask the same model the same thing, after it refused this way."""
        return None


class EmbeddingWire(Wire):
    @abstractmethod
    def embedding_request(self, model: str, texts: Sequence[str]) -> Request: ...

    @abstractmethod
    def embeddings(self, label: str, body: Json) -> tuple[list[Json], TokenCounts | None]: ...


def given(**fields: Json) -> dict[str, Json]:
    """The fields that are set. Several models refuse even an explicit null."""
    return {name: value for name, value in fields.items() if value is not None}


def merged(body: Json, extra: Json) -> Json:
    if not (isinstance(body, dict) and isinstance(extra, dict)):
        return extra
    return body | {key: merged(body.get(key), value) for key, value in extra.items()}


def messages(prompt: Prompt) -> list[dict[str, str]]:
    """Every message, the system prompt first.

    A tool's result goes as the user's, since providers refuse one without the call that it answers.
    """
    first = [{"role": "system", "content": prompt.system}] if prompt.system else []
    return first + [
        {"role": "user", "content": f"Tool result:\n{message['content']}"}
        if message["role"] == "tool"
        else {"role": message["role"], "content": message["content"]}
        for message in prompt.messages
    ]


def system_and_turns(prompt: Prompt) -> tuple[str, list[dict[str, str]]]:
    """For providers that take the system prompt apart, and refuse an earlier answer that was empty."""
    every = messages(prompt)
    system = "\n\n".join(message["content"] for message in every if message["role"] == "system")
    return system, [
        message
        for message in every
        if message["role"] != "system" and (message["role"] != "assistant" or message["content"].strip())
    ]


def declared(tool: ToolSpec, schema_key: str = "parameters") -> dict[str, Json]:
    schema: Json = {"type": "object"} | (tool.parameters or {"properties": {}})
    return given(name=tool.name, description=tool.description or None) | {schema_key: schema}


def text_of(value: Json) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError("expected text")


def parse_tool_call(name: Json, arguments: Json) -> ToolCall:
    """Arguments that are not a JSON object are kept as they came."""
    if isinstance(arguments, str):
        try:
            arguments = canonical.parse(arguments or "{}")
        except ValueError:
            return ToolCall(text_of(name), arguments)
    return ToolCall(text_of(name), {} if arguments is None else arguments)


def answer(
    text: str, calls: Iterable[ToolCall], finish: FinishReason, tokens: TokenCounts | None, version: Json
) -> Completion:
    calls = tuple(calls)
    if finish is FinishReason.STOP and not all(call.name and isinstance(call.args, dict) for call in calls):
        finish = FinishReason.BAD_TOOL_CALL
    return Completion(text, calls, finish, tokens, text_of(version))


def build_tokens(
    label: str, inputs: Sequence[Json], outputs: Sequence[Json], cached: Json = 0, written: Json = 0
) -> TokenCounts | None:
    """Sum the parts of each count. The first part must be there: a missing count is unknown, not zero."""
    parts = [inputs[0], outputs[0], *(part or 0 for part in (*inputs[1:], *outputs[1:], cached, written))]
    if not all(type(part) is int and part >= 0 for part in parts):
        return None
    read, wrote = (sum(part or 0 for part in side) for side in (inputs, outputs))
    # No request is free of input: servers that do not count fill in zeros.
    return TokenCounts(label, read, wrote, cached or 0, written or 0) if read else None

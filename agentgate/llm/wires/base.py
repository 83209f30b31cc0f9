"""The interface of a wire format, and the helpers that the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.llm.content import ContentPart, read_parts
from agentgate.llm.types import (
    TOOL_STEP,
    Completion,
    Embeddings,
    FinishReason,
    Prompt,
    ProviderError,
    ToolSpec,
)
from agentgate.llm.wires.readings import JoinedStream, RequestReading, ResponseReading
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.reply import TokenCounts, ToolCall

SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError)
"""What a wire format raises when a reply does not have the shape that it expects."""


@record
class WireRequest:
    """The JSON body to post, and where. `path` is added to the provider's URL."""

    path: str
    body: Json
    headers: Mapping[str, str] | None = None


class WireReader:
    """Reads an agent's own captured calls to one API, and that API's errors.

    Parsers index into a reply without checking it: the caller reports any of `SHAPE_ERRORS` as an unreadable
    reply. `model` is the provider's own name for the model, and `label` is the user's `provider:model`.
    """

    completion_path: ClassVar[str]
    """A regular expression for the end of a completion request's path."""

    def read_request(self, body: Json) -> RequestReading:
        """Read the tools that an agent's request offers, and the results that it carries."""
        return RequestReading(unread="a request in a format that cannot be read")

    def read_response(self, label: str, request: Json, body: Json) -> ResponseReading:
        """Read every tool call in the response to an agent's request, whose body is `request`.

        Whatever is of an unknown type goes into `unread`, and the other calls are still returned.
        """
        return ResponseReading(unread="a response in a format that cannot be read")

    def read_text(self, body: Json) -> str:
        """Return the words of a response's first answer. Only traces and transcripts show them."""
        return ""

    def join_stream(self, events: Sequence[Json]) -> JoinedStream:
        """Join a stream's events into a body for `read_response`, even if the stream broke off.

        agentgate itself never streams, but agents do. By default their streams count as unreadable.
        """
        raise ValueError("this format's streams cannot be read")

    def classify_error(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        """Return what an error means, where its status alone would mislead."""
        return None

    def find_retry_after(self, error: Mapping[str, Json]) -> float | None:
        """Return the seconds to wait, where the error's body gives them."""
        return None

    def parse_failed_generation(self, error: Mapping[str, Json]) -> Completion | None:
        """Return the model's own malformed answer, where the provider reports one as an HTTP error."""
        return None


class WireFormat(WireReader, ABC):
    """An API that agentgate also calls itself, to ask for a completion."""

    @abstractmethod
    def build_request(self, model: str, prompt: Prompt) -> WireRequest: ...

    @abstractmethod
    def parse_completion(self, label: str, body: Json) -> Completion: ...

    def build_whole_request(self, model: str, prompt: Prompt) -> WireRequest:
        """Return the request with the config's `sampling.extra` merged into its body."""
        request = self.build_request(model, prompt)
        return WireRequest(request.path, _merge_json(request.body, prompt.sampling.extra), request.headers)

    def read_text(self, body: Json) -> str:
        return self.parse_completion("", body).text

    def find_fallback(self, prompt: Prompt, error: ProviderError) -> "WireFormat | None":
        """Return another format in which to ask the same model, after it refused this one."""
        return None


class EmbeddingFormat(WireFormat):
    """A wire format whose API also makes embeddings."""

    embedding_path: ClassVar[str]
    """Like `completion_path`, for an embedding request."""

    @abstractmethod
    def build_embedding_request(self, model: str, texts: Sequence[str]) -> WireRequest: ...

    @abstractmethod
    def parse_embeddings(self, label: str, body: Json) -> Embeddings: ...


def omit_none(**fields: Json) -> dict[str, Json]:
    """Return the fields that are set. Several models refuse even an explicit null."""
    return {name: value for name, value in fields.items() if value is not None}


def build_messages(prompt: Prompt) -> list[dict[str, Json]]:
    """Return all the prompt's messages, with the system prompt first.

    A tool's result is sent as the user's message, since providers refuse one without the call it answers.
    """
    messages = []
    if prompt.system:
        messages.append({"role": "system", "content": prompt.system})
    for message in prompt.messages:
        if message["role"] == "tool":
            messages.append({"role": "user", "content": f"Tool result:\n{message['content']}"})
        elif message["role"] == TOOL_STEP:
            messages.append(dict(message))
        else:
            messages.append({"role": message["role"], "content": message["content"]})
    return messages


def split_system_prompt(prompt: Prompt) -> tuple[str, list[dict[str, Json]]]:
    """Return the system prompt and the other messages, for providers that take the two separately.

    Those providers also refuse an earlier answer that was empty, so it is left out.
    """
    system_parts = []
    turns = []
    for message in build_messages(prompt):
        if message["role"] == "system":
            system_parts.append(message["content"])
        elif message["role"] != "assistant" or message["content"].strip():
            turns.append(message)
    return "\n\n".join(system_parts), turns


def convert_parts(
    messages: Iterable[dict[str, Json]], convert: Callable[[ContentPart], Json]
) -> list[dict[str, Json]]:
    """Return the messages with each content part in an API's own format. Plain text stays as it is."""
    converted = []
    for message in messages:
        if not isinstance(message["content"], str):
            message = message | {"content": list(map(convert, read_parts(message["content"])))}
        converted.append(message)
    return converted


def expand_tool_steps(
    messages: Iterable[dict[str, Json]],
    build_step: Callable[[Json, list[Json]], list[Json]],
    build_other: Callable[[dict[str, Json]], Json] = dict,
) -> list[Json]:
    """Return the messages in an API's own format. `build_step` gets a tool step's `raw` and `results`."""
    expanded = []
    for message in messages:
        if message["role"] == TOOL_STEP:
            expanded += build_step(message["raw"], message["results"])
        else:
            expanded.append(build_other(message))
    return expanded


def format_tool_result(result: Json) -> str:
    """Return one of a tool step's results as text, for an API that has no flag for a failure."""
    return f"Error: {result['text']}" if result["failed"] else str(result["text"])


def declare_tool(tool: ToolSpec, schema_key: str = "parameters") -> dict[str, Json]:
    """Return a tool's definition for a request. `schema_key` is the API's name for its arguments' schema."""
    schema: Json = {"type": "object"} | (tool.parameters or {"properties": {}})
    return omit_none(name=tool.name, description=tool.description or None) | {schema_key: schema}


def parse_text(value: Json) -> str:
    """Return a text field's value, with null as empty. Raises `TypeError` for any other type."""
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError("expected text")


def parse_tool_call(name: Json, arguments: Json) -> ToolCall:
    """Return a tool call with its arguments parsed. Those that are not valid JSON are kept as they came."""
    if isinstance(arguments, str):
        try:
            arguments = canonical.parse_arguments(arguments or "{}")
        except ValueError:
            return ToolCall(parse_text(name), arguments)
    if arguments is None:
        arguments = {}
    return ToolCall(parse_text(name), arguments)


def build_completion(
    text: str,
    tool_calls: Iterable[ToolCall],
    finish: FinishReason,
    tokens: TokenCounts | None,
    model_version: Json,
    raw: Json = None,
) -> Completion:
    """Return a completion. It is a BAD_TOOL_CALL if a call lacks a name or an object of arguments."""
    calls = tuple(tool_calls)
    if finish is FinishReason.STOP and not all(call.name and isinstance(call.args, dict) for call in calls):
        finish = FinishReason.BAD_TOOL_CALL
    return Completion(text, calls, finish, tokens, parse_text(model_version), raw=raw if calls else None)


def build_tokens(
    label: str,
    inputs: Sequence[Json],
    outputs: Sequence[Json],
    cached: Json = 0,
    cache_written: Json = 0,
    cache_written_1h: Json = 0,
) -> TokenCounts | None:
    """Add up the parts of a reply's input and output counts. Return None if the counts are unknown.

    The first part of each must be there, because a missing count is unknown and not zero.
    """
    optional_parts = (*inputs[1:], *outputs[1:], cached, cache_written, cache_written_1h)
    parts = [inputs[0], outputs[0], *(part or 0 for part in optional_parts)]
    if not all(type(part) is int and part >= 0 for part in parts):
        return None
    input_count = sum(part or 0 for part in inputs)
    output_count = sum(part or 0 for part in outputs)
    if not input_count:
        # No request is free of input, so this is a server that does not count and fills in zeros.
        return None
    return TokenCounts(
        label, input_count, output_count, cached or 0, cache_written or 0, cache_written_1h or 0
    )


def _merge_json(body: Json, extra: Json) -> Json:
    """Merge `extra` into `body` at every depth. Where the two differ, `extra` wins."""
    if not (isinstance(body, dict) and isinstance(extra, dict)):
        return extra
    return body | {key: _merge_json(body.get(key), value) for key, value in extra.items()}

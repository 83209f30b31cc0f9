"""What is asked of a model and what comes back, in the same types for every provider."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import StrEnum

from agentgate.canonical import Json, as_text
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.llm_settings import Sampling
from agentgate.records.reply import TokenCounts, ToolCall

Embeddings = tuple[list[list[float]], TokenCounts | None]
"""One vector for each text, and the tokens used if the provider counted them."""


@record
class ToolSpec:
    """A tool that the model is offered."""

    name: str
    description: str = ""
    parameters: Json = None
    """A JSON Schema for the arguments, or None for a tool that takes none."""


@record
class Prompt:
    """Everything that is sent to a model in one call."""

    messages: Sequence[Mapping[str, Json]]
    """Each message has a `role` (user, assistant, system or tool) and a `content`.

    The content is text, or in a user's message a list of parts that `content.read_parts` reads.
    A message may also be one that `build_tool_step` made.
    """
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    schema: Json | None = None
    """Asks for JSON of this shape. Providers enforce only part of a schema, so check the reply."""
    sampling: Sampling = field(default_factory=Sampling)
    timeout: float = 60
    """The seconds that one attempt may take."""


class FinishReason(StrEnum):
    """Why the model stopped. Only STOP is a complete answer, with or without tool calls."""

    STOP = "stop"
    LENGTH = "length"
    REFUSED = "refused"
    BAD_TOOL_CALL = "bad_tool_call"
    BAD_FORMAT = "bad_format"
    """The provider could not hold the model to the schema."""
    OTHER = "other"


@record
class Completion:
    """A model's answer to a `Prompt`."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    finish: FinishReason = FinishReason.STOP
    tokens: TokenCounts | None = None
    """None when the server reported no usage."""
    model_version: str = ""
    """The model's name as the server gave it, or empty."""
    latency_ms: float = 0.0
    """The time of the attempt that succeeded, without queueing or backoff."""
    raw: Json = None
    """If it has tool calls, the answer in its wire format. Its ids and signatures must be sent back."""


TOOL_STEP = "tool_step"


def build_tool_step(completion: Completion, answered: Sequence[ToolCall]) -> dict[str, Json]:
    """Return the message that stands for a completion and the outcome of each of its calls, in order."""
    results = [
        {"name": it.name, "text": it.error or as_text(it.result), "failed": bool(it.error)} for it in answered
    ]
    return {"role": TOOL_STEP, "content": completion.text, "raw": completion.raw, "results": results}


class ProviderError(Exception):
    """A provider gave no usable answer. The message never holds a key."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        hint: str = "",
        retry_after: float | None = None,
        *,
        provider_message: str = "",
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.hint = hint
        self.retry_after = retry_after
        """The seconds that the provider asked us to wait, if it did."""
        self.provider_message = provider_message
        """The provider's own words, redacted and shortened. They are also quoted in `message`."""

    def __str__(self) -> str:
        return self.message

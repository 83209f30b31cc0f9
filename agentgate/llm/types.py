"""What is asked of a model and what comes back, the same for every provider."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import StrEnum

from agentgate.canonical import Json
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.llm_settings import Sampling
from agentgate.records.reply import TokenCounts, ToolCall


@record
class ToolSpec:
    name: str
    description: str = ""
    parameters: Json = None
    """A JSON Schema for the arguments. None for a tool that takes none."""


@record
class Prompt:
    messages: Sequence[Mapping[str, str]]
    """Each has a `role` (user, assistant, system or tool) and a `content`."""
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    schema: Json | None = None
    """Asks for JSON of this shape. Providers enforce only part of a schema, so check the reply."""
    sampling: Sampling = field(default_factory=Sampling)
    timeout: float = 60
    """Seconds for one attempt."""


class FinishReason(StrEnum):
    """Why the model stopped. Only STOP is a whole answer, with or without tool calls."""

    STOP = "stop"
    LENGTH = "length"
    REFUSED = "refused"
    BAD_TOOL_CALL = "bad_tool_call"
    BAD_FORMAT = "bad_format"
    """The provider could not hold the model to the schema."""
    OTHER = "other"


@record
class Completion:
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    finish: FinishReason = FinishReason.STOP
    tokens: TokenCounts | None = None
    """None when the server gave no usage."""
    model_version: str = ""
    """As the server named it, or empty."""
    latency_ms: float = 0.0
    """Of the attempt that succeeded, without queueing or backoff."""


class ProviderError(Exception):
    """No answer could be had. The message never holds a key."""

    def __init__(
        self, kind: ErrorKind, message: str, hint: str = "", retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.hint = hint
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.message

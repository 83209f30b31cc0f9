"""What an agent answered."""

from dataclasses import dataclass

from agentgate.canonical import Json


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    args: Json
    result: Json = None
    error: str = ""


@dataclass(frozen=True, slots=True)
class Reply:
    output: Json
    tool_calls: tuple[ToolCall, ...] | None = None
    """None when the agent did not report its calls, which is not the same as making none."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What one trial spent. None is unknown, never zero."""

    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    tool_calls: int | None = None

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)

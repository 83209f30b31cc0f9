"""What an agent answered."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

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
class Tokens:
    """One model's tokens, kept so that they can be priced again from another table."""

    model: str
    input: int
    """All of it, the cached part included."""
    output: int
    """Reasoning included."""
    cached: int = 0
    cache_written: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    """What one trial spent. None is unknown, never zero."""

    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    tool_calls: int | None = None
    calls: int = 1
    """Calls to the agent: one for each turn of a conversation."""

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)


def total(turns: Sequence[Usage]) -> Usage:
    """What the turns of a conversation spent together. Unknown in one turn is unknown in all."""
    if len(turns) == 1:
        return turns[0]
    columns = zip(*map(astuple, turns), strict=True)
    return Usage(*(None if None in column else sum(column) for column in columns))  # type: ignore[arg-type]

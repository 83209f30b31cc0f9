"""What an agent answered."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol

from agentgate.canonical import Json, to_json
from agentgate.record import field_names, record


@record
class ToolCall:
    name: str
    args: Json
    result: Json = None
    error: str = ""
    seen: Literal["reported", "ran", "asked"] = "reported"
    """Who says so: the agent's reply, the tool itself, or only the model that asked for it."""


@record
class Reply:
    output: Json
    tool_calls: tuple[ToolCall, ...] | None = None
    """None when the agent did not report its calls, which is not the same as making none."""
    not_run: tuple[ToolCall, ...] = ()
    """What the model asked for and the code is known not to have run."""


@record
class TokenCounts:
    """One model's tokens, kept so that they can be priced again from another table."""

    model: str
    input: int
    """All of it, the cached part included."""
    output: int
    """Reasoning included."""
    cached: int = 0
    cache_written: int = 0


@record
class Usage:
    """What one trial spent. None is unknown, never zero."""

    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    tool_calls: int | None = None
    calls: int = 1
    """Calls to the agent: one for each turn of a conversation."""
    billed: tuple[TokenCounts, ...] = ()
    """What `cost_usd` was worked out from, where the agent did not state it."""
    models: tuple[str, ...] = ()
    """The versions that answered the agent, as their providers named them."""

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)


def total_usage(turns: Sequence[Usage]) -> Usage:
    """What the turns of a conversation spent together. Unknown in one turn is unknown in all."""
    if len(turns) == 1:
        return turns[0]

    def summed(name: str) -> Any:
        values = [getattr(turn, name) for turn in turns]
        return None if None in values else sum(values)

    billed = (
        [tokens for turn in turns for tokens in turn.billed] if all(turn.billed for turn in turns) else []
    )
    sums = {name: summed(name) for name in field_names(Usage) if name not in ("billed", "models")}
    models = sorted({model for turn in turns for model in turn.models})
    return Usage(**sums, billed=tuple(billed), models=tuple(models))


def with_token_counts(calls: Sequence[TokenCounts | None], usage: Usage) -> Usage:
    """`usage` with the tokens of these model calls, unless one of them is unknown."""
    known = tuple(tokens for tokens in calls if tokens)
    if not known or len(known) < len(calls):
        return usage
    sent, received = sum(tokens.input for tokens in known), sum(tokens.output for tokens in known)
    return replace(usage, input_tokens=sent, output_tokens=received, billed=known)


class NamedCall(Protocol):
    """A tool call that was made, or one that a check expects."""

    @property
    def name(self) -> str: ...

    @property
    def args(self) -> Json: ...


def format_tool_call(call: NamedCall) -> str:
    """Write a call for a reader, such as `refund({"amount": 25})`."""
    arguments = to_json(call.args) if call.args else ""
    return f"{call.name}({arguments})"

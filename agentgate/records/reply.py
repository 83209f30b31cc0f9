"""An agent's reply, with its tool calls, and the time, tokens and money that it used."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, Literal, Protocol

from agentgate.canonical import Json, to_json
from agentgate.record import field_names, record


@record
class ToolCall:
    """One call of a tool by the agent, with its result or error."""

    name: str
    args: Json
    result: Json = None
    error: str = ""
    seen: Literal["reported", "ran", "mocked", "hosted", "answered", "asked", "skipped"] = "reported"
    """How the call is known.

    - `reported`: the agent said that it made the call.
    - `ran`: a tool wrapper, an MCP relay or a span saw it run.
    - `mocked`: the case's mock answered it, and the tool did not run.
    - `hosted`: the model's provider ran it.
    - `answered`: a model asked for it, and the agent sent the model its result or error.
    - `asked`: a model asked for it, and nothing shows whether it ran.
    - `skipped`: a model asked for it, and the agent went on with the conversation without answering it.
    """
    batch: int = 0
    """Which of the trial's model messages asked for it, counting from 1 those that asked for a tool.

    It is 0 if no model is known to have asked. The calls of a batch were chosen before any had a result.
    """
    id: str = field(default="", compare=False)
    """The id by which its sources are joined. It differs in every trial, so it is never stored."""

    @property
    def was_only_asked_for(self) -> bool:
        """Whether a model's request for the call is all that is known of it."""
        return self.seen in ("asked", "skipped")

    @property
    def problem(self) -> str:
        """Why the call is known not to have worked, or empty."""
        if self.seen == "skipped":
            return "not run: the agent went on without answering it"
        return self.error


class NamedCall(Protocol):
    """A tool call that was made, or one that a check expects."""

    @property
    def name(self) -> str: ...

    @property
    def args(self) -> Json: ...


def format_tool_call(call: NamedCall) -> str:
    """Write a call for a reader, such as `refund({"amount": 25})`."""
    if not call.args:
        return f"{call.name}()"
    return f"{call.name}({to_json(call.args)})"


@record
class Reply:
    """What the agent answered in one turn."""

    output: Json
    tool_calls: tuple[ToolCall, ...] | None = None
    """None if the calls are unknown, which is not the same as there being none."""
    not_run: tuple[ToolCall, ...] = ()
    """Calls that the model asked for, and that the agent's code is known not to have run."""
    partial_calls: tuple[ToolCall, ...] = ()
    """Where `tool_calls` is None, the calls that were seen all the same. There may have been others."""
    gap: str = ""
    """Where `tool_calls` is None, why some calls may not have been seen, and the remedy."""

    @property
    def known_calls(self) -> tuple[ToolCall, ...]:
        """Every call that is known, whether or not there may have been others."""
        return self.tool_calls or self.partial_calls

    @property
    def has_unbatched_call(self) -> bool:
        """Whether a call is as agentgate stored it before it read tools' results: asked for, in no batch."""
        return any(call.seen == "asked" and not call.batch for call in self.known_calls)

    def load(self) -> "Reply":
        """Return this reply, as `StoredReply.load` returns the one that it refers to."""
        return self

    def with_calls(self, calls: Sequence[ToolCall]) -> "Reply":
        """Return a copy whose `known_calls` are these, and which is as complete as this one."""
        if self.tool_calls is None:
            return replace(self, partial_calls=tuple(calls))
        return replace(self, tool_calls=tuple(calls))


@record
class TokenCounts:
    """The tokens of one model call, or the sums of several. They are stored to be priced again later."""

    model: str
    input: int
    """All input tokens, including the cached ones."""
    output: int
    """All output tokens, including reasoning."""
    cached: int = 0
    cache_written: int = 0
    cache_written_1h: int = 0
    """The part of `cache_written` that is kept for an hour, which costs more."""
    priced_as: str = ""
    """The model to price, where `model` is a name that the customer chose."""
    calls: int = 1
    """The number of calls that are added up here. Their inputs were all in one tier of every price."""


@record
class ModelCall:
    """One call to a model by the agent. Checkers and traces are given these, but no run stores them."""

    model: str
    """The model as `provider:model`."""
    position: int = 0
    """How many of the turn's tool calls come before it."""
    error: str = ""
    ms: int = 0
    tokens: TokenCounts | None = None
    request: Json = None
    """What the model was sent. It is set only where agentgate made the call itself."""


@record
class Usage:
    """The time, tokens and money that one trial used. None means unknown, not zero."""

    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    tool_calls: int | None = None
    calls: int = 1
    """The number of calls to the agent, which is one for each turn of a conversation."""
    billed: tuple[TokenCounts, ...] = ()
    """The tokens from which `cost_usd` was computed, if the agent did not state a cost."""
    models: tuple[str, ...] = ()
    """The model versions that answered the agent, as their providers named them."""
    cache_savings_usd: float = 0.0
    """How much less than at uncached prices the tokens cost. Writing to a cache can make it negative."""

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)


def total_usage(turns: Sequence[Usage]) -> Usage:
    """Add up the turns of a conversation. A figure that is unknown in one turn is unknown in the total."""
    if len(turns) == 1:
        return turns[0]

    def add_up(name: str) -> Any:
        values = [getattr(turn, name) for turn in turns]
        return None if None in values else sum(values)

    sums = {name: add_up(name) for name in field_names(Usage) if name not in ("billed", "models")}
    billed: tuple[TokenCounts, ...] = ()
    if all(turn.billed for turn in turns):
        billed = tuple(tokens for turn in turns for tokens in turn.billed)
    models = sorted({model for turn in turns for model in turn.models})
    return Usage(**sums, billed=billed, models=tuple(models))


def with_token_counts(calls: Sequence[TokenCounts | None], usage: Usage) -> Usage:
    """Return `usage` with the tokens of these model calls, or unchanged if those of any call are unknown."""
    known = tuple(tokens for tokens in calls if tokens)
    if not known or len(known) < len(calls):
        return usage
    return replace(
        usage,
        input_tokens=sum(tokens.input for tokens in known),
        output_tokens=sum(tokens.output for tokens in known),
        billed=known,
    )

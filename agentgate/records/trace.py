"""A trace: one trial with every call that the agent made on the way. Its text is already masked."""

from dataclasses import field
from typing import Literal

from agentgate.canonical import Json
from agentgate.record import keyword_record, record
from agentgate.records.agents import Kind
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import TokenCounts, ToolCall
from agentgate.records.run import SourceRevision, Trial

FORMAT = "agentgate-trace"
VERSION = 1


@record
class TraceStep:
    """One call that agentgate saw."""

    kind: Literal["model", "tool", "mcp"]
    name: str
    """The provider or the tool; the MCP server, where it ran no tool."""
    ms: int
    turn: int = 1
    model: str = ""
    tokens: TokenCounts | None = None
    text: str = ""
    """What the model said."""
    asked: tuple[ToolCall, ...] = ()
    """The tools that the model asked for."""
    args: Json = None
    result: Json = None
    request: Json = None
    """A model's or an MCP server's, as a recording holds it."""
    error: str = ""


@keyword_record
class Trace:
    format: Literal["agentgate-trace"]
    version: Literal[1]
    id: str
    started: str
    agentgate: str
    kind: Kind
    source: SourceRevision
    suite: str
    case: str = ""
    """Empty for an input that was no case."""
    turns: tuple[Json, ...]
    """What the user said: one input, unless it is a conversation."""
    history: tuple[dict[str, Json], ...] = ()
    """Fixed messages before the input, each with its `role` and `content`."""
    steps: tuple[TraceStep, ...] = ()
    trial: Trial
    """Unlike in a run, the replies of an agent that answered are not shortened."""
    checked: int = 0
    unchecked: int = 0
    """How many of the case's checks were applied, and how many left out."""
    failure_modes: dict[str, FailureMode] = field(default_factory=dict)
    """Of each contract that was applied."""

    @property
    def input(self) -> Json:
        return self.turns[0] if len(self.turns) == 1 else list(self.turns)

    @property
    def answered(self) -> bool:
        return bool(self.trial.reply_id)

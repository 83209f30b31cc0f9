"""A trace is one trial with every model call and tool call that the agent made. Its text is redacted."""

from dataclasses import field
from typing import Literal

from agentgate.canonical import Json
from agentgate.record import keyword_record, record
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import TokenCounts, ToolCall
from agentgate.records.run import SourceRevision
from agentgate.records.run_kind import RunKind
from agentgate.records.trial import Trial

FORMAT = "agentgate-trace"
VERSION = 1


@record
class TraceStep:
    """One call to a model, a tool or an MCP server."""

    kind: Literal["model", "tool", "mcp"]
    name: str
    """The name of the provider or the tool. For an MCP call that ran no tool, the name of the server."""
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
    """The request to the model or the MCP server, in the form that a recording holds."""
    error: str = ""


@keyword_record
class Trace:
    """The stored result of `agentgate trace`."""

    format: Literal["agentgate-trace"]
    version: Literal[1]
    id: str
    started: str
    agentgate: str
    kind: RunKind
    source: SourceRevision
    suite: str
    case: str = ""
    """The case's id. It is empty if the input did not come from a case."""
    turns: tuple[Json, ...]
    """What the user said: one input, unless it is a conversation."""
    history: tuple[dict[str, Json], ...] = ()
    """Fixed messages before the input, each with its `role` and `content`."""
    steps: tuple[TraceStep, ...] = ()
    trial: Trial
    """If the agent answered, its replies are not truncated as they are in a run."""
    checked: int = 0
    """How many of the case's checks were applied."""
    unchecked: int = 0
    """How many of the case's checks were left out."""
    failure_modes: dict[str, FailureMode] = field(default_factory=dict)
    """The failure mode of each contract that was applied, by its name."""

    @property
    def input(self) -> Json:
        if len(self.turns) == 1:
            return self.turns[0]
        return list(self.turns)

    @property
    def answered(self) -> bool:
        return bool(self.trial.reply_id)

"""What every kind of agent offers, and the ways in which a call can go wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Protocol

from agentgate.canonical import Json
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.reply import Reply, Usage


@record
class AgentResponse:
    reply: Reply
    usage: Usage


@record
class AgentRequest:
    """One turn of a case, with the agent's own answers to the turns before it."""

    case: Case
    conversation_id: str
    """The same in all turns of one trial, for agents that keep their own memory."""
    previous: Sequence[AgentResponse] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    """For an `http` agent, beside its own."""

    @property
    def input(self) -> Json:
        return self.case.turns[len(self.previous)]

    @property
    def in_conversation(self) -> bool:
        return len(self.case.turns) > 1 or bool(self.case.history)

    def history(self) -> list[dict[str, Json]]:
        return self.case.messages([answer.reply.output for answer in self.previous])


@record
class ProcessContext:
    """Where an agent's processes run."""

    folder: Path
    environment: Mapping[str, str]
    in_container: bool = False


class Agent(Protocol):
    async def start(self) -> None:
        """Get ready for calls. Raises `Outage` when the agent cannot be started."""

    async def call(self, ask: AgentRequest) -> AgentResponse:
        """Raises `NoAnswer`."""

    async def close(self) -> None:
        """Leave no process behind. Safe after a failed or cancelled `start`."""


class AgentError(Exception):
    agent_called = True
    """Whether the agent was called for it."""

    def __init__(
        self, message: str, *, stderr: str = "", seen: AgentResponse | None = None, hint: str = ""
    ) -> None:
        super().__init__(message)
        self.stderr = stderr
        self.partial = seen
        """Tool calls and costs that the agent reported all the same."""
        self.hint = hint


class Crash(AgentError):
    """The agent's own fault, and so evidence about it."""


class AgentTimeout(Crash):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} s")


class ConversationInterrupted(AgentError):
    """The run was stopped between two turns of a conversation."""

    called = False


class NotRecorded(AgentError):
    """There is no recording of the case."""


class ReplayMismatch(AgentError):
    """A replayed agent left its recording, which is never a pass and by itself no failure."""

    def __init__(
        self,
        message: str,
        *,
        stderr: str = "",
        seen: AgentResponse | None = None,
        would_be: AgentResponse | None = None,
        only_tools: bool = False,
    ) -> None:
        super().__init__(message, stderr=stderr, seen=seen)
        self.provisional = would_be
        """An answer whose broken checks are the agent's doing all the same."""
        self.output_unknown = only_tools
        """Its output is unknown."""


class Outage(AgentError):
    """Something between us and the agent's answer failed. It says nothing about the agent."""

    def __init__(
        self,
        trouble: ErrorKind,
        message: str,
        *,
        retry_after: float | None = None,
        stderr: str = "",
        seen: AgentResponse | None = None,
        hint: str = "",
    ) -> None:
        super().__init__(message, stderr=stderr, seen=seen, hint=hint)
        self.trouble = trouble
        self.retry_after = retry_after

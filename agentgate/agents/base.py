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
class Answer:
    reply: Reply
    usage: Usage


@record
class Ask:
    """One turn of a case, with the agent's own answers to the turns before it."""

    case: Case
    conversation: str
    """The same in all turns of one trial, for agents that keep their own memory."""
    earlier: Sequence[Answer] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    """For an `http` agent, beside its own."""

    @property
    def input(self) -> Json:
        return self.case.turns[len(self.earlier)]

    @property
    def in_conversation(self) -> bool:
        return len(self.case.turns) > 1 or bool(self.case.history)

    def history(self) -> list[dict[str, Json]]:
        return self.case.messages([answer.reply.output for answer in self.earlier])


@record
class Workplace:
    """Where an agent's processes run."""

    folder: Path
    environment: Mapping[str, str]
    in_container: bool = False


class Agent(Protocol):
    async def start(self) -> None:
        """Get ready for calls. Raises `Outage` when the agent cannot be started."""

    async def call(self, ask: Ask) -> Answer:
        """Raises `NoAnswer`."""

    async def close(self) -> None:
        """Leave no process behind. Safe after a failed or cancelled `start`."""


class NoAnswer(Exception):
    called = True
    """Whether the agent was called for it."""

    def __init__(self, message: str, *, stderr: str = "", seen: Answer | None = None, hint: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr
        self.seen = seen
        """Tool calls and costs that the agent reported all the same."""
        self.hint = hint


class Crash(NoAnswer):
    """The agent's own fault, and so evidence about it."""


class TimedOut(Crash):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} s")


class CutShort(NoAnswer):
    """The run was stopped between two turns of a conversation."""

    called = False


class NotRecorded(NoAnswer):
    """There is no recording of the case."""


class Strayed(NoAnswer):
    """A replayed agent left its recording, which is never a pass and by itself no failure."""

    def __init__(
        self,
        message: str,
        *,
        stderr: str = "",
        seen: Answer | None = None,
        would_be: Answer | None = None,
        only_tools: bool = False,
    ) -> None:
        super().__init__(message, stderr=stderr, seen=seen)
        self.would_be = would_be
        """An answer whose broken checks are the agent's doing all the same."""
        self.only_tools = only_tools
        """Its output is unknown."""


class Outage(NoAnswer):
    """Something between us and the agent's answer failed. It says nothing about the agent."""

    def __init__(
        self,
        trouble: ErrorKind,
        message: str,
        *,
        retry_after: float | None = None,
        stderr: str = "",
        seen: Answer | None = None,
        hint: str = "",
    ) -> None:
        super().__init__(message, stderr=stderr, seen=seen, hint=hint)
        self.trouble = trouble
        self.retry_after = retry_after

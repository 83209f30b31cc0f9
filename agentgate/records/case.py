"""A loaded test case: what is sent to the agent, and the checks that its replies must pass."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from typing import Literal

from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.record import record
from agentgate.records.attachment import Attachment
from agentgate.records.check import CheckSpec
from agentgate.records.environment import CaseEnvironment
from agentgate.records.mock import Mocks
from agentgate.records.spec import LiteralValue, spec

CaseKey = tuple[str, str]
"""A case's suite and id, which together identify it in a project."""


@spec
class Message:
    """A fixed message that comes before a case's input."""

    role: Literal["system", "user", "assistant", "tool"]
    content: LiteralValue


@record
class SimulatedUser:
    """A user whose messages a model writes anew in every trial."""

    goal: str
    persona: str
    max_turns: int
    simulator: str = ""
    """A digest of the model that plays it and of that model's settings. It is set when a run starts."""


@record
class Case:
    """A case that is ready to run. `config.case.WrittenCase` is the form in which users write it."""

    suite: str
    id: str
    turns: tuple[Json, ...]
    """What the user says in each turn. There is one turn unless the case is a conversation.

    With a simulated `user` it holds the goal, and in the copy that a trial uses, the messages so far.
    """
    checks: Mapping[str, CheckSpec]
    """Every check that applies, including the suite's, keyed by the digest of its content."""
    place: Place
    tags: tuple[str, ...] = ()
    known_failure: str | None = None
    history: tuple[Message, ...] = ()
    context: Json = None
    expected: Json = None
    """Set only if one of the user's own checkers receives it. Built-in checks hold their own copy."""
    timeout: float | None = None
    user: SimulatedUser | None = None
    attachments: tuple[Attachment, ...] = ()
    metadata: Json = None
    environment: CaseEnvironment | None = None
    mocks: Mocks | None = None

    @property
    def key(self) -> CaseKey:
        return self.suite, self.id

    @property
    def input(self) -> Json:
        """The only input, or the list of all inputs in a conversation."""
        if len(self.turns) == 1:
            return self.turns[0]
        return list(self.turns)

    @property
    def max_turns(self) -> int:
        """The most turns that a trial can have. Only a simulated user may stop sooner."""
        return self.user.max_turns if self.user else len(self.turns)

    @property
    def user_messages(self) -> int:
        """The number of messages from the user, including those in the fixed history."""
        return self.max_turns + sum(message.role == "user" for message in self.history)

    def messages(self, replies: Sequence[Json]) -> list[dict[str, Json]]:
        """Return the transcript so far: the fixed history, then each turn that has a reply."""
        messages = [{"role": message.role, "content": message.content} for message in self.history]
        for turn, reply in zip(self.turns, replies, strict=False):
            messages += [{"role": "user", "content": turn}, {"role": "assistant", "content": reply}]
        return messages

    @property
    def identity(self) -> Json:
        """Everything, apart from the checks, whose change counts as an edit of the case."""
        if self.mocks:
            mocks = {name: list(map(astuple, entries)) for name, entries in self.mocks.items()}
            return {"case": replace(self, mocks=None).identity, "mocks": mocks}
        if user := self.user:
            return [replace(self, user=None).identity, {"user": astuple(user)}]
        if self.attachments:
            files = [[attachment.name, attachment.sha256] for attachment in self.attachments]
            return {"case": replace(self, attachments=()).identity, "attachments": files}
        if self.environment:
            # The environment's steps are given the metadata, and may build the trial's start from it.
            bare = replace(self, environment=None)
            return {"case": bare.identity, "environment": self.environment.digest, "metadata": self.metadata}
        if len(self.turns) == 1 and not self.history and self.context is None and self.expected is None:
            return self.turns[0]
        history = [[message.role, message.content] for message in self.history]
        return {"turns": self.turns, "history": history, "context": self.context, "expected": self.expected}

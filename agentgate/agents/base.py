"""The interface of a running agent: the request it gets, the response it gives, and the errors it raises.

The errors matter to the verdict. A `Crash` is the agent's own fault and counts as a failed trial. Every
other `AgentError` says nothing about the agent, so it never becomes a score.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.canonical import Json
from agentgate.llm.content import expand_conversation
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.records.attachment import AttachmentChanged
from agentgate.records.case import Case
from agentgate.records.reply import ModelCall, Reply, Usage

if TYPE_CHECKING:
    from agentgate.llm.tapes.taping import TapeMaker, TapePlayer
    from agentgate.records.tape import Divergence


@record
class AgentResponse:
    """What the agent replied in one turn, and the time, tokens and money that it used."""

    reply: Reply
    usage: Usage
    model_calls: tuple[ModelCall, ...] = ()
    revised: tuple[Reply, ...] = ()
    """The replies of all earlier turns, if this turn brought results for any of their tool calls."""
    tool_steps: tuple[dict[str, Json], ...] = ()
    """The messages with which a `prompt` agent's model called mocked tools, for its later turns."""
    may_omit_tokens: bool = False
    """Whether the tokens are a framework's count, which leaves out model calls that did not go through it."""


def list_current_replies(responses: Sequence[AgentResponse]) -> list[Reply]:
    """Return the reply of each turn, as later turns have revised it."""
    replies: list[Reply] = []
    for response in responses:
        replies = [*(response.revised or replies), response.reply]
    return replies


@record
class AgentRequest:
    """One turn of a case, for the agent to answer."""

    case: Case
    conversation_id: str
    """The same in all turns of one trial, for agents that keep their own memory."""
    previous: Sequence[AgentResponse] = ()
    """The agent's own responses to the earlier turns of this trial."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Headers that an `http` agent is sent in addition to its configured ones."""
    taping: "TapeMaker | TapePlayer | None" = None
    """Makes the trial's tape, or plays one. Give a player only to an agent that `plays_tapes`."""
    workspace: Path | None = None
    """The trial's own folder, if the case has an environment."""
    on_trial_end: list[Callable[[], None]] | None = None
    """An agent that holds something back for the trial's later turns adds the call that releases it."""

    def describe_trial(self) -> dict[str, Json]:
        """Return what an agent is told about the trial."""
        workspace = str(self.workspace) if self.workspace else None
        return {"id": self.conversation_id, "workspace": workspace, "metadata": self.case.metadata}

    def describe_attachments(self, *keys: str) -> list[dict[str, Json]]:
        """Return each file's `name`, `media_type` and these of `path` and `data`. Raises `Outage`."""
        with _changed_file_as_outage():
            described = [attachment.describe() for attachment in self.case.attachments]
        return [{key: file[key] for key in ("name", "media_type", *keys)} for file in described]

    def list_chat_messages(self, replies: Sequence[Json] | None = None) -> list[dict[str, Json]]:
        """Return the history and the input as a chat API takes them, with the files. Raises `Outage`.

        `replies` takes the place of the agent's earlier outputs.
        """
        earlier = self.history() if replies is None else self.case.messages(replies)
        messages = [*earlier, {"role": "user", "content": self.input}]
        with _changed_file_as_outage():
            return expand_conversation(messages, len(self.case.history), self.case.attachments)

    @property
    def input(self) -> Json:
        """The user's message in this turn."""
        return self.case.turns[len(self.previous)]

    @property
    def in_conversation(self) -> bool:
        """Whether the case has several turns, or messages that come before its input."""
        return self.case.max_turns > 1 or bool(self.case.history)

    @property
    def is_last_turn(self) -> bool:
        """Whether no turn can follow. A simulated user may stop sooner, which `end_conversation` tells."""
        return len(self.previous) + 1 == self.case.max_turns

    def history(self) -> list[dict[str, Json]]:
        """Return the messages that come before this turn's input, each with a `role` and a `content`."""
        return self.case.messages([response.reply.output for response in self.previous])


@contextmanager
def _changed_file_as_outage() -> Iterator[None]:
    try:
        yield
    except AttachmentChanged as error:
        raise Outage(ErrorKind.REFUSED, str(error), hint="The agent must only read it.") from None


class Agent(ABC):
    """An agent that can be called. Several trials call one instance at the same time."""

    async def start(self) -> None:  # noqa: B027 - an agent with nothing to start need not override it
        """Get ready for calls. Raises `Outage` when the agent cannot be started."""

    @abstractmethod
    async def call(self, request: AgentRequest) -> AgentResponse:
        """Answer one turn. Raises `AgentError`."""

    def end_conversation(self, conversation_id: str) -> None:  # noqa: B027 - most agents keep nothing
        """Forget what was kept for the next turn of a conversation that has ended before its last turn."""

    def route(self, case: Case) -> "Agent":
        """Return the agent that answers the case, which is this one unless it stands for several."""
        return self

    def is_ready_for(self, case: Case) -> bool:
        """Return whether a new trial of the case could begin without waiting for a worker to start."""
        return True

    async def close(self) -> None:  # noqa: B027 - an agent with nothing to close need not override it
        """End every process and connection. This must be safe after a failed or cancelled `start`."""

    def plays_tapes(self, case: Case) -> bool:
        """Whether it heeds `AgentRequest.taping` for this case. Any other agent would call its model."""
        return False

    def list_notes(self, cases: Iterable[Case]) -> list[str]:
        """Return what the report should mention about this agent, given all of the project's cases."""
        return []


class AgentError(Exception):
    """A call to the agent gave no response that could be graded."""

    agent_called = True
    """Whether the agent was really called, so that the call is counted."""

    def __init__(
        self, message: str, *, stderr: str = "", partial: AgentResponse | None = None, hint: str = ""
    ) -> None:
        super().__init__(message)
        self.stderr = stderr
        self.partial = partial
        """The tool calls and costs that are known in spite of the error."""
        self.hint = hint


class Crash(AgentError):
    """The agent failed through its own fault, so the trial counts against it."""


class AgentTimeout(Crash):
    """The agent did not respond within its time limit."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} s")


class ConversationInterrupted(AgentError):
    """The run was stopped between two turns of a conversation."""

    agent_called = False


class MissingRecording(AgentError):
    """There is no recording of the case, or none can be made."""


class ReplayMismatch(AgentError):
    """A replayed agent departed from its recording. That is never a pass, and by itself not a failure."""

    def __init__(
        self,
        message: str,
        *,
        stderr: str = "",
        partial: AgentResponse | None = None,
        provisional: AgentResponse | None = None,
        output_unknown: bool = False,
    ) -> None:
        super().__init__(message, stderr=stderr, partial=partial)
        self.provisional = provisional
        """A response whose failed checks count against the agent in spite of the mismatch."""
        self.output_unknown = output_unknown
        """Whether only the tool calls of `provisional` can be checked."""


class TapeDiverged(AgentError):
    """The agent left the tape that it was playing. Whatever it then said or did must not be graded."""

    def __init__(self, divergence: "Divergence") -> None:
        super().__init__(f"it left its tape: {divergence.describe()}")
        self.divergence = divergence


class Outage(AgentError):
    """Something between agentgate and the agent's response failed, such as the network or a provider.

    The runner retries the call, unless `kind` is `ErrorKind.REFUSED`.
    """

    ends_conversation = False
    """Whether the agent may remember the failed turn, so that the conversation must start again."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        retry_after: float | None = None,
        stderr: str = "",
        partial: AgentResponse | None = None,
        hint: str = "",
    ) -> None:
        super().__init__(message, stderr=stderr, partial=partial, hint=hint)
        self.kind = kind
        self.retry_after = retry_after


class UserOutage(Outage):
    """The model that plays a simulated user gave no usable answer. Its client has already retried."""

    agent_called = False

    def __init__(self, message: str, *, hint: str = "", lasting: bool = False) -> None:
        super().__init__(ErrorKind.REFUSED, message, hint=hint)
        self.lasting = lasting
        """Whether every other trial would fail in the same way."""


class EnvironmentFailed(Outage):
    """A trial's workspace could not be made, or one of its environment's steps failed."""

    agent_called = False

    def __init__(self, message: str, *, stderr: str = "", hint: str = "Check `environment`.") -> None:
        super().__init__(ErrorKind.REFUSED, message, stderr=stderr, hint=hint)


class MixedTrials(Outage):
    """A server's calls could not be told from those of the trials that ran beside this one.

    `partial` holds a share of those calls. They cost money and can break a contract, but they may be another
    case's, so they say nothing about this case's own checks.
    """

    def __init__(self, partial: AgentResponse | None, *, may_hold_foreign_calls: bool) -> None:
        """`may_hold_foreign_calls` is false if every call in the share points to this case."""
        self.may_hold_foreign_calls = may_hold_foreign_calls
        message = "its calls could not be told from those of another trial"
        super().__init__(ErrorKind.UNAVAILABLE, message, retry_after=0, partial=partial)

"""The interface of a protocol that an `http` agent speaks, and the turn that a protocol works on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from agentgate.agents.base import AgentRequest, AgentResponse, Outage
from agentgate.agents.body_template import fill_body
from agentgate.agents.reply_paths import ReplyPaths
from agentgate.agents.servers.events import StreamEvent
from agentgate.agents.servers.streamed_reply import StreamedReply
from agentgate.canonical import Json
from agentgate.llm.content import ContentPart, expand_messages, read_parts
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.net.http import HttpResponse
from agentgate.record import record

ChatMessage = tuple[str, Sequence[ContentPart]]


@record
class ApiOptions:
    """The agent's settings that a protocol heeds."""

    body: Json
    model: str | None
    reply: ReplyPaths | None
    stream: bool
    stream_end: str | bool | None


@dataclass(slots=True)
class ServerTurn:
    """One request to the server, and what has been read of its reply."""

    request: AgentRequest
    values: Mapping[str, Json]
    """What `{{session}}` and `{{token}}` stand for."""
    memory: dict[str, Json]
    """What the protocol keeps from one turn of a trial to the next."""
    reply: StreamedReply
    sent: Json = None
    """The body that was posted."""
    is_delimited: bool = False
    """Whether HTTP itself showed that the reply's body was whole."""

    @property
    def id(self) -> str:
        """A text that differs for every turn of every trial."""
        return f"{self.request.conversation_id}-{len(self.request.previous) + 1}"

    def fill(self, template: Json) -> Json:
        return fill_body(template, self.request, self.values)

    def list_new_messages(self) -> Iterator[ChatMessage]:
        """Yield the role and the parts of the input, and in the first turn of the case's history too."""
        request = self.request
        if request.previous:
            messages = expand_messages([{"role": "user", "content": request.input}])
        else:
            messages = request.list_chat_messages()
        for message in messages:
            try:
                yield message["role"], read_parts(message.get("content") or "")
            except ProviderError as error:
                raise Outage(ErrorKind.REFUSED, f"`{request.case.id}` cannot be sent: {error}") from None


class ResendTurn(Exception):
    """The server did not act on the request, and the protocol now knows a form that it may accept."""


class ServerApi(ABC):
    """One protocol. An instance serves all the trials of an agent.

    Readers index into events without checking them: the caller reports any of `SHAPE_ERRORS` as a crash.
    """

    headers: ClassVar[Mapping[str, str]] = {}

    def __init__(self, options: ApiOptions) -> None:
        self._options = options

    def get_headers(self) -> Mapping[str, str]:
        """Return the headers that the protocol needs. The user's own replace them."""
        return self.headers

    @abstractmethod
    def build_body(self, turn: ServerTurn) -> Json:
        """Return the JSON to post. Raises `Outage` if the case cannot be sent."""

    @abstractmethod
    def read_body(self, response: HttpResponse, turn: ServerTurn) -> AgentResponse:
        """Read a reply that is no stream. Raises `AgentError`."""

    @abstractmethod
    def read_stream(self, events: Sequence[StreamEvent], turn: ServerTurn) -> AgentResponse:
        """Read a stream. Raises `AgentError`, and leaves in `turn.reply` the calls that came before."""

"""The request that a fake provider shows to a test, and the replies that a test can have it give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    """A request that a fake provider received, in the same form for every wire format."""

    provider: str
    path: str
    headers: Mapping[str, str]
    """The names are in lower case."""
    body: Any
    model: str = ""
    system: str = ""
    messages: list[dict[str, str]] = field(default_factory=list)
    """The messages after the system prompt. The roles are user, assistant and tool for every provider."""
    tools: list[dict[str, Any]] = field(default_factory=list)
    """Each has `name`, `description` and `parameters`."""
    schema: Any = None
    texts: list[str] | None = None
    """The texts to embed, or None in a chat request."""
    websocket: bool = False
    status: int | None = None
    """The response's status, once it has been sent."""
    raw_body: bytes = field(default=b"", repr=False)

    @property
    def text(self) -> str:
        """The last message."""
        return self.messages[-1]["content"]


@dataclass(frozen=True)
class Usage:
    """Token totals, which each provider then splits in its own way."""

    input: int = 100
    """This includes cache reads and cache writes."""
    output: int = 20
    """This includes reasoning."""
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Say:
    """A successful answer from the model."""

    text: str = ""
    tool_calls: Sequence[Any] = ()
    """`(name, args)` pairs, or `{"name": ..., "args": ...}`."""
    finish: str = "stop"
    """stop, length, refused or bad_tool_call."""
    usage: Usage | tuple[int, ...] | None = Usage()
    """None leaves the usage out of the reply."""
    thinking: str = ""
    items: Sequence[Any] = ()
    """Further Responses items, Anthropic blocks or Gemini parts, exactly as given and before the rest."""
    first_id: int = 0
    """The number in the first tool call's id. Some frameworks refuse an id that is used twice."""

    @property
    def calls(self) -> list[tuple[str, Any]]:
        return [(it["name"], it.get("args", {})) if isinstance(it, dict) else it for it in self.tool_calls]

    @property
    def counts(self) -> Usage | None:
        return Usage(*self.usage) if isinstance(self.usage, tuple) else self.usage


@dataclass
class Refuse(Exception):
    """An error in the provider's own shape. Return it or raise it."""

    kind: str
    """rate_limited, unavailable, quota, auth, no_such_model or bad_request."""
    message: str = ""
    retry_after: float | None = None
    """Zero makes the client retry without waiting."""


@dataclass(frozen=True)
class Raw:
    """A reply exactly as given. A body that is not text or bytes goes as JSON."""

    status: int
    body: Any = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stream:
    """A reply in pieces. A piece is text or bytes, seconds to wait, or an async function to wait for."""

    pieces: Sequence[Any]
    content_type: str = "text/event-stream"
    end: str = "close"
    """close, abort or never."""


@dataclass(frozen=True)
class HangUp:
    """Close the connection without a reply."""

"""What a test sees of a request, and what it can have the provider do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    provider: str
    path: str
    headers: Mapping[str, str]
    """With lower-case names."""
    body: Any
    model: str = ""
    system: str = ""
    messages: list[dict[str, str]] = field(default_factory=list)
    """Without the system prompt. The roles are user, assistant and tool for every provider."""
    tools: list[dict[str, Any]] = field(default_factory=list)
    """Each has `name`, `description` and `parameters`."""
    schema: Any = None
    texts: list[str] | None = None
    """What to embed. None in a chat."""
    status: int | None = None
    """What the server answered, once it has."""

    @property
    def text(self) -> str:
        """The last message."""
        return self.messages[-1]["content"]


@dataclass(frozen=True)
class Usage:
    """Totals, which each provider then splits in its own way."""

    input: int = 100
    """The cached and the written included."""
    output: int = 20
    """Reasoning included."""
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Say:
    text: str = ""
    tool_calls: Sequence[Any] = ()
    """`(name, args)` pairs, or `{"name": ..., "args": ...}`."""
    finish: str = "stop"
    """stop, length, refused or bad_tool_call."""
    usage: Usage | tuple[int, ...] | None = Usage()
    """None leaves the usage out of the reply."""
    thinking: str = ""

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
    """A reply in pieces. A piece is text to send, seconds to wait, or an async function to wait for."""

    pieces: Sequence[Any]
    content_type: str = "text/event-stream"
    end: str = "close"
    """close, abort or never."""


@dataclass(frozen=True)
class HangUp:
    """Close the connection without a reply."""

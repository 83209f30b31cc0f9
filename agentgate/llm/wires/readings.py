"""What a wire format reads from an agent's own call to a model, in the same types for every provider."""

from collections.abc import Sequence

from agentgate.canonical import Json
from agentgate.record import record
from agentgate.records.reply import TokenCounts


@record
class ToolResult:
    """What a tool gave back, as a model was told it."""

    call_id: str
    """Empty where the format has no ids."""
    name: str
    """The tool's name, or empty if the request gives only the call's id."""
    value: Json = None
    error: str = ""
    """Why the tool failed. It is never empty for a failure."""


@record
class ModelToolCall:
    """A tool call that a model asked for, or that the provider ran for it."""

    id: str
    """Empty where the format has no ids. Some servers use the same id again in a later response."""
    name: str
    args: Json
    invalid_args: bool = False
    """The arguments are not valid JSON, and `args` is their text."""
    hosted: bool = False
    """The provider runs the tool, so the agent owes it no result."""
    result: ToolResult | None = None
    """In a response, a hosted tool's own result. In a request's history, the result that answers the call."""
    choice: int = 0
    """Which of the response's alternative answers holds the call. An agent usually follows only one."""
    approval_id: str = ""
    """The id of the earlier approval request that this call carries out. The two are one call."""


@record
class OfferedTool:
    """A function that a request declares."""

    name: str
    description: str = ""
    schema: Json = None


@record
class RequestReading:
    """What a request says about tools and about the conversation so far."""

    offered_tools: bool = False
    """The request offers tools, or names stored state that may offer some."""
    results: tuple[ToolResult, ...] = ()
    """Every result in the request, in order. Most requests repeat those of the requests before them."""
    history: tuple[ModelToolCall, ...] = ()
    """The earlier calls that the request repeats, in order, each with its result if it has one."""
    messages: Sequence[Json] = ()
    """The conversation as it was sent."""
    user_texts: tuple[str, ...] = ()
    previous_id: str = ""
    """The id of the stored response that this request continues."""
    conversation_id: str = ""
    """The id of the stored conversation that this request adds to."""
    output_tools: frozenset[str] = frozenset()
    """The declared functions that only carry the agent's structured answer."""
    uses_stored_state: bool = False
    """The answer depends on something that the provider keeps, such as a stored prompt or a hosted tool."""
    unread: str = ""
    """What was not understood, or empty."""


@record
class ResponseReading:
    """What a response says about tools and tokens."""

    calls: tuple[ModelToolCall, ...] = ()
    tokens: tuple[TokenCounts | None, ...] = (None,)
    """One entry for each pass of a model that is billed apart. None is a count that is unknown."""
    model_version: str = ""
    id: str = ""
    results: tuple[ToolResult, ...] = ()
    """The results of hosted calls that began in an earlier response."""
    error: Json = None
    """The provider's error object, with a `message`, if the response reports that it failed."""
    unread: str = ""
    """What was not understood and may hold further calls, or empty."""
    text: str = ""
    """The answer's words, which the caller fills in from `WireReader.read_text`."""


@record
class JoinedStream:
    """A stream's events as the body that the call would have had unstreamed, as far as they went."""

    body: Json
    closed: bool
    """The stream reached its closing event."""
    unread: str = ""
    """An event that was not understood, or empty."""
    has_no_closing_event: bool = False
    """The format has none, so `closed` holds only if the response's bytes also ended in order."""

"""Collects the texts, tool calls and usage of one reply, as a protocol finds them in its events."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from agentgate.agents.base import AgentResponse, Crash
from agentgate.agents.envelope import NullReply, parse_response
from agentgate.canonical import Json
from agentgate.llm.wires.tool_calls import read_call, read_result
from agentgate.records.reply import Reply, ToolCall, Usage


@dataclass(slots=True)
class StreamedText:
    """One message, or one block of text."""

    id: str
    results_before: int
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(slots=True)
class StreamedToolCall:
    """One call, whose arguments come whole or as pieces of JSON text."""

    id: str
    name: str
    batch: int
    args: Json = None
    pieces: list[str] = field(default_factory=list)
    result: Json = None
    error: str = ""
    is_answered: bool = False

    def to_tool_call(self) -> ToolCall:
        args = read_call(self.id, self.name, "".join(self.pieces) if self.args is None else self.args).args
        call = ToolCall(self.name, args, self.result, self.error, batch=self.batch, id=self.id)
        return call if self.is_answered else replace(call, seen="asked")


class StreamedReply:
    """A reply as far as it has been read."""

    def __init__(self, previous: Sequence[AgentResponse]) -> None:
        self.items: list[StreamedText | StreamedToolCall] = []
        """The texts and the calls, in the order in which they began."""
        self.totals: dict[str, Json] = {}
        """The `usage`, `model` and cost, under the keys of the envelope."""
        self.gap = ""
        """Why some calls may not have been read."""
        self.partial: AgentResponse | None = None
        """What is known if the reply fails, for a protocol that reads its calls by other means."""
        self._texts: dict[str, StreamedText] = {}
        self._calls: dict[str, StreamedToolCall] = {}
        self._batch = max((call.batch for it in previous for call in it.reply.known_calls), default=0)
        self._results = 0
        self._results_before_batch = -1

    def add_text(self, text_id: str, piece: str) -> None:
        if not isinstance(piece, str):
            raise TypeError("a piece of text is not a string")
        text = self._texts.get(text_id)
        if text is None or text.results_before != self._results:
            text = self._texts[text_id] = StreamedText(text_id, self._results)
            self.items.append(text)
        text.pieces.append(piece)

    def find_call(self, call_id: str) -> StreamedToolCall | None:
        return self._calls.get(call_id)

    def begin_call(self, call_id: str, name: str) -> StreamedToolCall:
        """Return the call with this id, which is a new one if the last to have it was answered."""
        if not name or not isinstance(name, str):
            raise TypeError("a tool call has no name")
        call = self._calls.get(call_id)
        if call is None or call.is_answered or call.name != name:
            if self._results_before_batch != self._results:
                self._batch += 1
                self._results_before_batch = self._results
            call = self._calls[call_id] = StreamedToolCall(call_id, name, self._batch)
            self.items.append(call)
        return call

    def add_result(self, call_id: str, value: Json, *, failed: bool = False) -> None:
        self._results += 1
        call = self._calls.get(call_id)
        if call is None:
            self.gap = "the stream has the result of a tool call that it does not show"
            return
        result = read_result(call_id, call.name, value, failed=failed)
        call.result = None if failed else result.value
        call.error = result.error
        call.is_answered = True

    @property
    def calls(self) -> list[StreamedToolCall]:
        return [item for item in self.items if isinstance(item, StreamedToolCall)]

    @property
    def final_text(self) -> str | None:
        """The last texts with no tool's result between them. Earlier ones only lead up to the answer."""
        texts = [item for item in self.items if isinstance(item, StreamedText) and item.text.strip()]
        if not texts:
            return None
        return "\n\n".join(it.text for it in texts if it.results_before == texts[-1].results_before)

    def finish(self, output: Json, *, reports_calls: bool) -> AgentResponse:
        """Return the response. `reports_calls` says that the server shows every call. Raises `Crash`."""
        calls = tuple(call.to_tool_call() for call in self.calls)
        if output is None:
            if not calls:
                raise NullReply
            output = ""
        usage = self._read_usage()
        if self.gap or not reports_calls:
            return AgentResponse(Reply(output, partial_calls=calls, gap=self.gap), usage)
        return AgentResponse(Reply(output, calls), replace(usage, tool_calls=len(calls)))

    def salvage(self) -> AgentResponse | None:
        """Return the calls and the usage of a reply that failed, which can still break a contract."""
        if not self.calls and not self.totals:
            return self.partial
        usage = Usage()
        with suppress(Crash):
            usage = self._read_usage()
        calls = tuple(call.to_tool_call() for call in self.calls)
        return AgentResponse(Reply(None, partial_calls=calls), usage)

    def _read_usage(self) -> Usage:
        return parse_response({**self.totals, "output": ""}, None).usage

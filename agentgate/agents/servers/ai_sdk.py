"""`api: ai-sdk`: posts what the AI SDK's `useChat` posts, and reads the UI message stream."""

from collections.abc import Iterator, Sequence

from agentgate.agents.base import AgentResponse, Crash
from agentgate.agents.servers.base import ServerApi, ServerTurn
from agentgate.agents.servers.events import (
    DONE,
    ReportedCrash,
    StreamEvent,
    UnfinishedStream,
    classify_reported_error,
    has_done_marker,
    list_objects,
)
from agentgate.agents.servers.streamed_reply import StreamedReply, StreamedText, StreamedToolCall
from agentgate.canonical import Json
from agentgate.llm.content import ContentPart, Pdf
from agentgate.llm.wires.tool_calls import describe_unknown
from agentgate.net.http import HttpResponse


class AiSdkApi(ServerApi):
    """The UI message stream of the AI SDK, from its version 5."""

    def build_body(self, turn: ServerTurn) -> Json:
        new_messages = [
            {"id": f"{turn.id}-{number}", "role": role, "parts": list(map(_build_part, parts))}
            for number, (role, parts) in enumerate(turn.list_new_messages())
        ]
        body = {"id": turn.request.conversation_id, "trigger": "submit-message"}
        body |= turn.fill(self._options.body or {}) | turn.memory
        return body | {"messages": [*body.get("messages", ()), *new_messages]}

    def read_body(self, response: HttpResponse, turn: ServerTurn) -> AgentResponse:
        raise Crash("the reply is not a UI message stream, as `toUIMessageStreamResponse()` gives")

    def read_stream(self, events: Sequence[StreamEvent], turn: ServerTurn) -> AgentResponse:
        message = _UiMessage(turn.reply, f"{turn.id}-reply")
        for chunk in list_objects(events):
            message.read(chunk)
        if not has_done_marker(events):
            raise UnfinishedStream(f"`{DONE}`")
        # The SDK writes its marker however the stream ends, so what was begun must have been closed too.
        if message.awaited:
            raise UnfinishedStream(f"`{min(message.awaited)}`")
        answer = {"id": message.id, "role": "assistant", "parts": list(_list_parts(turn.reply))}
        turn.memory["messages"] = [*turn.sent["messages"], answer]
        output = turn.reply.final_text or message.data
        # Without steps the server wrote the stream by hand, and may have run tools out of sight.
        return turn.reply.finish(output, reports_calls=bool(message.steps or turn.reply.calls))


class _UiMessage:
    """Reads the chunks of the assistant's message."""

    def __init__(self, reply: StreamedReply, message_id: str) -> None:
        self._reply = reply
        self.id = message_id
        self.steps = 0
        self.data: Json = None
        """The last data part, which is the answer of a message that has no text."""
        self.awaited: set[str] = set()
        """The types of chunk that have yet to come."""

    def read(self, chunk: Json) -> None:
        if isinstance(metadata := chunk.get("messageMetadata"), dict):
            self._read_metadata(metadata)
        match chunk["type"]:
            case "start":
                self.id = chunk.get("messageId") or self.id
            case "start-step":
                self.steps += 1
                self.awaited |= {"finish-step", "finish"}
            case "text-delta":
                # Each step numbers its texts from the start.
                self._reply.add_text(f"{self.steps}-{chunk['id']}", chunk["delta"])
                self.awaited.add("text-end")
            case "text-end" | "finish-step":
                self.awaited.discard(chunk["type"])
            case "finish" if chunk.get("finishReason") == "error":
                raise ReportedCrash("the stream finished with an error")
            case "finish":
                self.awaited.clear()
            case "error":
                raise classify_reported_error(chunk.get("errorText"))
            case "abort":
                raise ReportedCrash("the server aborted the stream")
            case name if name.startswith("data-") and not chunk.get("transient"):
                self.data = chunk.get("data")
            case name if name.startswith("tool-"):
                self._read_tool_chunk(chunk)

    def _read_tool_chunk(self, chunk: Json) -> None:
        reply, call_id = self._reply, chunk.get("toolCallId")
        match chunk["type"]:
            case "tool-input-start" | "tool-input-available":
                reply.begin_call(call_id, chunk["toolName"]).args = chunk.get("input")
            case "tool-input-delta":
                if call := reply.find_call(call_id):
                    call.pieces.append(chunk["inputTextDelta"])
            case "tool-input-error":
                reply.begin_call(call_id, chunk["toolName"]).args = chunk.get("input")
                reply.add_result(call_id, chunk.get("errorText"), failed=True)
            case "tool-output-available":
                if not chunk.get("preliminary"):
                    reply.add_result(call_id, chunk.get("output"))
            case "tool-output-error":
                reply.add_result(call_id, chunk.get("errorText"), failed=True)
            case "tool-output-denied":
                reply.add_result(call_id, "the call was denied", failed=True)
            case name if not name.startswith("tool-approval-"):
                reply.gap = f"the stream has {describe_unknown('a chunk', name)}"

    def _read_metadata(self, metadata: dict[str, Json]) -> None:
        """The stream has no usage of its own. The SDK's documentation has servers put it in the metadata."""
        usage = metadata.get("totalUsage") or metadata.get("usage") or metadata
        totals = self._reply.totals
        totals |= {key: metadata[key] for key in ("model", "cost_usd", "costUsd") if key in metadata}
        if isinstance(usage, dict) and usage.keys() & {"inputTokens", "totalTokens"}:
            cached = (usage.get("inputTokenDetails") or {}).get("cacheReadTokens")
            totals["usage"] = usage | {
                "total_tokens": usage.get("totalTokens"),
                "cached_tokens": cached or usage.get("cachedInputTokens"),
            }


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    media_type = part.split_data()[0] if part.is_inline else "image/*"
    file = {"type": "file", "mediaType": media_type, "url": part.url}
    return file | {"filename": part.name} if isinstance(part, Pdf) else file


def _list_parts(reply: StreamedReply) -> Iterator[Json]:
    """Yield the parts of the reply as the next turn sends them back, with a step after each tool's result."""
    last_call: StreamedToolCall | None = None
    for item in reply.items:
        if last_call and (isinstance(item, StreamedText) or item.batch != last_call.batch):
            last_call = None
            yield {"type": "step-start"}
        if isinstance(item, StreamedText):
            yield {"type": "text", "text": item.text}
        # The SDK refuses a conversation that has a call with no result.
        elif item.is_answered:
            last_call = item
            part = {"type": f"tool-{item.name}", "toolCallId": item.id, "input": item.to_tool_call().args}
            if item.error and item.result is None:
                yield part | {"state": "output-error", "errorText": item.error}
            else:
                yield part | {"state": "output-available", "output": item.result}

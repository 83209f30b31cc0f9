"""`api: ag-ui`: posts a `RunAgentInput`, and reads the run's events.

As an AG-UI client does, it keeps the thread's messages and state, and sends them again in the next turn.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from agentgate.agents.base import AgentResponse, Crash
from agentgate.agents.servers.base import ServerApi, ServerTurn
from agentgate.agents.servers.events import (
    StreamEvent,
    UnfinishedStream,
    classify_reported_error,
    list_objects,
)
from agentgate.agents.servers.streamed_reply import StreamedText
from agentgate.canonical import Json, as_text
from agentgate.llm.content import ContentPart, Pdf
from agentgate.llm.wires.tool_calls import describe_unknown, extract_text
from agentgate.net.http import HttpResponse
from agentgate.net.text_streams import SSE


class AgUiApi(ServerApi):
    """The Agent-User Interaction protocol, over server-sent events."""

    headers: ClassVar[Mapping[str, str]] = {"accept": SSE}

    def build_body(self, turn: ServerTurn) -> Json:
        new_messages = [
            {"id": f"{turn.id}-{number}", "role": role, "content": _build_content(parts)}
            for number, (role, parts) in enumerate(turn.list_new_messages())
        ]
        defaults: dict[str, Json] = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        body = defaults | {"threadId": turn.request.conversation_id, "runId": turn.id}
        body |= turn.fill(self._options.body or {}) | turn.memory
        return body | {"messages": [*body.get("messages", ()), *new_messages]}

    def read_body(self, response: HttpResponse, turn: ServerTurn) -> AgentResponse:
        raise Crash("the reply is not a stream of AG-UI events")

    def read_stream(self, events: Sequence[StreamEvent], turn: ServerTurn) -> AgentResponse:
        run = _AgUiRun(turn)
        for event in list_objects(events):
            run.read(event)
        return run.finish()


class _AgUiRun:
    """Reads the events of one run."""

    def __init__(self, turn: ServerTurn) -> None:
        self._turn = turn
        self._reply = turn.reply
        self._state_events: list[Json] = []
        self._snapshot: list[Json] = []
        self._end: Json = None
        self._last_message_id = self._last_call_id = ""
        self._other_speakers: set[str] = set()
        self._call_parents: dict[str, str] = {}
        self._result_ids: dict[str, str] = {}

    def read(self, event: Json) -> None:
        match event["type"]:
            case "TEXT_MESSAGE_START" | "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK":
                self._read_text(event)
            case "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_CHUNK":
                self._read_call(event)
            case "TOOL_CALL_RESULT":
                self._result_ids[event["toolCallId"]] = event.get("messageId")
                self._reply.add_result(event["toolCallId"], event.get("content"))
            case "MESSAGES_SNAPSHOT":
                self._snapshot = event["messages"]
                self._read_snapshot()
            case "STATE_SNAPSHOT" | "STATE_DELTA":
                self._state_events.append(event)
            case "RUN_STARTED":
                self._end = None
            case "RUN_FINISHED":
                self._read_usage(event.get("usage"))
                self._end = event
            case "RUN_ERROR":
                self._read_usage(event.get("usage"))
                raise classify_reported_error(event)
            case name if "TOOL" in name and name != "TOOL_CALL_END":
                self._reply.gap = f"the stream has {describe_unknown('an event', name)}"

    def finish(self) -> AgentResponse:
        if self._end is None:
            raise UnfinishedStream("RUN_FINISHED")
        outcome = self._end.get("outcome") or {}
        if not isinstance(outcome, dict):
            outcome = {"type": outcome}
        if outcome.get("type", "success") not in ("success", "interrupt"):
            raise Crash(f"the run ended as {as_text(outcome['type'])}")
        questions = "\n\n".join(it["message"] for it in outcome.get("interrupts", ()) if it.get("message"))
        output = questions or self._reply.final_text or self._end.get("result")
        request = self._turn.request
        if not request.is_last_turn:
            self._turn.memory |= {"messages": self._list_messages(), "state": self._compute_state()}
        return self._reply.finish(output, reports_calls=True)

    def _read_text(self, event: Json) -> None:
        message_id = self._last_message_id = event.get("messageId") or self._last_message_id
        if event.get("subagentRunId") or (event.get("role") or "assistant") != "assistant":
            self._other_speakers.add(message_id)
        if message_id not in self._other_speakers:
            self._reply.add_text(message_id, event.get("delta") or "")

    def _read_call(self, event: Json) -> None:
        call_id = self._last_call_id = event.get("toolCallId") or self._last_call_id
        call = self._reply.find_call(call_id)
        if call is None or event.get("toolCallName"):
            call = self._reply.begin_call(call_id, event["toolCallName"])
        if event.get("parentMessageId"):
            self._call_parents[call_id] = event["parentMessageId"]
        call.pieces.append(event.get("delta") or "")

    def _read_snapshot(self) -> None:
        """Add what only the snapshot shows. This turn's messages are those after the user's last one."""
        reply = self._reply
        sent_ids = {message.get("id") for message in self._turn.sent["messages"]}
        start = max((n for n, it in enumerate(self._snapshot) if it["role"] == "user"), default=-1) + 1
        streamed = [item for item in reply.items if isinstance(item, StreamedText) and item.text]
        known_ids, known_texts = {it.id for it in streamed}, {it.text for it in streamed}
        for message in self._snapshot[start:]:
            if message.get("id") in sent_ids:
                continue
            if message["role"] == "tool":
                self._read_tool_message(message)
            elif message["role"] == "assistant":
                text = extract_text(message.get("content"))
                if not (message["id"] in known_ids or text in known_texts or message.get("subagentRunId")):
                    reply.add_text(message["id"], text)
                for entry in message.get("toolCalls") or ():
                    function = entry["function"]
                    call = reply.find_call(entry["id"]) or reply.begin_call(entry["id"], function["name"])
                    call.args = function.get("arguments") or call.args

    def _read_tool_message(self, message: Json) -> None:
        call = self._reply.find_call(message["toolCallId"])
        error = message.get("error")
        if call is None or not call.is_answered:
            self._reply.add_result(message["toolCallId"], error or message["content"], failed=bool(error))
        elif error:
            call.error = as_text(error)

    def _read_usage(self, entries: Json) -> None:
        if not entries:
            return
        keys = {
            "input_tokens": "inputTokens",
            "output_tokens": "outputTokens",
            "total_tokens": "totalTokens",
        }
        usage = {
            ours: sum(entry[theirs] for entry in entries)
            for ours, theirs in keys.items()
            if all(entry.get(theirs) is not None for entry in entries)
        }
        usage["cached_tokens"] = sum(entry.get("cachedInputTokens") or 0 for entry in entries)
        self._reply.totals = {"usage": usage}
        if len({entry.get("model") for entry in entries}) == 1:
            self._reply.totals["model"] = entries[0].get("model")

    def _list_messages(self) -> list[Json]:
        """Return the thread: the last snapshot, and the messages that were streamed and are not in it."""
        messages = {it.get("id"): it for it in self._snapshot or self._turn.sent["messages"]}
        kept_calls = {call["id"] for it in self._snapshot for call in it.get("toolCalls") or ()}
        kept_texts = {extract_text(it.get("content")) for it in self._snapshot}
        for message in self._build_messages(kept_calls, kept_texts):
            earlier = messages.get(message["id"], {})
            if "toolCalls" in message:
                message["toolCalls"] = [*(earlier.get("toolCalls") or ()), *message["toolCalls"]]
            messages[message["id"]] = earlier | message
        return list(messages.values())

    def _build_messages(self, kept_calls: set[str], kept_texts: set[str]) -> Iterator[dict[str, Json]]:
        for number, item in enumerate(self._reply.items):
            own_id = f"{self._turn.id}-reply-{number}"
            if isinstance(item, StreamedText):
                if item.text and item.text not in kept_texts:
                    yield {"id": item.id or own_id, "role": "assistant", "content": item.text}
            # Models refuse a conversation that has a call with no result.
            elif item.is_answered and item.id not in kept_calls:
                function = {"name": item.name, "arguments": as_text(item.to_tool_call().args)}
                call = {"id": item.id, "type": "function", "function": function}
                content = as_text(item.error or item.result)
                result_id = self._result_ids.get(item.id) or f"{own_id}-result"
                yield {
                    "id": self._call_parents.get(item.id, own_id),
                    "role": "assistant",
                    "toolCalls": [call],
                }
                yield {"id": result_id, "role": "tool", "toolCallId": item.id, "content": content}

    def _compute_state(self) -> Json:
        # This is slow to import, and only conversations need it.
        import jsonpath

        state = copy.deepcopy(self._turn.sent["state"])
        for event in self._state_events:
            try:
                is_delta = event["type"] == "STATE_DELTA"
                state = jsonpath.patch.apply(event["delta"], state) if is_delta else event["snapshot"]
            except jsonpath.JSONPatchError as error:
                raise Crash(f"a STATE_DELTA does not fit the state: {error}") from None
        return state


def _build_content(parts: Sequence[ContentPart]) -> Json:
    if all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))
    return list(map(_build_part, parts))


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not part.is_inline:
        return {"type": "image", "source": {"type": "url", "value": part.url}}
    media_type, data = part.split_data()
    kind = "document" if isinstance(part, Pdf) else "image"
    return {"type": kind, "source": {"type": "data", "value": data, "mimeType": media_type}}

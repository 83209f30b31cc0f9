"""`api: openai`: posts a chat completions request, and reads the first choice, streamed or not."""

from collections.abc import Sequence

from agentgate.agents.base import AgentResponse, Crash
from agentgate.agents.envelope import is_envelope, parse_response
from agentgate.agents.reply_paths import ReplyPaths, extract_envelope
from agentgate.agents.servers.base import ApiOptions, ServerApi, ServerTurn
from agentgate.agents.servers.events import (
    DONE,
    EndMarkers,
    StreamEvent,
    UnfinishedStream,
    classify_reported_error,
    has_done_marker,
    list_objects,
    parse_json_reply,
)
from agentgate.agents.servers.plain import add_usage_headers
from agentgate.canonical import Json
from agentgate.llm.wires import chat_reading
from agentgate.llm.wires.tool_calls import read_result
from agentgate.net.http import HttpResponse

_CHAT_COMPLETION_PATHS = ReplyPaths(
    output=("$.choices[0].message.content", "$.choices[0].message.refusal"),
    tool_calls=("$.choices[0].message.tool_calls",),
)


class OpenAiApi(ServerApi):
    """The Chat Completions API."""

    def __init__(self, options: ApiOptions) -> None:
        super().__init__(options)
        self._markers = EndMarkers()
        body = options.body or {}
        self._template: dict[str, Json] = {"model": options.model} if options.model else {}
        self._template["messages"] = "{{messages}}"
        if options.stream or body.get("stream"):
            self._template |= {"stream": True, "stream_options": {"include_usage": True}}
        self._template |= body

    def build_body(self, turn: ServerTurn) -> Json:
        return turn.fill(self._template)

    def read_body(self, response: HttpResponse, turn: ServerTurn) -> AgentResponse:
        return parse_response(
            add_usage_headers(self._to_envelope(parse_json_reply(response)), response), None
        )

    def read_stream(self, events: Sequence[StreamEvent], turn: ServerTurn) -> AgentResponse:
        stream = _ChatStream()
        try:
            for chunk in list_objects(events):
                stream.read(chunk)
            markers = {"`finish_reason`": stream.is_finished, f"`{DONE}`": has_done_marker(events)}
            if not any(markers.values()):
                raise UnfinishedStream(" or ".join(markers))
            self._markers.require_usual(name for name, is_there in markers.items() if is_there)
        finally:
            completion = stream.join()
            for call in completion["choices"][0]["message"].get("tool_calls", ()):
                if function := call.get("function"):
                    turn.reply.begin_call(call["id"], function["name"] or "?").args = function["arguments"]
        return parse_response(self._to_envelope(completion), None)

    def _to_envelope(self, completion: Json) -> Json:
        envelope = extract_envelope(completion, _CHAT_COMPLETION_PATHS)
        # A server that was offered no tools may run its own out of sight, so its tool calls stay unknown.
        if isinstance(envelope, dict) and "output" in envelope and "tools" in self._template:
            envelope.setdefault("tool_calls", [])
        if self._options.reply:
            envelope = extract_envelope(envelope, self._options.reply)
        if not is_envelope(envelope):
            raise Crash('the reply has no "choices"')
        return envelope


class _ChatStream:
    """Joins chunks. A server that runs its own tools may send several messages, with `tool` ones between."""

    def __init__(self) -> None:
        self._messages: list[list[Json]] = [[]]
        self._results: dict[str, Json] = {}
        self._totals: dict[str, Json] = {}
        self.is_finished = False

    def read(self, chunk: Json) -> None:
        choice: Json = next((it for it in chunk.get("choices") or () if not it.get("index")), {})
        if error := chunk.get("error") or choice.get("error") or choice.get("finish_reason") == "error":
            raise classify_reported_error("it broke off" if error is True else error)
        self._totals |= {key: it for key, it in chunk.items() if it is not None}
        delta = choice.get("delta") or {}
        if delta.get("role") == "tool":
            result = read_result(delta.get("tool_call_id"), "", delta.get("content"))
            self._results[result.call_id] = {"result": result.value, "error": result.error}
            self._messages.append([])
        elif choice:
            if self.is_finished and (delta.get("content") or delta.get("tool_calls")):
                self._messages.append([])
                self.is_finished = False
            self._messages[-1].append({"choices": [choice]})
        self.is_finished = self.is_finished or bool(choice.get("finish_reason"))

    def join(self) -> Json:
        """Return a completion with the last message's text, and the calls of all the messages."""
        joined = [chat_reading.join_stream(chunks).body["choices"][0] for chunks in self._messages if chunks]
        messages = [choice["message"] for choice in joined]
        calls = [call | self._results.get(call["id"], {}) for it in messages for call in it["tool_calls"]]
        last: Json = next((it for it in reversed(messages) if it.get("content") or it.get("refusal")), {})
        message = {key: value for key, value in last.items() if key != "tool_calls"}
        if calls:
            message["tool_calls"] = calls
        elif not last:
            message["content"] = ""
        return self._totals | {"choices": [{"message": message}]}

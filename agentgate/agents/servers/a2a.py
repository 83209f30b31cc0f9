"""`api: a2a`: sends a message over the JSON-RPC binding of A2A 1.0, or of 0.3 if the server knows no other.

A conversation stays in the server's context, and in its task while that waits for the user.
"""

from collections.abc import Iterable, Mapping, Sequence

from agentgate.agents.base import AgentResponse, Crash, Outage
from agentgate.agents.servers.base import ResendTurn, ServerApi, ServerTurn
from agentgate.agents.servers.events import (
    ReportedCrash,
    StreamEvent,
    classify_reported_error,
    list_objects,
    parse_json_reply,
)
from agentgate.canonical import Json, as_text
from agentgate.llm.content import ContentPart, Pdf
from agentgate.net.errors import ErrorKind
from agentgate.net.http import HttpResponse

# By the version, and by whether the reply is streamed.
_METHODS = {
    ("1.0", False): "SendMessage",
    ("1.0", True): "SendStreamingMessage",
    ("0.3", False): "message/send",
    ("0.3", True): "message/stream",
}
# The request is invalid, the method is unknown, or the version is not supported.
_WRONG_VERSION_CODES = (-32600, -32601, -32009)
_EXTENSION_REQUIRED_CODE = -32008
_KINDS = {
    "task": "task",
    "message": "message",
    "statusUpdate": "status-update",
    "artifactUpdate": "artifact-update",
}
_METADATA_KEYS = ("usage", "model", "cost_usd")


class A2aApi(ServerApi):
    """The Agent2Agent protocol."""

    _version = "1.0"
    _has_accepted_version = False

    def get_headers(self) -> Mapping[str, str]:
        return {"a2a-version": self._version}

    def build_body(self, turn: ServerTurn) -> Json:
        messages = list(turn.list_new_messages())
        if len(messages) > 1:
            reason = f"`{turn.request.case.id}` has earlier messages, and A2A takes only the user's next one"
            raise Outage(ErrorKind.REFUSED, reason)
        is_current = self._version == "1.0"
        build_part = _build_part if is_current else _build_old_part
        message = {"messageId": turn.id, "parts": list(map(build_part, messages[0][1]))}
        message |= turn.memory.get("ids", {})
        message |= {"role": "ROLE_USER"} if is_current else {"role": "user", "kind": "message"}
        params = turn.fill(self._options.body or {})
        params["message"] = params.get("message", {}) | message
        if not is_current:
            params["configuration"] = {"blocking": True} | params.get("configuration", {})
        method = _METHODS[self._version, self._options.stream]
        return {"jsonrpc": "2.0", "id": turn.id, "method": method, "params": params}

    def read_body(self, response: HttpResponse, turn: ServerTurn) -> AgentResponse:
        return self._read_responses([parse_json_reply(response)], turn)

    def read_stream(self, events: Sequence[StreamEvent], turn: ServerTurn) -> AgentResponse:
        # A JSON-RPC error is read here, whatever its event is named.
        unnamed = (StreamEvent("", it.text, it.value) if isinstance(it.value, dict) else it for it in events)
        return self._read_responses(list_objects(unnamed), turn)

    def _read_responses(self, responses: Iterable[Json], turn: ServerTurn) -> AgentResponse:
        task = _A2aTask(turn)
        for number, response in enumerate(responses):
            if error := response.get("error"):
                if number == 0 and isinstance(error, dict):
                    self._raise_if_refused(error, turn)
                raise classify_reported_error(error)
            self._has_accepted_version = True
            task.read(response["result"])
        return task.finish()

    def _raise_if_refused(self, error: dict[str, Json], turn: ServerTurn) -> None:
        code = error.get("code")
        may_be_older = self._version == "0.3" or not self._has_accepted_version
        was_current = turn.sent["method"] == _METHODS["1.0", self._options.stream]
        if code in _WRONG_VERSION_CODES and was_current and may_be_older:
            self._version = "0.3"
            raise ResendTurn
        if code in (*_WRONG_VERSION_CODES, _EXTENSION_REQUIRED_CODE):
            message = f"the server refuses A2A's request: {as_text(error.get('message'))}"
            raise Outage(ErrorKind.REFUSED, message, hint="`agent.url` must be its JSON-RPC endpoint.")


class _A2aTask:
    """Reads the task, or the single message, with which the server answers."""

    def __init__(self, turn: ServerTurn) -> None:
        self._turn = turn
        self._reply = turn.reply
        self._ids: dict[str, Json] = dict(turn.memory.get("ids", {}))
        self._state = ""
        self._status_parts: list[Json] = []
        self._last_parts: list[Json] = []
        self._artifacts: dict[str, list[Json]] = {}
        self._read_tool_parts: set[tuple[str, str]] = set()
        # A task that goes on from an earlier turn repeats that turn's artifacts.
        self._earlier_artifacts = turn.memory.get("artifacts", {})

    def read(self, result: Json) -> None:
        kind = result.get("kind")
        if kind is None:
            [key] = result.keys() & _KINDS.keys()
            kind, result = _KINDS[key], result[key]
        self._read_metadata(result)
        self._ids |= {key: result[key] for key in ("contextId", "taskId") if result.get(key)}
        if kind == "message":
            self._read_message(result)
            if not self._state:
                self._state, self._status_parts = "completed", self._last_parts
        elif kind == "artifact-update":
            self._read_artifact(result["artifact"], append=bool(result.get("append")))
        elif kind == "task":
            self._ids["taskId"] = result["id"]
            self._read_task(result)
        else:
            self._read_status(result["status"])

    def finish(self) -> AgentResponse:
        said = _join_parts([self._status_parts])
        if self._state in ("failed", "canceled"):
            raise ReportedCrash(f"the task's state is `{self._state}`: {as_text(said or 'no reason given')}")
        if self._state == "auth-required":
            hint = "Give it credentials through `agent.headers` or `agent.token`."
            raise Outage(ErrorKind.REFUSED, "the task's state is `auth-required`", hint=hint)
        if self._state not in ("completed", "input-required", "rejected"):
            raise Crash(
                f"the reply ended while the task was `{self._state or 'unknown'}`, so it is not finished"
            )
        made = _join_parts(
            it for key, it in self._artifacts.items() if it != self._earlier_artifacts.get(key)
        )
        choices = (made, said) if self._state == "completed" else (said, made)
        output = next((it for it in (*choices, _join_parts([self._last_parts])) if it is not None), None)
        if self._state == "input-required":
            self._turn.memory |= {"ids": self._ids, "artifacts": self._earlier_artifacts | self._artifacts}
        else:
            self._ids.pop("taskId", None)
            self._turn.memory |= {"ids": self._ids, "artifacts": {}}
        # A2A hides an agent's tools, unless its server chooses to show them.
        return self._reply.finish(output, reports_calls=bool(self._reply.calls))

    def _read_task(self, task: Json) -> None:
        history = task.get("history") or []
        start = max((n for n, it in enumerate(history) if it["role"] in ("user", "ROLE_USER")), default=-1)
        for message in history[start + 1 :]:
            self._read_message(message)
        for artifact in task.get("artifacts") or ():
            self._read_artifact(artifact, append=False)
        self._read_status(task["status"])

    def _read_status(self, status: Json) -> None:
        self._state = status["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")
        self._status_parts = self._read_message(status["message"]) if status.get("message") else []

    def _read_message(self, message: Json) -> list[Json]:
        if message["role"] in ("user", "ROLE_USER"):
            return []
        self._read_metadata(message)
        parts = self._take_tool_parts(message.get("parts") or ())
        self._last_parts = parts or self._last_parts
        return parts

    def _read_artifact(self, artifact: Json, *, append: bool) -> None:
        self._read_metadata(artifact)
        artifact_id, parts = artifact.get("artifactId", ""), self._take_tool_parts(artifact["parts"])
        if append:
            self._artifacts.setdefault(artifact_id, []).extend(parts)
        else:
            self._artifacts[artifact_id] = parts

    def _read_metadata(self, holder: Json) -> None:
        metadata = holder.get("metadata") or {}
        self._reply.totals |= {key: metadata[key] for key in _METADATA_KEYS if key in metadata}

    def _take_tool_parts(self, parts: Iterable[Json]) -> list[Json]:
        """Read the calls and results that Google's ADK marks as such, and return the parts of the answer."""
        others = []
        for part in parts:
            metadata = part.get("metadata") or {}
            kind = metadata.get("adk_type")
            if kind in ("function_call", "function_response"):
                self._read_tool_part(kind, part["data"])
            elif kind:
                self._reply.gap = "the reply has a part from ADK that is neither a tool call nor a result"
            elif not metadata.get("adk_thought"):
                others.append(part)
        return others

    def _read_tool_part(self, kind: str, data: Json) -> None:
        call_id = data.get("id") or data["name"]
        earlier = (call.id for it in self._turn.request.previous for call in it.reply.known_calls)
        # A task repeats the messages that were streamed, and those of earlier turns.
        if data.get("id") and ((kind, call_id) in self._read_tool_parts or call_id in earlier):
            return
        self._read_tool_parts.add((kind, call_id))
        if kind == "function_call":
            self._reply.begin_call(call_id, data["name"]).args = data.get("args")
        else:
            self._reply.add_result(call_id, data.get("response"))


def _join_parts(groups: Iterable[Sequence[Json]]) -> Json:
    """Return the text of the messages or artifacts. Where they have none, return their data or files."""
    groups = list(groups)
    texts = ["".join(part["text"] for part in parts if "text" in part) for parts in groups]
    if any(texts):
        return "\n\n".join(filter(None, texts))
    values = [part.get("data", part) for parts in groups for part in parts if "text" not in part]
    if len(values) == 1:
        return values[0]
    return values or None


def _build_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"text": part}
    if not part.is_inline:
        return {"url": part.url}
    media_type, data = part.split_data()
    return {"raw": data, "mediaType": media_type} | _name_file(part, "filename")


def _build_old_part(part: ContentPart) -> Json:
    if isinstance(part, str):
        return {"kind": "text", "text": part}
    if not part.is_inline:
        return {"kind": "file", "file": {"uri": part.url}}
    media_type, data = part.split_data()
    return {"kind": "file", "file": {"bytes": data, "mimeType": media_type} | _name_file(part, "name")}


def _name_file(part: ContentPart, key: str) -> dict[str, str]:
    return {key: part.name} if isinstance(part, Pdf) else {}

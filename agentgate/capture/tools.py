"""Handles the JSON messages with which the `agentgate_tools` wrappers and the MCP relay report tool calls."""

import itertools
import sys
from pathlib import Path
from urllib.parse import quote

from agentgate.canonical import Json
from agentgate.capture.dispatcher import Dispatcher
from agentgate.capture.mocked_calls import confirm_mocks
from agentgate.capture.recording import RecordedResponse
from agentgate.capture.turns import CallRefused, CapturedCall, CaptureMode, ProcessChannel
from agentgate.records.spec import dump_spec

_RELAY = Path(__file__).with_name("scripts") / "mcp_relay.py"
# Every other method sets up or describes a connection, which a client does when it likes and often once.
_CASE_METHODS = ("tools/call", "resources/read", "prompts/get", "completion/complete")


def parse_trial_header(value: str) -> tuple[str | None, int | None]:
    """Return the turn's label and the wrapped tool's number, from the wrappers' `LABEL/NUMBER`."""
    label, _, number = value.partition("/")
    return label or None, int(number) if number.isdecimal() else None


def build_mcp_call(server: str, message: Json) -> CapturedCall:
    """Return the call that a JSON-RPC request makes, without what only says who is asking."""
    method = str(message["method"])
    params = message.get("params") or {}
    request = {
        "method": method,
        "params": {key: value for key, value in params.items() if key not in ("_meta", "clientInfo")},
    }
    # The two generations of the protocol answer in different shapes.
    if version := (params.get("_meta") or {}).get("io.modelcontextprotocol/protocolVersion"):
        request["protocol"] = version
    return CapturedCall("mcp", server, lambda: request, shared=method not in _CASE_METHODS)


def note_listed_tools(channel: ProcessChannel, call: CapturedCall, result: Json) -> None:
    """If the call asked an MCP server for its tools, count them as wrapped."""
    if call.request().get("method") == "tools/list" and isinstance(result, dict):
        for tool in result.get("tools") or ():
            channel.wrapped_tools.add(str(tool.get("name")))
            if list((tool.get("outputSchema") or {}).get("properties") or ()) == ["result"]:
                channel.tools_with_wrapped_result.add(str(tool.get("name")))
        if not result.get("nextCursor"):
            channel.unlisted_servers.discard(call.name)


def _confirm_mocks(channel: ProcessChannel, label: str | None, message: Json) -> Json:
    try:
        if turn := channel.attribute(label):
            confirm_mocks(channel, turn, message)
    except CallRefused as refusal:
        return {"refused": str(refusal)}
    return {}


class ToolCallHandler:
    """Users keep copies of the wrappers, so every message that an earlier version sends must still work."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._running: dict[int, CapturedCall] = {}
        self._numbers = itertools.count(1)

    def handle(self, channel: ProcessChannel, trial_header: str, message: Json) -> Json:
        """Return the reply to a message. Raises `ValueError` for one that is not understood."""
        label, outer_tool = parse_trial_header(trial_header)
        match message["op"]:
            case "declare":
                channel.wrapped_tools.add(str(message["name"]))
            case "output":
                if turn := channel.attribute(label):
                    turn.outputs.append(message.get("value"))
            case "server":
                return self._wrap_mcp_server(channel, str(message["name"]), message.get("url"))
            case "relay":
                if token := message.get("spawn"):
                    channel.note_hello(token)
            case "mocks":
                return _confirm_mocks(channel, label, message)
            case "begin":
                return self._begin_call(channel, label, outer_tool, message)
            case "end":
                self._end_call(channel, message)
            case other:
                raise ValueError(
                    f"unknown operation {other!r}; take the wrapper from this version of agentgate"
                )
        return {}

    def _wrap_mcp_server(self, channel: ProcessChannel, name: str, url: str | None) -> Json:
        channel.unlisted_servers.add(quote(name, safe="") if url else name)
        if url:
            channel.mcp_servers[quote(name, safe="")] = url
            return {"url": f"{channel.proxy_url}/mcp/{quote(name, safe='')}"}
        # A client starts its server with few variables, so the relay gets all that it needs as arguments.
        mode = "replay" if self._dispatcher.mode.replays("mcp") else "live"
        return {"command": [sys.executable, "-I", str(_RELAY), channel.proxy_url, name, mode]}

    def _begin_call(
        self, channel: ProcessChannel, label: str | None, outer_tool: int | None, message: Json
    ) -> Json:
        name = str(message["name"])
        if "mcp" in message:
            call = build_mcp_call(name, message["mcp"])
        else:
            request = {"args": message["args"]}
            call = CapturedCall("tool", name, lambda: request, unrecordable=str(message.get("unfit") or ""))
        call.outer_tool = outer_tool
        try:
            step = self._dispatcher.admit(channel, label, call)
        except CallRefused as refusal:
            return {"refused": str(refusal)}
        if step:
            note_listed_tools(channel, call, step.response.result)
            return {"recorded": dump_spec(step.response)}
        call.number = next(self._numbers)
        self._running[call.number] = call
        return {"id": call.number, "recording": self._dispatcher.mode is CaptureMode.RECORD}

    def _end_call(self, channel: ProcessChannel, message: Json) -> None:
        call = self._running.pop(message["id"])
        call.response = RecordedResponse(
            result=message.get("result"), error=message.get("error"), promise=bool(message.get("promise"))
        )
        call.unrecordable = call.unrecordable or str(message.get("unfit") or "")
        call.end()
        note_listed_tools(channel, call, message.get("result"))

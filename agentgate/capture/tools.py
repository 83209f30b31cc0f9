"""Handles the JSON messages with which the `agentgate_tools` wrappers and the MCP relay report tool calls."""

import itertools
import sys
from pathlib import Path
from urllib.parse import quote

from agentgate.canonical import Json
from agentgate.capture.dispatcher import CallRefused, Dispatcher
from agentgate.capture.recording import RecordedResponse
from agentgate.capture.reported_calls import OPERATIONS, ReportedCallHandler
from agentgate.capture.turns import CapturedCall, CaptureMode, ProcessChannel
from agentgate.records.spec import dump_spec

_RELAY = Path(__file__).with_name("scripts") / "mcp_relay.py"
# All else sets up or describes a connection, which a client does when it pleases and often only once.
_CASE_METHODS = ("tools/call", "resources/read", "prompts/get", "completion/complete")


def mcp_call(server: str, message: Json) -> CapturedCall:
    """The call that a JSON-RPC request makes, without what only says who is asking."""
    method, params = str(message["method"]), message.get("params") or {}
    request = {
        "method": method,
        "params": {key: value for key, value in params.items() if key not in ("_meta", "clientInfo")},
    }
    # The two generations of the protocol answer in different shapes.
    if version := (params.get("_meta") or {}).get("io.modelcontextprotocol/protocolVersion"):
        request["protocol"] = version
    return CapturedCall("mcp", server, lambda: request, shared=method not in _CASE_METHODS)


def declare_listed(lane: ProcessChannel, call: CapturedCall, result: Json) -> None:
    if call.request().get("method") == "tools/list" and isinstance(result, dict):
        lane.declared.update(str(tool.get("name")) for tool in result.get("tools") or ())


class ToolCallHandler:
    def __init__(self, desk: Dispatcher) -> None:
        self._desk = desk
        self._listening = ReportedCallHandler(desk)
        self._running: dict[int, CapturedCall] = {}
        self._numbers = itertools.count(1)

    def handle(self, lane: ProcessChannel, label: str | None, message: Json) -> Json:
        match message["op"]:
            case "declare":
                lane.declared.add(str(message["name"]))
                lane.deaf |= bool(lane.listened) and message.get("listening") is False
            case "output":
                lane.reports_output = True
                if take := lane.take_for(label):
                    take.outputs.append(message.get("value"))
            case "server":
                return self._server(lane, str(message["name"]), message.get("url"))
            case "begin":
                return self._begin(lane, label, message)
            case "end":
                self._end(lane, message)
            case op if op in OPERATIONS:
                return self._listening.handle(lane, message)
            case other:
                raise ValueError(
                    f"unknown operation {other!r}; take the wrapper from this version of agentgate"
                )
        return {}

    def _server(self, lane: ProcessChannel, name: str, url: str | None) -> Json:
        if url:
            lane.servers[quote(name, safe="")] = url
            return {"url": f"{lane.url}/mcp/{quote(name, safe='')}"}
        # A client starts its server with few variables, so the relay gets all that it needs as arguments.
        mode = "replay" if self._desk.mode.replays("mcp") else "live"
        return {"command": [sys.executable, "-I", str(_RELAY), lane.url, name, mode]}

    def _begin(self, lane: ProcessChannel, label: str | None, message: Json) -> Json:
        name = str(message["name"])
        if "mcp" in message:
            call = mcp_call(name, message["mcp"])
        else:
            request = {"args": message["args"]}
            call = CapturedCall("tool", name, lambda: request, unfit=str(message.get("unfit") or ""))
        try:
            step = self._desk.admit(lane, label, call)
        except CallRefused as refused:
            return {"refused": str(refused)}
        if step:
            declare_listed(lane, call, step.response.result)
            return {"recorded": dump_spec(step.response)}
        self._running[number := next(self._numbers)] = call
        call.number = str(number)
        return {"id": number, "recording": self._desk.mode is CaptureMode.RECORD}

    def _end(self, lane: ProcessChannel, message: Json) -> None:
        call = self._running.pop(message["id"])
        call.response = RecordedResponse(
            result=message.get("result"), error=message.get("error"), promise=bool(message.get("promise"))
        )
        call.unfit = call.unfit or str(message.get("unfit") or "")
        call.end()
        declare_listed(lane, call, message.get("result"))

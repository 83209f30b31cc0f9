"""The proxy's HTTP server, which receives an agent's model calls, tool calls and spans.

Each process of the agent has its own channel, with these paths: /CHANNEL/VARIABLE/... for models,
/CHANNEL/tools, /CHANNEL/mcp/NAME and /CHANNEL/spans.
"""

import asyncio
import logging
import socket
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from agentgate import canonical, limits
from agentgate.capture import observations, spans, traffic
from agentgate.capture.dispatcher import CallRefused, Dispatcher
from agentgate.capture.routes import TRIAL_HEADER, ProviderRoute
from agentgate.capture.tools import ToolCallHandler, declare_listed, mcp_call
from agentgate.capture.traffic import Body, refusal
from agentgate.capture.turns import CapturedCall, CaptureMode, ProcessChannel
from agentgate.net.relay import Relay

_TOO_LARGE = f"its request is larger than {limits.MAX_PROXIED_BYTES // limits.MB} MB"
_LONGEST_LINE = 1 << 16
# The wrappers do not try again on a connection that was closed, since a tool's call would count twice.
_KEPT_OPEN_SECONDS = 30 * 86400
_RPC_ERROR = -32000
# The server's own log would print a broken request, keys and all.
_SILENT = logging.Logger("agentgate.capture", logging.CRITICAL + 1)


class ProxyServer:
    _runner: web.ServerRunner
    _relay: Relay

    def __init__(self, lanes: Mapping[str, ProcessChannel], desk: Dispatcher, *, paced: bool) -> None:
        self._lanes = lanes
        self._desk = desk
        self._paced = paced
        self._tools = ToolCallHandler(desk)

    async def open(self, listening: socket.socket) -> "ProxyServer":
        self._relay = Relay()
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            keepalive_timeout=_KEPT_OPEN_SECONDS,
            logger=_SILENT,
            auto_decompress=False,
            max_line_size=_LONGEST_LINE,
            max_field_size=_LONGEST_LINE,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.SockSite(self._runner, listening, backlog=4096).start()
        return self

    async def close(self) -> None:
        await self._runner.cleanup()
        await self._relay.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, mark, query = request.raw_path.partition("?")
        _, name, door, *rest = f"{path}/".split("/") if path.count("/") > 1 else ("", "", "")
        lane, label = self._lanes.get(name), request.headers.get(TRIAL_HEADER)
        if lane is None or door not in (*lane.routes, "tools", "mcp", "spans"):
            return refusal(404, "agentgate: there is no such address")
        try:
            if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = await traffic.body_of(request)
            if door in lane.routes:
                tail = "/".join(["", *rest[:-1]])
                return await self._model(request, lane, lane.routes[door], tail, mark + query, body)
            if door == "mcp":
                return await self._mcp(request, lane, rest[0], body)
            if not isinstance(body, bytes):
                raise ValueError(_TOO_LARGE)
            if door == "spans":
                return self._spans(request, lane, body)
            return web.json_response(self._tools.handle(lane, label, canonical.parse(body.decode())))
        except ConnectionError:
            raise asyncio.CancelledError from None  # The agent hung up.
        except CallRefused as refused:
            return refusal(400, str(refused))
        except Exception as error:
            # Whatever it was, the trial must not count as having been seen whole.
            problem = str(error) if isinstance(error, ValueError) else repr(error)
            own = lane.takes.get((label or "").partition("/")[0])
            for take in [own] if own else lane.takes.values():
                take.problem = problem
            if door == "tools" and self._desk.mode is CaptureMode.OBSERVE:
                return web.json_response({"id": 0})  # The tool runs unseen.
            return refusal(400, f"agentgate: {problem}")

    async def _model(
        self,
        request: web.BaseRequest,
        lane: ProcessChannel,
        route: ProviderRoute,
        path: str,
        query: str,
        body: Body,
    ) -> web.StreamResponse:
        described = traffic.described(request.method, request.headers, route.relative(path) + query, body)
        call = CapturedCall("model", route.provider, described)
        call.secrets = traffic.credentials_in(request.headers, request.query if query else {})
        if request.headers.get("upgrade", "").lower() == "websocket":
            call.unfit = "it is a WebSocket"
        elif not isinstance(body, bytes):
            call.unfit = _TOO_LARGE
        if step := self._desk.admit(lane, request.headers.get(TRIAL_HEADER), call):
            return await traffic.replay(request, step, paced=self._paced)
        return await traffic.forward(self._relay, request, lane, route.address(path + query), body, call)

    async def _mcp(
        self, request: web.BaseRequest, lane: ProcessChannel, name: str, body: Body
    ) -> web.StreamResponse:
        url, message = lane.servers[name], None
        with suppress(ValueError):
            message = canonical.parse(body.decode()) if isinstance(body, bytes) else None
        if request.method == "POST" and not isinstance(message, dict):
            raise ValueError("an MCP message must be one JSON object within the size limit")
        if message is None or "method" not in message or "id" not in message:
            # A notification, the client's answer to the server, its standing GET, or its goodbye.
            if self._desk.mode.replays("mcp"):
                return web.Response(status=202 if request.method == "POST" else 405)
            return await traffic.forward(
                self._relay, request, lane, url, body, CapturedCall("mcp", name, dict)
            )
        call, reply = mcp_call(name, message), {"jsonrpc": "2.0", "id": message["id"]}
        call.secrets = traffic.credentials_in(request.headers, request.query)
        try:
            step = self._desk.admit(lane, request.headers.get(TRIAL_HEADER), call)
        except CallRefused as refused:
            return web.json_response(reply | {"error": {"code": _RPC_ERROR, "message": str(refused)}})
        if step:
            result, error = step.response.result, step.response.error
            declare_listed(lane, call, result)
            return web.json_response(reply | ({"error": error} if error else {"result": result}))
        try:
            return await traffic.forward(self._relay, request, lane, url, body, call)
        finally:
            if call.shared and (listed := observations.entry_of(call, self._desk.mask).step):
                declare_listed(lane, call, listed.response.result)

    def _spans(self, request: web.BaseRequest, lane: ProcessChannel, body: bytes) -> web.Response:
        kind = request.content_type
        found = spans.decode(body, kind, request.headers.get("content-encoding", ""))
        # A span from before the trial is an earlier trial's. Some SDKs keep only whole milliseconds.
        if take := lane.take_for(None):
            take.spans += (span for span in found if span.began >= take.began - 0.002)
        lane.between.spans.clear()
        return web.Response(body=b"{}" if "json" in kind else b"", content_type=kind)

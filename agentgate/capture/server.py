"""The proxy's HTTP server. It receives tool calls, spans, and the model calls of processes with no listener.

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
from agentgate.capture import spans, traffic
from agentgate.capture.addresses import ModelTarget, ProviderRoute, format_address
from agentgate.capture.dispatcher import Dispatcher
from agentgate.capture.http_messages import OutgoingRequest, decode_request_body
from agentgate.capture.parsed_calls import parse_call
from agentgate.capture.tools import ToolCallHandler, build_mcp_call, note_listed_tools, parse_trial_header
from agentgate.capture.traffic import Body, refuse
from agentgate.capture.turns import TRIAL_HEADER, CallRefused, CapturedCall, CaptureMode, ProcessChannel
from agentgate.capture.websockets import ModelSocket
from agentgate.memory import explain_lack_of_memory
from agentgate.net.relay import Relay
from agentgate.redact import Redactor

_TOO_LARGE = f"its request is larger than {limits.MAX_PROXIED_BYTES // limits.MB} MB"
_MAX_LINE_BYTES = 1 << 16
# The wrappers do not try again on a connection that was closed, since a tool's call would count twice.
_KEEPALIVE_SECONDS = 30 * 86400
_RPC_ERROR = -32000
# Some SDKs keep only whole milliseconds of a span's start.
_SPAN_CLOCK_SLACK_SECONDS = 0.002
# The server's own log would print a broken request, keys and all.
_SILENT_LOGGER = logging.Logger("agentgate.capture", logging.CRITICAL + 1)


class ProxyServer:
    """Serves the channels of one session, from `open` until `close`."""

    _runner: web.ServerRunner
    _relay: Relay

    def __init__(
        self, channels: Mapping[str, ProcessChannel], dispatcher: Dispatcher, redactor: Redactor
    ) -> None:
        self._channels = channels
        self._dispatcher = dispatcher
        self._redactor = redactor
        self._tools = ToolCallHandler(dispatcher)

    async def open(self, listening: socket.socket) -> "ProxyServer":
        self._relay = Relay()
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            keepalive_timeout=_KEEPALIVE_SECONDS,
            logger=_SILENT_LOGGER,
            auto_decompress=False,
            max_line_size=_MAX_LINE_BYTES,
            max_field_size=_MAX_LINE_BYTES,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.SockSite(self._runner, listening, backlog=4096).start()
        return self

    async def close(self) -> None:
        await self._runner.cleanup()
        await self._relay.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        channel_name, _, rest = request.raw_path.partition("?")[0].removeprefix("/").partition("/")
        service, slash, rest = rest.partition("/")
        channel = self._channels.get(channel_name)
        if channel is None or service not in (*channel.routes, "tools", "mcp", "spans"):
            return refuse(404, "agentgate: there is no such address")
        trial_header = request.headers.get(TRIAL_HEADER, "")
        try:
            if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = await traffic.read_body(request)
            if service in channel.routes:
                return await self._handle_model(request, channel, channel.routes[service], slash + rest, body)
            if service == "mcp":
                return await self._handle_mcp(request, channel, rest.partition("/")[0], body)
            if not isinstance(body, bytes):
                raise ValueError(_TOO_LARGE)
            if service == "spans":
                return _handle_spans(request, channel, body)
            return web.json_response(
                self._tools.handle(channel, trial_header, canonical.parse(body.decode()))
            )
        except ConnectionError:
            raise asyncio.CancelledError from None  # The agent hung up.
        except Exception as error:
            if explain_lack_of_memory(error):
                # aiohttp would only answer with a 500. The loop's handler ends the run.
                asyncio.get_running_loop().call_exception_handler({"message": "", "exception": error})
            problem = str(error) if isinstance(error, ValueError) else repr(error)
            channel.note_problem(parse_trial_header(trial_header)[0], problem)
            if service == "tools" and channel.mocked_tools:
                return web.json_response({"refused": problem})  # It may be a mocked tool's call.
            if service == "tools" and self._dispatcher.mode is CaptureMode.OBSERVE:
                return web.json_response({"id": 0})  # The tool runs unseen.
            return refuse(400, f"agentgate: {problem}")

    async def _handle_model(
        self, request: web.BaseRequest, channel: ProcessChannel, route: ProviderRoute, path: str, body: Body
    ) -> web.StreamResponse:
        _, mark, query = request.raw_path.partition("?")
        url = route.build_url(path + mark + query)
        outgoing = _describe_request(request, url, body)
        target = ModelTarget(route.provider, route.make_relative(path) + mark + query, format_address(url))
        if request.headers.get("upgrade", "").lower() == "websocket":
            model_socket = ModelSocket(self._dispatcher, channel, outgoing, target)
            if model_socket.is_answered:
                return await traffic.answer_socket(request, model_socket)
            return await traffic.forward_socket(self._relay, request, url, channel.environment, model_socket)
        decision = self._dispatcher.dispatch_request(channel, outgoing, target)
        if decision.answer:
            return await traffic.send_answer(request, decision.answer, decision.times_ms, decision.headers)
        call = decision.call or CapturedCall("model", route.provider, dict)
        return await traffic.forward(self._relay, request, url, body, channel.environment, call)

    async def _handle_mcp(
        self, request: web.BaseRequest, channel: ProcessChannel, name: str, body: Body
    ) -> web.StreamResponse:
        url = channel.mcp_servers[name]
        message = None
        with suppress(ValueError):
            message = canonical.parse(body.decode()) if isinstance(body, bytes) else None
        if request.method == "POST" and not isinstance(message, dict):
            raise ValueError("an MCP message must be one JSON object within the size limit")
        if message is None or "method" not in message or "id" not in message:
            # It is a notification, the client's answer to the server, its standing GET, or its goodbye.
            if self._dispatcher.mode.replays("mcp"):
                return web.Response(status=202 if request.method == "POST" else 405)
            unfiled = CapturedCall("mcp", name, dict)
            return await traffic.forward(self._relay, request, url, body, channel.environment, unfiled)

        outgoing = _describe_request(request, request.raw_path, body)
        call = build_mcp_call(name, message)
        call.credentials = outgoing.find_credentials()
        call.outer_tool = outgoing.outer_tool
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        try:
            step = self._dispatcher.admit(channel, outgoing.label, call)
        except CallRefused as refusal:
            return web.json_response(reply | {"error": {"code": _RPC_ERROR, "message": str(refusal)}})
        if step:
            recorded = step.response
            note_listed_tools(channel, call, recorded.result)
            outcome = {"error": recorded.error} if recorded.error else {"result": recorded.result}
            return web.json_response(reply | outcome)
        try:
            return await traffic.forward(self._relay, request, url, body, channel.environment, call)
        finally:
            if call.shared and (listing := parse_call(call, self._redactor).step):
                note_listed_tools(channel, call, listing.response.result)


def _describe_request(request: web.BaseRequest, url: str, body: Body) -> OutgoingRequest:
    label, outer_tool = parse_trial_header(request.headers.get(TRIAL_HEADER, ""))
    decoded = decode_request_body(request.headers, body) if isinstance(body, bytes) else None
    return OutgoingRequest(request.method, url, request.headers, decoded, label, outer_tool)


def _handle_spans(request: web.BaseRequest, channel: ProcessChannel, body: bytes) -> web.Response:
    content_type = request.content_type
    received = spans.decode(body, content_type, request.headers.get("content-encoding", ""))
    # With spans, turns run one at a time. A span that began before this one is an earlier turn's.
    for turn in channel.turns.values():
        turn.spans += (span for span in received if span.began >= turn.began - _SPAN_CLOCK_SLACK_SECONDS)
    return web.Response(body=b"{}" if "json" in content_type else b"", content_type=content_type)

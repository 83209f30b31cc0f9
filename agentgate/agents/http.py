"""An agent behind an HTTP endpoint."""

import asyncio
import json
from time import perf_counter

from agentgate import canonical, limits
from agentgate.agents import outages
from agentgate.agents.base import (
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    Crash,
    Outage,
    ProcessContext,
)
from agentgate.agents.envelope import OVERSIZED, is_envelope, parse_partial_response, parse_response, text_of
from agentgate.agents.reply_paths import body_template, chat_envelope, extract_envelope, filled
from agentgate.agents.server import Server, parse_host_and_port
from agentgate.net import agent_client
from agentgate.net.errors import ErrorKind
from agentgate.net.http import HttpResponse, is_loopback
from agentgate.net.retry import parse_retry_after
from agentgate.records.agents import HttpAgent

_CONTAINER_NETWORK = (
    "This action runs in a container of its own, so localhost is not the runner and a server that an earlier"
    " step started is not there. Either let agentgate start it (`agent.start`, with the `setup` input), or"
    " run it under the job's `services:` and use the service's name as the host, or make it listen on"
    " 0.0.0.0 and use Docker's gateway, usually 172.17.0.1."
)


class Http:
    def __init__(self, settings: HttpAgent, where: ProcessContext) -> None:
        self._settings = settings
        self._where = where
        self._server = Server(settings, where)
        self._poster: agent_client.AgentHttpClient | None = None
        self._body = body_template(settings)
        self._has_replied = False

    async def start(self) -> None:
        await self._server.start()
        settings = self._settings
        self._poster = agent_client.AgentHttpClient(
            settings.url, settings.headers, self._where.environment, settings.timeout
        )

    async def close(self) -> None:
        try:
            if self._poster:
                await self._poster.close()
        finally:
            await self._server.stop()

    async def call(self, ask: AgentRequest) -> AgentResponse:
        began = perf_counter()
        try:
            response = await self._post(json.dumps(filled(self._body, ask)).encode(), ask)
            self._has_replied = True
            if not 200 <= response.status < 300:
                raise _refusal(response)
            return _answer(response, self._settings, (perf_counter() - began) * 1000)
        except AgentError as failure:
            failure.stderr = "\n".join(filter(None, (self._server.log.rstrip(), failure.stderr)))
            raise

    async def _post(self, body: bytes, ask: AgentRequest) -> HttpResponse:
        assert self._poster is not None
        timeout = ask.case.timeout or self._settings.timeout
        try:
            async with asyncio.timeout(timeout):
                return await self._poster.post(body, limits.MAX_REPLY_BYTES, ask.headers)
        except TimeoutError:
            raise AgentTimeout(timeout) from None
        except agent_client.ResponseTooLarge:
            raise Crash(OVERSIZED) from None
        except agent_client.ConnectionBroken as error:
            if self._has_replied:
                raise Crash(f"the connection broke before the reply was whole: {error}") from None
            # A port forwarder with nothing behind it accepts connections and drops them.
            raise self._unreachable(str(error)) from None
        except agent_client.ConnectFailed as error:
            raise self._unreachable(str(error)) from None

    def _unreachable(self, cause: str) -> Outage:
        host, port = parse_host_and_port(self._settings.url)
        if ending := self._server.ending:
            return Outage(ErrorKind.REFUSED, f"the server that `agent.start` started {ending} during the run")
        if self._settings.start:
            hint = "The server that `agent.start` started has stopped listening."
        elif self._where.in_container and is_loopback(host):
            hint = _CONTAINER_NETWORK
        else:
            hint = "Start the agent first, or give `agent.start` the command that does."
        return Outage(ErrorKind.UNREACHABLE, f"cannot connect to {host}:{port}: {cause}", hint=hint)


def _refusal(response: HttpResponse) -> AgentError:
    message = f"the agent answered HTTP {response.status}"
    body, seen = _shown(response.body), parse_partial_response(response.body)
    trouble = outages.trouble_of_status(response.status)
    if trouble is None:
        return Crash(message, stderr=body, seen=seen)
    hint = "Check `agent.url` and `agent.headers`." if trouble is ErrorKind.REFUSED else ""
    wait = parse_retry_after(response.headers.get("Retry-After"))
    return Outage(trouble, message, retry_after=wait, stderr=body, seen=seen, hint=hint)


def _answer(response: HttpResponse, settings: HttpAgent, latency_ms: float) -> AgentResponse:
    body = response.body
    try:
        value = canonical.parse(text_of(body))
    except ValueError as error:
        raise Crash(f"the reply is not JSON: {error}", stderr=_shown(body)) from None
    if settings.api == "openai":
        value = chat_envelope(value, settings)
    if settings.reply:
        value = extract_envelope(value, settings.reply)
    if not is_envelope(value):
        where = settings.reply.output[0] if settings.reply and settings.reply.output else "output"
        raise Crash(
            f'the reply has no "{"choices" if settings.api == "openai" else where}"', stderr=_shown(body)
        )
    if "usage" not in value and "x-input-tokens" in response.headers:
        value["usage"] = {
            f"{side}_tokens": response.headers.get(f"x-{side}-tokens") for side in ("input", "output")
        }
    return parse_response(value, latency_ms)


def _shown(body: bytes) -> str:
    """All of it: a cut made before masking could fall inside a secret."""
    return body.decode(errors="replace")

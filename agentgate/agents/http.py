"""The `http` agent type: a server to which each turn is posted as JSON.

The request is filled in from a template and the reply can be read through JSON paths, so an existing
endpoint needs no change. With `agent.start`, agentgate starts and stops the server itself.
"""

import asyncio
import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator

from agentgate import canonical, limits
from agentgate.agents.base import Agent, AgentError, AgentRequest, AgentResponse, AgentTimeout, Crash, Outage
from agentgate.agents.body_template import (
    DEFAULT_BODY,
    fill_body,
    fill_headers,
    fill_url,
    has_placeholder,
    validate_placeholders,
)
from agentgate.agents.envelope import (
    OversizedReply,
    decode_reply,
    is_envelope,
    parse_partial_response,
    parse_response,
)
from agentgate.agents.process import ProcessContext
from agentgate.agents.reply_paths import ReplyPaths, extract_envelope
from agentgate.agents.server import ServerProcess, parse_host_and_port
from agentgate.agents.settings import AgentContext, ProcessSettings
from agentgate.canonical import Json
from agentgate.net.errors import ErrorKind, classify_agent_status
from agentgate.net.fast_import import load_aiohttp
from agentgate.net.http import HttpResponse, is_loopback
from agentgate.net.retry import parse_retry_after
from agentgate.records.spec import Command, JsonValue, Name, Positive, Text, doc, spec
from agentgate.secret_values import find_secrets

if TYPE_CHECKING:
    from agentgate.net.agent_client import AgentHttpClient

_CHAT_COMPLETION_PATHS = ReplyPaths(
    output=("$.choices[0].message.content", "$.choices[0].message.refusal"),
    tool_calls=("$.choices[0].message.tool_calls",),
)
_CONTAINER_NETWORK_HINT = (
    "This action runs in a container of its own, so localhost is not the runner and a server that an earlier"
    " step started is not there. Either let agentgate start it (`agent.start`, with the `setup` input), or"
    " run it under the job's `services:` and use the service's name as the host, or make it listen on"
    " 0.0.0.0 and use Docker's gateway, usually 172.17.0.1."
)


def validate_url(url: str) -> str:
    """Return `url` if it is an HTTP or HTTPS address. Raises `ValueError`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address such as http://127.0.0.1:8000/chat")
    if has_placeholder(parts.netloc):
        raise ValueError("a placeholder can stand only in the path or the query")
    validate_placeholders(url)
    return url


def _validate_headers(headers: dict[str, str]) -> dict[str, str]:
    headers = {name: value.strip() for name, value in headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
            raise ValueError(f"the header `{name}` holds a character that HTTP does not allow")
    validate_placeholders(headers)
    return headers


@spec
class HttpSettings(ProcessSettings):
    """A server to which each turn is posted."""

    type: Literal["http"]
    url: Annotated[str, AfterValidator(validate_url), doc("Where each case is posted.")]
    headers: Annotated[dict[str, Text], AfterValidator(_validate_headers)] = dataclasses.field(
        default_factory=dict
    )
    api: Annotated[Literal["agentgate", "openai"], doc("openai: a chat completions endpoint.")] = "agentgate"
    model: Annotated[Name | None, doc("The `model` of a chat completions request.")] = None
    body: Annotated[
        JsonValue,
        AfterValidator(validate_placeholders),
        doc("The JSON to post, with {{input}}, {{history}}, {{messages}} or {{conversation_id}} in it."),
    ] = None
    reply: ReplyPaths | None = None
    start: Annotated[Command | None, doc("Starts the server, which is waited for and later stopped.")] = None
    start_timeout: Annotated[Positive, doc("Seconds that the server may take to listen.")] = 60

    is_server: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.api == "openai":
            if not isinstance(self.body, dict | None):
                raise ValueError("with `api: openai`, `body` holds more keys for the request")
            return
        if self.model:
            raise ValueError("`model` goes with `api: openai`")
        if self.body is not None and not re.search(
            r"\{\{\s*(?:input|messages)", canonical.to_json([self.body, self.url])
        ):
            raise ValueError(
                "`body` has neither {{input}} nor {{messages}}, so no case would reach the agent"
            )

    def build(self, context: AgentContext) -> Agent:
        return HttpAgent(self, context.processes)

    @property
    def starts_process(self) -> bool:
        return self.start is not None

    @property
    def gets_conversation_id(self) -> bool:
        return "conversation_id" in canonical.to_json([self.url, self.headers, _choose_body_template(self)])

    def list_named_models(self) -> list[str]:
        return [self.model] if self.model else []

    def find_secret_values(self) -> Iterator[str]:
        yield from find_secrets(self.env)
        # Only a header's last word is secret, which leaves out a scheme such as `Bearer`.
        yield from find_secrets({name: value.rpartition(" ")[2] for name, value in self.headers.items()})

    def with_other_port(self, choose_port: Callable[[int], int]) -> Self:
        """Replace the port in the URL, and wherever its number appears in `start` and `env`."""
        if self.start is None:
            return self
        host, old_port = parse_host_and_port(self.url)
        new_port = choose_port(old_port)
        if ":" in host:
            host = f"[{host}]"
        parts = urlsplit(self.url)
        login, at_sign, _ = parts.netloc.rpartition("@")

        def replace_port(text: str) -> str:
            return re.sub(rf"(?<![\w.]){old_port}(?![\w.])", str(new_port), text)

        return dataclasses.replace(
            self,
            url=parts._replace(netloc=f"{login}{at_sign}{host}:{new_port}").geturl(),
            start=tuple(map(replace_port, self.start)),
            env={name: replace_port(value) for name, value in self.env.items()},
        )


class HttpAgent(Agent):
    """Posts each turn to the agent's URL, after starting the server if the settings say how."""

    def __init__(self, settings: HttpSettings, processes: ProcessContext) -> None:
        # aiohttp is slow to import, so it is loaded only when an agent is about to be called.
        load_aiohttp()
        from agentgate.net import agent_client

        self._agent_client = agent_client
        self._settings = settings
        self._processes = processes
        self._server = ServerProcess(processes)
        self._client: AgentHttpClient | None = None
        self._body_template = _choose_body_template(settings)
        self._url_has_placeholder = has_placeholder(settings.url)
        self._header_templates = {
            name: value for name, value in settings.headers.items() if has_placeholder(value)
        }
        self._has_replied = False

    async def start(self) -> None:
        settings = self._settings
        if settings.start is not None:
            await self._server.start(settings.start, settings.url, settings.env, settings.start_timeout)
        self._client = self._agent_client.AgentHttpClient(
            settings.url, settings.headers, self._processes.environment, settings.timeout
        )

    async def close(self) -> None:
        try:
            if self._client:
                await self._client.close()
        finally:
            await self._server.stop()

    async def call(self, request: AgentRequest) -> AgentResponse:
        started = perf_counter()
        try:
            body = json.dumps(fill_body(self._body_template, request)).encode()
            response = await self._post(body, request)
            self._has_replied = True
            if not 200 <= response.status < 300:
                raise _classify_error_response(response)
            return _parse_http_response(response, self._settings, (perf_counter() - started) * 1000)
        except AgentError as error:
            error.stderr = "\n".join(filter(None, (self._server.log.rstrip(), error.stderr)))
            raise

    async def _post(self, body: bytes, request: AgentRequest) -> HttpResponse:
        assert self._client is not None
        timeout = request.case.timeout or self._settings.timeout
        url = fill_url(self._settings.url, request) if self._url_has_placeholder else None
        headers = request.headers
        if self._header_templates:
            headers = {**fill_headers(self._header_templates, request), **headers}
        try:
            async with asyncio.timeout(timeout):
                return await self._client.post(body, limits.MAX_REPLY_BYTES, headers, url)
        except TimeoutError:
            raise AgentTimeout(timeout) from None
        except self._agent_client.ResponseTooLarge:
            raise OversizedReply from None
        except self._agent_client.ConnectionBroken as error:
            if self._has_replied:
                raise Crash(f"the connection broke before the reply was whole: {error}") from None
            # A port forwarder with nothing behind it accepts connections and then drops them.
            raise self._make_unreachable_outage(str(error)) from None
        except self._agent_client.ConnectFailed as error:
            raise self._make_unreachable_outage(str(error)) from None

    def _make_unreachable_outage(self, cause: str) -> Outage:
        if how_it_ended := self._server.exit_description:
            message = f"the server that `agent.start` started {how_it_ended} during the run"
            return Outage(ErrorKind.REFUSED, message)
        host, port = parse_host_and_port(self._settings.url)
        if self._settings.start:
            hint = "The server that `agent.start` started has stopped listening."
        elif self._processes.in_container and is_loopback(host):
            hint = _CONTAINER_NETWORK_HINT
        else:
            hint = "Start the agent first, or give `agent.start` the command that does."
        return Outage(ErrorKind.UNREACHABLE, f"cannot connect to {host}:{port}: {cause}", hint=hint)


def _choose_body_template(settings: HttpSettings) -> Json:
    if settings.api == "openai":
        model = {"model": settings.model} if settings.model else {}
        return {**model, "messages": "{{messages}}", **(settings.body or {})}
    if settings.body is None:
        return DEFAULT_BODY
    return settings.body


def _classify_error_response(response: HttpResponse) -> AgentError:
    """Return the outage or the crash that a status outside 2xx stands for."""
    message = f"the agent answered HTTP {response.status}"
    body = _decode_for_log(response.body)
    partial = parse_partial_response(response.body)
    kind = classify_agent_status(response.status)
    if kind is None:
        return Crash(message, stderr=body, partial=partial)
    retry_after = parse_retry_after(response.headers.get("Retry-After"))
    outage = Outage(kind, message, retry_after=retry_after, stderr=body, partial=partial)
    if kind is ErrorKind.REFUSED:
        outage.hint = "Check `agent.url` and `agent.headers`."
    return outage


def _parse_http_response(response: HttpResponse, settings: HttpSettings, latency_ms: float) -> AgentResponse:
    try:
        value = canonical.parse(decode_reply(response.body))
    except ValueError as error:
        raise Crash(f"the reply is not JSON: {error}", stderr=_decode_for_log(response.body)) from None
    if settings.api == "openai":
        value = extract_chat_envelope(value, settings)
    if settings.reply:
        value = extract_envelope(value, settings.reply)
    if not is_envelope(value):
        raise Crash(f'the reply has no "{_name_output_key(settings)}"', stderr=_decode_for_log(response.body))
    if "usage" not in value and "x-input-tokens" in response.headers:
        value["usage"] = {
            "input_tokens": response.headers.get("x-input-tokens"),
            "output_tokens": response.headers.get("x-output-tokens"),
        }
    return parse_response(value, latency_ms)


def extract_chat_envelope(reply: Json, settings: HttpSettings) -> Json:
    """Return a chat completion as an envelope."""
    envelope = extract_envelope(reply, _CHAT_COMPLETION_PATHS)
    # A server that was offered no tools may run its own out of sight, so its tool calls stay unknown.
    if isinstance(envelope, dict) and "output" in envelope and "tools" in (settings.body or {}):
        envelope.setdefault("tool_calls", [])
    return envelope


def _name_output_key(settings: HttpSettings) -> str:
    """Return the key or path under which the reply should have held the output."""
    if settings.api == "openai":
        return "choices"
    if settings.reply and settings.reply.output:
        return settings.reply.output[0]
    return "output"


def _decode_for_log(body: bytes) -> str:
    """Return the whole body. If it were truncated before redaction, the cut could fall inside a secret."""
    return body.decode(errors="replace")

"""The running `http` agent: it starts the server, keeps each trial's session and cookies, and posts turns."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import perf_counter
from urllib.parse import urljoin

from agentgate import canonical, limits
from agentgate.agents.base import Agent, AgentError, AgentRequest, AgentResponse, AgentTimeout, Crash, Outage
from agentgate.agents.body_template import fill_body, fill_headers, fill_url, list_placeholders
from agentgate.agents.envelope import OversizedReply, parse_partial_response
from agentgate.agents.process import ProcessContext
from agentgate.agents.server import ServerProcess, parse_host_and_port
from agentgate.agents.servers.base import ResendTurn, ServerApi, ServerTurn
from agentgate.agents.servers.events import ReportedCrash, is_delimited, read_events
from agentgate.agents.servers.settings import SessionSettings, TokenSettings
from agentgate.agents.servers.streamed_reply import StreamedReply
from agentgate.agents.servers.tokens import TokenSource
from agentgate.canonical import Json
from agentgate.llm.wires.base import SHAPE_ERRORS
from agentgate.net import agent_client
from agentgate.net.errors import ErrorKind, classify_agent_status
from agentgate.net.http import HttpResponse, is_loopback
from agentgate.net.retry import parse_retry_after
from agentgate.record import record
from agentgate.redact import Redactor
from agentgate.secret_values import find_secret_parts, find_secrets

_CONTAINER_NETWORK_HINT = (
    "This action runs in a container of its own, so localhost is not the runner and a server that an earlier"
    " step started is not there. Either let agentgate start it (`agent.start`, with the `setup` input), or"
    " run it under the job's `services:` and use the service's name as the host, or make it listen on"
    " 0.0.0.0 and use Docker's gateway, usually 172.17.0.1."
)
_UNAUTHORIZED = 401
# A shorter cookie is a setting, such as a language, and masking it would garble answers.
_MIN_SECRET_COOKIE_LENGTH = 16


@record
class ServerAccess:
    """Where the server is, how it is started, and what it takes to be let in."""

    url: str
    headers: Mapping[str, str]
    timeout: float
    session: SessionSettings | None
    token: TokenSettings | None
    start: tuple[str, ...] | None
    start_timeout: float
    env: Mapping[str, str]


@dataclass(slots=True)
class _TrialState:
    """What lasts from one turn of a trial to the next, and never reaches another trial."""

    values: dict[str, Json] = field(default_factory=dict)
    memory: dict[str, Json] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    cookies: agent_client.Cookies = field(default_factory=agent_client.Cookies)
    received: agent_client.PartialResponse = field(default_factory=agent_client.PartialResponse)
    latency_ms: float = 0


class HttpAgent(Agent):
    """Posts each turn to the agent's URL, after starting the server if the settings say how."""

    def __init__(
        self,
        access: ServerAccess,
        api: ServerApi,
        processes: ProcessContext,
        add_secrets: Callable[[Iterable[str]], None],
    ) -> None:
        self._access = access
        self._api = api
        self._processes = processes
        self._add_secrets = add_secrets
        self._server = ServerProcess(processes)
        self._client: agent_client.AgentHttpClient | None = None
        self._tokens = access.token and TokenSource(
            access.token, access.url, access.timeout, processes, add_secrets
        )
        self._headers = {name.lower(): value for name, value in access.headers.items()}
        self._trials: dict[str, _TrialState] = {}
        self._has_replied = False

    async def start(self) -> None:
        access = self._access
        if access.start is not None:
            await self._server.start(access.start, access.url, access.env, access.start_timeout)
        self._client = agent_client.AgentHttpClient(
            access.url, {}, self._processes.environment, access.timeout
        )

    async def close(self) -> None:
        try:
            if self._client:
                await self._client.close()
        finally:
            await self._server.stop()

    async def call(self, request: AgentRequest) -> AgentResponse:
        trial = self._trials.pop(request.conversation_id, None) or _TrialState()
        try:
            if self._access.session and not request.previous:
                await self._open_session(self._access.session, request, trial)
            try:
                response = await self._take_turn(request, trial)
            except ResendTurn:
                response = await self._take_turn(request, trial)
        except AgentError as error:
            error.stderr = "\n".join(filter(None, (self._server.log.rstrip(), error.stderr)))
            if isinstance(error, Outage):
                error.ends_conversation = bool(trial.cookies)
            self._mask_quoted_secrets(trial, error)
            raise
        self._mask_quoted_secrets(trial, response)
        if not request.is_last_turn:
            self._trials[request.conversation_id] = trial
        return response

    def end_conversation(self, conversation_id: str) -> None:
        self._trials.pop(conversation_id, None)

    async def _open_session(
        self, session: SessionSettings, request: AgentRequest, trial: _TrialState
    ) -> None:
        headers = {name: it for name, it in self._headers.items() if "session" not in list_placeholders(it)}
        headers |= {name.lower(): value for name, value in session.headers.items()}

        def build_body() -> Json:
            return fill_body({} if session.body is None else session.body, request, trial.values)

        url = urljoin(self._access.url, session.url)
        response = await self._send(session.method, url, headers, build_body, request, trial)
        # A login that sets a cookie often redirects to a page, which is not needed.
        if not (200 <= response.status < 300 or (response.status in (302, 303) and trial.cookies)):
            raise _classify_error_response(response, "the request for a session was answered with", "session")
        text = _decode_for_log(response.body)
        trial.secrets += find_secret_parts(text, is_secret=False)
        trial.values["session"] = text.strip()
        with suppress(ValueError):
            trial.values["session"] = canonical.parse(text)
        own_headers = {name: it for name, it in self._headers.items() if "session" in list_placeholders(it)}
        trial.secrets += find_secrets(fill_headers(own_headers, request, trial.values))

    async def _take_turn(self, request: AgentRequest, trial: _TrialState) -> AgentResponse:
        turn = ServerTurn(request, trial.values, trial.memory, StreamedReply(request.previous))

        def build_body() -> Json:
            turn.sent = self._api.build_body(turn)
            return turn.sent

        headers = {**self._api.get_headers(), **self._headers}
        try:
            response = await self._send("POST", self._access.url, headers, build_body, request, trial)
        except Crash as crash:
            raise self._explain_broken_reply(crash, trial.received, turn) from None
        if not 200 <= response.status < 300:
            raise _classify_error_response(response, "the agent answered", "headers")
        # Other replies that have come get their latency measured before this one is parsed and graded.
        await asyncio.sleep(0)
        turn.is_delimited = is_delimited(response)
        answer = self._read_reply(response, turn, is_whole=True)
        return AgentResponse(answer.reply, replace(answer.usage, latency_ms=round(trial.latency_ms, 2)))

    def _read_reply(self, response: HttpResponse, turn: ServerTurn, *, is_whole: bool) -> AgentResponse:
        events = None
        try:
            try:
                events = read_events(response, is_whole=is_whole)
                if events is None:
                    return self._api.read_body(response, turn)
                return self._api.read_stream(events, turn)
            except SHAPE_ERRORS as error:
                raise Crash(
                    f"the reply does not have the shape that its `api` promises ({error!r})"
                ) from None
        except AgentError as error:
            error.partial = error.partial or turn.reply.salvage()
            # In a stream a secret may be split between events, where masking would not find it.
            if events is None:
                error.stderr = _decode_for_log(response.body)
            raise

    def _explain_broken_reply(
        self, crash: Crash, received: agent_client.PartialResponse, turn: ServerTurn
    ) -> AgentError:
        """Return the error for a reply that never ended, with the calls that it had shown by then."""
        if not 200 <= received.status < 300 or turn.sent is None:
            return crash
        try:
            crash.partial = self._read_reply(received.to_response(), turn, is_whole=False)
        except (Outage, ReportedCrash) as reported:
            return reported
        except AgentError as error:
            crash.partial = error.partial
        except ResendTurn:
            return crash
        else:
            crash.partial = replace(crash.partial, reply=replace(crash.partial.reply, output=None))
        return crash

    async def _send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        build_body: Callable[[], Json],
        request: AgentRequest,
        trial: _TrialState,
    ) -> HttpResponse:
        """Fill in and send a request. If its token is refused, send it once more with a new one."""
        for _ in range(2):
            if self._tokens:
                trial.values["token"] = await self._tokens.get()
            trial.received = agent_client.PartialResponse()
            body = None if method == "GET" else json.dumps(build_body()).encode()
            address = fill_url(url, request, trial.values)
            filled = fill_headers(headers, request, trial.values) | dict(request.headers)
            timeout = request.case.timeout or self._access.timeout
            response = await self._send_once(method, address, filled, body, timeout, trial)
            if response.status != _UNAUTHORIZED or not self._tokens:
                break
            self._tokens.discard(trial.values["token"])
        return response

    async def _send_once(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        timeout: float,
        trial: _TrialState,
    ) -> HttpResponse:
        assert self._client is not None
        started = perf_counter()
        try:
            async with asyncio.timeout(timeout):
                response = await self._client.post(
                    body,
                    limits.MAX_REPLY_BYTES,
                    headers,
                    url,
                    method=method,
                    cookies=trial.cookies,
                    received=trial.received,
                )
        except TimeoutError:
            raise AgentTimeout(timeout) from None
        except agent_client.ResponseTooLarge:
            raise OversizedReply from None
        except agent_client.ConnectionBroken as error:
            if self._has_replied or trial.received.status:
                raise Crash(f"the connection broke before the reply was whole: {error}") from None
            # A port forwarder with nothing behind it accepts connections and then drops them.
            raise self._make_unreachable_outage(str(error)) from None
        except agent_client.ConnectFailed as error:
            raise self._make_unreachable_outage(str(error)) from None
        trial.latency_ms = (perf_counter() - started) * 1000
        self._has_replied = True
        return response

    def _mask_quoted_secrets(self, trial: _TrialState, result: AgentResponse | AgentError) -> None:
        """Mask a trial's own secrets if its result quotes one. Each that is added has the run masked anew."""
        if not trial.cookies and not trial.secrets:
            return
        secrets = [
            *trial.secrets,
            *(it for it in trial.cookies.values if len(it) >= _MIN_SECRET_COOKIE_LENGTH),
        ]
        text = repr((result, vars(result))) if isinstance(result, AgentError) else repr(result)
        if Redactor(secrets).known_spans(text):
            self._add_secrets(secrets)

    def _make_unreachable_outage(self, cause: str) -> Outage:
        self._server.raise_if_out_of_memory()
        if how_it_ended := self._server.exit_description:
            message = f"the server that `agent.start` started {how_it_ended} during the run"
            return Outage(ErrorKind.REFUSED, message)
        host, port = parse_host_and_port(self._access.url)
        if self._access.start:
            hint = "The server that `agent.start` started has stopped listening."
        elif self._processes.in_container and is_loopback(host):
            hint = _CONTAINER_NETWORK_HINT
        else:
            hint = "Start the agent first, or give `agent.start` the command that does."
        return Outage(ErrorKind.UNREACHABLE, f"cannot connect to {host}:{port}: {cause}", hint=hint)


def _classify_error_response(response: HttpResponse, subject: str, key_to_check: str) -> AgentError:
    """Return the outage or the crash that a status outside 2xx stands for."""
    message = f"{subject} HTTP {response.status}"
    body = _decode_for_log(response.body)
    partial = parse_partial_response(response.body)
    kind = classify_agent_status(response.status)
    if kind is None:
        return Crash(message, stderr=body, partial=partial)
    retry_after = parse_retry_after(response.headers.get("Retry-After"))
    outage = Outage(kind, message, retry_after=retry_after, stderr=body, partial=partial)
    if kind is ErrorKind.REFUSED:
        outage.hint = f"Check `agent.url` and `agent.{key_to_check}`."
    return outage


def _decode_for_log(body: bytes) -> str:
    """Return the whole body. If it were truncated before redaction, the cut could fall inside a secret."""
    return body.decode(errors="replace")

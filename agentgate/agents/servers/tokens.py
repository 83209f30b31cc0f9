"""Gets the token that an `http` agent is called with, and gets a new one when it expires or is refused."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import urlencode, urljoin

from agentgate import canonical, limits
from agentgate.agents.base import Crash, Outage
from agentgate.agents.envelope import parse_amount
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.agents.servers.settings import TokenSettings
from agentgate.canonical import Json
from agentgate.net import agent_client
from agentgate.net.errors import ErrorKind, classify_status
from agentgate.net.http import HttpResponse
from agentgate.net.retry import parse_retry_after
from agentgate.records.field_paths import find_values

_TOKEN_FIELDS = ("access_token", "token", "accessToken")
# A token is replaced when this much of its life has passed, so that it does not expire on the way.
_USABLE_SHARE = 0.8
_HINT = "Check `agent.token`."


class TokenSource:
    """The current token of one agent. A failure to get one says nothing about the agent, and is an outage."""

    def __init__(
        self,
        settings: TokenSettings,
        agent_url: str,
        timeout: float,
        processes: ProcessContext,
        add_secrets: Callable[[Iterable[str]], None],
    ) -> None:
        self._settings = settings
        self._url = urljoin(agent_url, settings.url)
        self._timeout = timeout
        self._processes = processes
        self._add_secrets = add_secrets
        self._lock = asyncio.Lock()
        self._token = ""
        self._expires = -math.inf
        self._failure: Outage | None = None

    async def get(self) -> str:
        """Return a token that has not expired. Raises `Outage`."""
        earlier_failure = self._failure
        async with self._lock:
            # Trials that waited for one attempt share its failure, and do not each wait for their own.
            if self._failure and self._failure is not earlier_failure:
                raise Outage(self._failure.kind, str(self._failure), hint=_HINT)
            if time.monotonic() >= self._expires:
                try:
                    await self._refresh()
                except Outage as outage:
                    outage.agent_called = False
                    self._failure = outage
                    raise
            return self._token

    def discard(self, token: str) -> None:
        """Note that the server refused a token. Another trial may have replaced it already."""
        if token == self._token:
            self._expires = -math.inf

    async def _refresh(self) -> None:
        asked = time.monotonic()
        lifetime = None
        try:
            async with asyncio.timeout(self._timeout):
                if self._settings.command:
                    token = await self._run_command(self._settings.command)
                else:
                    token, lifetime = self._read_reply(await self._post())
        except TimeoutError:
            raise Outage(ErrorKind.TIMED_OUT, f"no token within {self._timeout:g} s", hint=_HINT) from None
        self._add_secrets([token])
        if not token or not token.isprintable() or not token.isascii():
            raise Outage(ErrorKind.REFUSED, "the token is empty, or is not one line of ASCII", hint=_HINT)
        self._token = token
        self._expires = asked + (lifetime or self._settings.lifetime or math.inf) * _USABLE_SHARE

    async def _run_command(self, command: tuple[str, ...]) -> str:
        child = await ChildProcess.spawn(command, self._processes, {}, stdin=b"")
        try:
            await child.exited.wait()
        finally:
            await child.terminate()
        token = bytes(child.stdout).decode(errors="replace").strip()
        if child.exit_code or child.oversized:
            message = f"the token's command {child.exit_description}"
            raise Outage(ErrorKind.REFUSED, message, stderr=child.log, hint=_HINT)
        return token

    async def _post(self) -> HttpResponse:
        settings = self._settings
        headers = {"accept": "application/json"}
        body = json.dumps(settings.body or {})
        if settings.form is not None:
            headers["content-type"] = "application/x-www-form-urlencoded"
            body = urlencode(settings.form)
        environment = self._processes.environment
        client = agent_client.AgentHttpClient(
            self._url, headers | settings.headers, environment, self._timeout
        )
        try:
            return await client.post(body.encode(), limits.MB)
        except (agent_client.ConnectFailed, agent_client.ConnectionBroken) as error:
            raise Outage(ErrorKind.UNREACHABLE, f"cannot get a token: {error}", hint=_HINT) from None
        except agent_client.ResponseTooLarge:
            raise Outage(ErrorKind.REFUSED, "the token's reply is larger than 1 MB", hint=_HINT) from None
        finally:
            await client.close()

    def _read_reply(self, response: HttpResponse) -> tuple[str, float | None]:
        """Return the token and its lifetime. No error quotes the reply, which may hold other secrets."""
        if not 200 <= response.status < 300:
            kind = classify_status(response.status)
            if kind not in (ErrorKind.RATE_LIMITED, ErrorKind.UNAVAILABLE):
                kind = ErrorKind.REFUSED
            retry_after = parse_retry_after(response.headers.get("Retry-After"))
            message = f"the request for a token was answered with HTTP {response.status}"
            raise Outage(kind, message, retry_after=retry_after, hint=_HINT)
        reply: Json = None
        with suppress(ValueError):
            reply = canonical.parse(response.body.decode())
        paths = (self._settings.field,) if self._settings.field else _TOKEN_FIELDS
        token = next((it for path in paths for it in find_values(reply, path) if isinstance(it, str)), None)
        if token is None:
            message = f"the token's reply has no `{paths[0]}`"
            raise Outage(ErrorKind.REFUSED, message, hint="Give its path in `agent.token.field`.")
        with suppress(Crash, AttributeError):
            return token, parse_amount(reply, "expires_in", "expiresIn")
        return token, None

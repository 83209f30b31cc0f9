"""The settings of the `http` agent type: a server to which each turn is posted as JSON.

The request is filled in from a template or by a protocol, and the reply can be read through JSON paths, so an
existing endpoint needs no change. The running agent and the protocols are in `agents.servers`.
"""

import dataclasses
import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator

from agentgate import canonical
from agentgate.agents.base import Agent
from agentgate.agents.body_template import has_placeholder, list_placeholders, validate_placeholders
from agentgate.agents.reply_paths import ReplyPaths
from agentgate.agents.server import parse_host_and_port
from agentgate.agents.servers.settings import HeaderTemplates, SessionSettings, TokenSettings, validate_url
from agentgate.agents.settings import AgentContext, ProcessSettings
from agentgate.canonical import Json
from agentgate.net.fast_import import load_aiohttp
from agentgate.records.spec import Command, JsonValue, Name, Positive, doc, dump_spec, spec
from agentgate.secret_values import find_secret_parts, find_secrets

# A protocol's module is imported only when a config uses it.
_APIS = {
    "agentgate": "agentgate.agents.servers.plain:PlainApi",
    "openai": "agentgate.agents.servers.openai:OpenAiApi",
    "a2a": "agentgate.agents.servers.a2a:A2aApi",
    "ag-ui": "agentgate.agents.servers.ag_ui:AgUiApi",
    "ai-sdk": "agentgate.agents.servers.ai_sdk:AiSdkApi",
}
_APIS_WITH_THREADS = ("a2a", "ag-ui", "ai-sdk")
_APIS_BY_KEY = {
    "model": ("openai",),
    "reply": ("agentgate", "openai"),
    "stream": ("openai", "a2a"),
    "stream_end": ("agentgate",),
}


@spec
class HttpSettings(ProcessSettings):
    """A server to which each turn is posted."""

    type: Literal["http"]
    url: Annotated[str, AfterValidator(validate_url), doc("Where each case is posted.")]
    headers: HeaderTemplates = dataclasses.field(default_factory=dict)
    api: Annotated[
        Literal["agentgate", "openai", "a2a", "ag-ui", "ai-sdk"], doc("The protocol that the server speaks.")
    ] = "agentgate"
    model: Annotated[Name | None, doc("The `model` of a chat completions request.")] = None
    body: Annotated[
        JsonValue,
        AfterValidator(validate_placeholders),
        doc("The JSON to post, with {{input}}, {{history}}, {{messages}} or {{conversation_id}} in it."),
    ] = None
    reply: ReplyPaths | None = None
    stream: Annotated[bool, doc("Asks an `openai` or `a2a` server to stream.")] = False
    stream_end: Annotated[
        Literal[False] | str | None, doc("The name, `type` or data of the event that ends every stream.")
    ] = None
    session: SessionSettings | None = None
    token: TokenSettings | None = None
    start: Annotated[Command | None, doc("Starts the server, which is waited for and later stopped.")] = None
    start_timeout: Annotated[Positive, doc("Seconds that the server may take to listen.")] = 60

    is_server: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._validate_api()
        used = self._list_placeholders()
        for name in ("session", "token"):
            if name in used and getattr(self, name) is None:
                raise ValueError(f"{{{{{name}}}}} needs the section `{name}`, which says how to get it")
        if self.token and "token" not in used and "authorization" in map(str.lower, self.headers):
            raise ValueError(
                "`headers` has its own Authorization, so say with {{token}} where the token goes"
            )
        if self.session and not self._to_own_path(self.session.url).startswith("/"):
            raise ValueError("`session.url` must be on the agent's own server; write it as a path")

    def _validate_api(self) -> None:
        for key, apis in _APIS_BY_KEY.items():
            if getattr(self, key) and self.api not in apis:
                raise ValueError(f"`{key}` goes with " + " or ".join(f"`api: {api}`" for api in apis))
        if self.body is None:
            return
        if self.api == "agentgate":
            if not list_placeholders([self.body, self.url]) & {"input", "messages"}:
                raise ValueError(
                    "`body` has neither {{input}} nor {{messages}}, so no case would reach the agent"
                )
        elif not isinstance(self.body, dict):
            raise ValueError(f"with `api: {self.api}`, `body` holds more keys for the request")
        elif self.api in _APIS_WITH_THREADS:
            for key, kind in (("messages", list), ("message", dict), ("configuration", dict)):
                if not isinstance(self.body.get(key, kind()), kind):
                    raise ValueError(
                        f"`api: {self.api}` writes `{key}` itself, and `body` can only add to it"
                    )

    def build(self, context: AgentContext) -> Agent:
        # aiohttp is slow to import, so it is loaded only when an agent is about to be called.
        load_aiohttp()
        from agentgate.agents.servers.agent import HttpAgent, ServerAccess
        from agentgate.agents.servers.base import ApiOptions

        headers = self.headers
        if self.token and "token" not in self._list_placeholders():
            headers = headers | {"authorization": "Bearer {{token}}"}
        access = ServerAccess(
            self.url,
            headers,
            self.timeout,
            self.session,
            self.token,
            self.start,
            self.start_timeout,
            self.env,
        )
        options = ApiOptions(self.body, self.model, self.reply, self.stream, self.stream_end)
        api = pkgutil.resolve_name(_APIS[self.api])(options)
        return HttpAgent(access, api, context.processes, context.add_secrets)

    @property
    def starts_process(self) -> bool:
        return self.start is not None

    @property
    def gets_conversation_id(self) -> bool:
        has_thread = self.session is not None or self.api in _APIS_WITH_THREADS
        return has_thread or not {"conversation_id", "trial"}.isdisjoint(self._list_placeholders())

    @property
    def supports_history(self) -> bool:
        return self.api != "a2a"

    @property
    def sends_attachments(self) -> bool:
        if self.body is None or self.api in _APIS_WITH_THREADS:
            return True
        if self.api == "openai" and "messages" not in self.body:
            return True
        return not {"attachments", "messages"}.isdisjoint(list_placeholders(self.body))

    def list_named_models(self) -> list[str]:
        return [self.model] if self.model else []

    def list_sent_values(self) -> Json:
        return dump_spec((self.headers, self.session, self.token))

    def find_secret_values(self) -> Iterator[str]:
        yield from find_secrets(self.env)
        sections = [section for section in (self.session, self.token) if section]
        for headers in (self.headers, *(section.headers for section in sections)):
            # Only a header's last word is secret, which leaves out a scheme such as `Bearer`.
            last_words = {name: value.rpartition(" ")[2] for name, value in headers.items()}
            yield from find_secrets({name: it for name, it in last_words.items() if not it.endswith("}}")})
        for body in (*(section.body for section in sections), self.token and self.token.form):
            found = find_secret_parts(canonical.to_json(body), is_secret=False)
            yield from (secret for secret in found if not has_placeholder(secret))

    def with_url(self, url: str) -> Self:
        """Return the settings for another copy of the server, which gives its own sessions and tokens."""
        session, token = self.session, self.token
        if session:
            session = dataclasses.replace(session, url=self._to_own_path(session.url))
        if token and token.url:
            token = dataclasses.replace(token, url=self._to_own_path(token.url))
        return dataclasses.replace(self, url=url, session=session, token=token)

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
            self.with_url(parts._replace(netloc=f"{login}{at_sign}{host}:{new_port}").geturl()),
            start=tuple(map(replace_port, self.start)),
            env={name: replace_port(value) for name, value in self.env.items()},
        )

    def _list_placeholders(self) -> set[str]:
        return list_placeholders([self.url, self.headers, self.body, dump_spec(self.session)])

    def _to_own_path(self, url: str) -> str:
        """Return an address as a path if it is on the agent's server, and otherwise as it is."""
        parts, own = urlsplit(url), urlsplit(self.url)
        if (parts.scheme, parts.netloc) != (own.scheme, own.netloc):
            return url
        return parts._replace(scheme="", netloc="", path=parts.path or "/").geturl()

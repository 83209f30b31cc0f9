"""`Provider`, the base class that describes a model provider: its address, key, wire format and prices.

docs/extending/provider.md walks through adding one.
"""

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import field
from typing import Self
from urllib.parse import urlsplit

from agentgate.llm.credentials import CloudCredentials
from agentgate.llm.wires.base import WireFormat, WireReader, WireRequest
from agentgate.llm.wires.chat import ChatCompletionsFormat
from agentgate.record import record


class Provider:
    """Everything that is particular to one provider. A subclass sets the attributes that differ.

    The defaults describe an OpenAI-compatible server that needs no key, which is what a server that the user
    adds under `providers:` is. Every provider's module is imported at start-up, so import a slow library
    inside the method that needs it.
    """

    name: str
    """What comes before the colon in `provider:model`."""
    aliases: tuple[str, ...] = ()

    wire: WireFormat = ChatCompletionsFormat()
    other_wires: tuple[WireReader, ...] = ()
    """Further formats in which an agent may call this provider."""
    reads_pdfs: bool = True
    has_embeddings: bool = True
    """If set, `wire` must be an `EmbeddingFormat`."""
    embedding_batch_size: int = 64
    """The most texts in one request. 64 of the longest vectors still fit the limit on a reply's size."""
    is_cloud: bool = False
    """Whether it is a `CloudProvider`, which has no one address and may need no key."""

    base_url: str = ""
    url_variable: str = ""
    """The environment variable from which the official SDK reads another base URL."""
    url_suffix: str = ""
    """What the official SDK adds to the base URL."""

    required_key_variable: str = ""
    """The variable to ask the user for when no key is set. It is empty if the provider needs no key."""
    key_headers: Mapping[str, str] = {}
    """Each variable that may hold the key, with the header that carries it. The first that is set wins."""
    usual_key_variable: str = ""
    """The one of `key_headers` that holds an API key, where the provider can also do without."""
    optional_headers: Mapping[str, str] = {}
    """Other variables that the official SDK sends if they are set, each with its header."""
    sign_in_hint: str = ""
    """The advice that is shown when `open_credentials` finds none, or the provider refuses them."""

    price_table_name: str = ""
    """The provider's id in genai-prices. If it is empty, costs are unknown unless the config gives prices."""
    is_priced_by_reply: bool = False
    """Whether customers name its models themselves, so that only a reply tells which model to price."""
    is_model_maker: bool = False
    """Whether it serves its own models, so that a model that is named without a provider is priced here."""
    default_judge: str = ""
    """The model to use when a project names none and this provider's key is set."""
    default_embedding_model: str = ""

    # These help to recognise the calls that an agent makes to the provider through its own libraries.
    other_url_variables: tuple[str, ...] = ()
    """What LangChain and LiteLLM read in place of `url_variable`."""
    sdk_packages: tuple[str, ...] = ()
    """The Python packages whose exceptions come from calls to this provider."""
    telemetry_names: tuple[str, ...] = ()
    """Other names that OpenTelemetry spans give to this provider."""
    model_in_path: re.Pattern[str] | None = None
    """Its group is the model that a recorded path names, where that is not `/models/NAME:method`."""

    unreachable_hint: str = ""
    """Replaces the general advice that is shown when no connection can be made."""

    def choose_wire(self, model: str) -> WireFormat:
        """Return the format in which to ask a model first."""
        return self.wire

    def accepts_base_url(self, url: str) -> bool:
        """Whether the config's `base_url` moves this provider, or else names an OpenAI-compatible one."""
        return True

    def find_base_url(self, environment: Mapping[str, str]) -> str:
        """Return the address to use when none is given. Raises `UsageError` if it cannot be worked out."""
        return self.base_url

    def normalize_base_url(self, url: str) -> str:
        """Return a base URL as the provider's SDK reads it. Raises `ValueError` if it cannot be used."""
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if not is_http or not url.isprintable() or "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(url)
        return url.rstrip("/")

    def get_url_suffix(self, environment: Mapping[str, str]) -> str:
        """Return what is added to the base URL. Override this if it depends on the environment."""
        return self.url_suffix

    def build_request_url(self, endpoint: "ProviderEndpoint", request: WireRequest) -> str:
        """Return the URL to post to. Override this to add a deployment, a region or a query."""
        return endpoint.url + request.path

    def open_credentials(self, url: str, environment: Mapping[str, str]) -> CloudCredentials | None:
        """Return what signs in when no key is set. This must send nothing, and may raise `UsageError`."""
        return None

    async def authenticate(
        self, endpoint: "ProviderEndpoint", url: str, headers: Mapping[str, str], body: bytes
    ) -> Mapping[str, str]:
        """Return the headers to send. `headers` already holds the key from `key_headers`, if one is set.

        This runs before every attempt. Override it to sign the request, and raise `ProviderError` if that
        fails. For a token that expires, override `open_credentials`.
        """
        return headers

    def format_missing_model_hint(self, model: str) -> str:
        """Return the advice that is shown when the provider does not know a model."""
        return "Check the model's name, the key's access to it, and the base URL."

    def get_price_name(self, model: str) -> str:
        """Return the name under which genai-prices lists a model."""
        return model.removeprefix("models/")

    def has_api_key(self, environment: Mapping[str, str]) -> bool:
        """Whether an API key is set, or none is needed. A token that goes in another header is not one."""
        if not self.required_key_variable:
            return True
        key_header = self.key_headers[self.required_key_variable]
        return any(environment.get(name) for name, header in self.key_headers.items() if header == key_header)

    def with_key_variable(self, variable: str) -> Self:
        """Return a copy that takes its key from this variable alone, as the config's `key_env` asks."""
        header = next(iter(self.key_headers.values()), "authorization")
        header = self.key_headers.get(self.usual_key_variable, header)
        provider = copy(self)
        provider.key_headers = {variable: header}
        provider.required_key_variable = variable
        return provider


class CustomProvider(Provider):
    """An OpenAI-compatible server that is not built in, such as one named under `providers:`."""

    def __init__(self, name: str) -> None:
        self.name = name


@record
class ProviderEndpoint:
    """A provider together with the address and key that this config and this environment give it."""

    provider: Provider
    url: str
    key_variable: str
    """The variable that the key came from, or empty if none is sent."""
    headers: Mapping[str, str] = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)
    max_concurrency: int | None
    query: Mapping[str, str] = field(repr=False)
    """The config's parameters for every request's URL."""
    credentials: CloudCredentials | None = field(repr=False)
    """What signs in to a cloud, if no key does."""

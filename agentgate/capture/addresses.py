"""Decides from a request's address and body whether it is a model call, and to which provider."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.llm.endpoints import find_endpoint, is_model_request
from agentgate.llm.providers.base import Provider
from agentgate.llm.providers.cloud import CloudProvider
from agentgate.llm.providers.recognition import CallRecognizer
from agentgate.llm.providers.registry import PROVIDERS, find_model_in_path
from agentgate.record import record

GATEWAY = "gateway"
"""The name of a provider at an address that only the agent's code knows. Its prices are unknown."""

_CLOUDS = [provider for provider in PROVIDERS.values() if isinstance(provider, CloudProvider)]
_UP_TO_VERSION = re.compile(r"^.*/v\d+[a-z0-9]*(?=/)")
_API_VERSION = re.compile(r"(?:^|&)api-version=[^&]*")
_MODEL_SDK = re.compile(r"(?:Async)?(?:Azure)?(?:OpenAI|Anthropic\w*|Groq)/|google-genai-sdk/")
# A body without one of these keys is not worth parsing.
_MODEL_KEY = re.compile(rb'"(?:model|tools)"')


@record
class ProviderRoute:
    """A provider's base URL."""

    provider: str
    upstream: str
    has_trailing_slash: bool = False

    @property
    def base_path(self) -> str:
        """The path as the user wrote it. Agents inspect their base URL, so the proxy's ends the same way."""
        return urlsplit(self.upstream).path + ("/" if self.has_trailing_slash else "")

    def build_url(self, path: str) -> str:
        """Return the real URL for a path that already begins with the base URL's own."""
        return self.upstream.removesuffix(urlsplit(self.upstream).path) + path

    def make_relative(self, path: str) -> str:
        """Return a path without the base URL's own, which varies by machine and may be secret."""
        base = urlsplit(self.upstream).path.split("/")[1:]
        asked = path.split("/")[1:]
        while base and asked and unquote(base[0]) == unquote(asked[0]):
            del base[0], asked[0]
        if self.has_trailing_slash and asked[:1] == [""]:
            del asked[0]
        return "/".join(["", *[".."] * len(base), *asked])


@record
class ModelTarget:
    """Where a model call goes."""

    provider: str
    path: str
    """The path and the query, without the base URL."""
    address: str
    """The host and the port."""


class AddressBook:
    """The addresses of the model providers, both their own and those that the agent's environment names."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._recognizer = CallRecognizer(environment)
        base_urls = [route.upstream for route in find_exported_routes(environment).values()]
        base_urls += [provider.base_url for provider in PROVIDERS.values()]
        base_urls += [environment.get(name, "") for cloud in _CLOUDS for name in cloud.endpoint_variables]
        self._addresses = {format_address(url) for url in base_urls if url}
        self._recognize = lru_cache(256)(self._recognize_url)

    def find_target(self, method: str, url: str, user_agent: str, body: bytes | None) -> ModelTarget | None:
        """Return where a request goes if it may be a model call. `body` is None if it could not be read."""
        target = self._recognize(url)
        if target.provider != GATEWAY:
            return target
        endpoint = find_endpoint(target.path)
        if endpoint and _MODEL_SDK.match(user_agent):
            return target
        if method != "POST" or not (endpoint or _MODEL_KEY.search(body or b"")):
            return None
        return target if is_model_request(target.path, _parse_body(body)) else None

    def find_socket_target(self, url: str) -> ModelTarget | None:
        """Return where a WebSocket goes if it may lead to a model."""
        target = self._recognize(url)
        return target if target.provider != GATEWAY or is_model_request(target.path, None) else None

    def is_provider(self, host: str, port: int) -> bool:
        return f"{host}:{port}" in self._addresses or any(it.host_pattern.fullmatch(host) for it in _CLOUDS)

    def _recognize_url(self, url: str) -> ModelTarget:
        """Return what a URL would be if it were a model call."""
        address = format_address(url)
        if known := self._recognizer.recognize(url):
            return ModelTarget(known.provider, known.path, address)
        path, mark, query = url.partition("?")
        # What comes before the endpoint may be secret.
        path = _trim_to_endpoint(path) or "/" + path.rpartition("/")[2]
        return ModelTarget(GATEWAY, path + mark + query, address)


def list_url_variables(provider: Provider) -> list[str]:
    """Return the variables that can point a provider's SDKs at the proxy.

    A cloud has none, since its requests may be signed for their host.
    """
    variables = () if provider.is_cloud else (provider.url_variable, *provider.other_url_variables)
    return [variable for variable in variables if variable]


def find_exported_routes(environment: Mapping[str, str]) -> dict[str, ProviderRoute]:
    """Return the route of each base-URL variable that is set to a usable address."""
    routes = {}
    for name, provider in PROVIDERS.items():
        for variable in list_url_variables(provider):
            if value := environment.get(variable):
                with suppress(ValueError):
                    upstream = provider.normalize_base_url(value)
                    routes[variable] = ProviderRoute(name, upstream, value.endswith("/"))
    return routes


def format_address(url: str) -> str:
    """Return a URL's `host:port`, or "" if it has none."""
    try:
        parts = urlsplit(url)
        default_port = 443 if parts.scheme in ("https", "wss") else 80
        return f"{parts.hostname}:{parts.port or default_port}"
    except ValueError:
        return ""


def is_readable_endpoint(path: str) -> bool:
    """Whether some wire format reads the calls to this path."""
    endpoint = find_endpoint(path)
    return endpoint is not None and endpoint.wire is not None


@lru_cache(256)
def make_portable(path: str) -> str:
    """Return a recorded path without what depends on how a machine's base URL divides it."""
    path, _, query = path.partition("?")
    path = _trim_to_endpoint(path) or _UP_TO_VERSION.sub("", path)
    query = _API_VERSION.sub("", query).lstrip("&")
    return f"{path}?{query}" if query else path


def _trim_to_endpoint(path: str) -> str:
    """Return the shortest end of a path that names the same endpoint and model, or "" if it names none."""
    endpoint = find_endpoint(path)
    if endpoint is None:
        return ""
    model = find_model_in_path(path)
    starts = [index for index, character in enumerate(path) if character == "/"]
    endings = (path[start:] for start in reversed(starts))
    return next(
        (it for it in endings if find_endpoint(it) == endpoint and find_model_in_path(it) == model), path
    )


def _parse_body(body: bytes | None) -> Json:
    """Return a body's JSON. It is None, like an unseen body, for a form that names a model."""
    if body is None:
        return None
    try:
        value = canonical.parse(body.decode())
    except ValueError:
        return None if _MODEL_KEY.search(body) else {}
    return value if isinstance(value, dict) else {}

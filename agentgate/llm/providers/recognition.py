"""Tells from a URL which provider an agent is calling, and what the clouds' SDKs need in a replay."""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

from agentgate.canonical import Json
from agentgate.llm.providers.azure import REPLAY_HOST
from agentgate.llm.providers.base import Provider
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL, CloudProvider
from agentgate.llm.providers.registry import PROVIDERS, find_model_in_path
from agentgate.record import record

_CLOUDS = [provider for provider in PROVIDERS.values() if isinstance(provider, CloudProvider)]
_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
# These hold a credential, or a version that the environment chooses.
_VARYING_PARAMETER = re.compile(
    r"(?:api-version|(?:api-|subscription-)?key|access_token|x-amz-[\w-]+)=", re.I
)

_OAUTH_ENDPOINTS = (
    r"https://(?:oauth2|sts)(?:\.mtls)?\.googleapis\.com/(?:v1/)?token"
    r"|https://(?:www\.googleapis\.com/oauth2/v4|accounts\.google\.com/o/oauth2)/token"
    rf"|https://{re.escape(REPLAY_HOST)}/token"
)
_ENTRA_TENANT = r"https://login\.(?:microsoftonline\.(?:com|us)|chinacloudapi\.cn)/[^/]+"
_ANSWERABLE_TOKEN_URL = re.compile(
    rf"(?:{_OAUTH_ENDPOINTS}|{_ENTRA_TENANT}/oauth2/(?:v2\.0/)?token)/?(?:\?|$)"
)
_ENTRA_DISCOVERY_URL = re.compile(rf"({_ENTRA_TENANT})/v2\.0/\.well-known/openid-configuration")
_TOKEN_HOST = re.compile(
    r"(?:oauth2|sts|iamcredentials)(?:\.mtls)?\.googleapis\.com|metadata\.google\.internal\.?"
    r"|login\.(?:microsoftonline\.(?:com|us)|microsoft\.com|chinacloudapi\.cn)"
    r"|(?:sts(?:-fips)?|oidc|portal\.sso)\.(?:[\w-]+\.)?amazonaws\.com(?:\.cn)?"
    r"|[\w.-]+\.actions\.githubusercontent\.com"
    # The metadata services of virtual machines and containers.
    r"|169\.254\.(?:169\.254|170\.23?)|fd00:ec2::(?:254|23)"
)
_DUMMY_TOKEN_SECONDS = 86_400


@record
class RecognizedCall:
    """A request to a built-in provider, named in a way that is the same on every machine."""

    provider: str
    path: str
    """The path and query to record, without the base URL, region, project, resource or signature."""
    model: str
    """The model that the path names. It is empty if only the body does."""


@record
class _BaseUrl:
    provider: Provider
    origin: tuple[str, int | None]
    segments: list[str]
    ends_in_slash: bool


class CallRecognizer:
    """Recognises the calls of an agent that was started with this environment."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        exported = list(_list_exported_base_urls(environment))
        self._base_urls = [*exported, *_list_default_base_urls()]

    def recognize(self, url: str) -> RecognizedCall | None:
        """Return whose API a URL belongs to, or None if it is no built-in provider's."""
        try:
            parts = urlsplit(url)
            origin = _get_origin(parts)
        except ValueError:
            return None
        if is_token_request(url):
            return None
        base, path = self._match_base_url(origin, parts.path)
        # A gateway at one provider's base URL may serve a cloud's API too.
        for cloud in _CLOUDS:
            if cloud.path_pattern.search(path):
                return _describe_cloud_call(cloud, parts)
        if base is not None and not isinstance(base.provider, CloudProvider):
            query = f"?{parts.query}" if parts.query else ""
            return RecognizedCall(base.provider.name, path + query, find_model_in_path(path))
        for cloud in _CLOUDS:
            is_its_address = cloud.host_pattern.fullmatch(origin[0]) or (base and base.provider is cloud)
            if is_its_address and cloud.model_api_pattern.search(parts.path):
                return _describe_cloud_call(cloud, parts)
        return None

    def _match_base_url(self, origin: tuple[str, int | None], path: str) -> tuple[_BaseUrl | None, str]:
        """Return the longest base URL that the request is under, and the path that follows it.

        The path is left whole if there is none, or if it is a cloud's, which trims its own paths.
        """
        segments = path.split("/")[1:]
        matches = [
            base
            for base in self._base_urls
            if base.origin == origin and base.segments == list(map(unquote, segments[: len(base.segments)]))
        ]
        if not matches:
            return None, path
        base = max(matches, key=lambda base: (len(base.segments), _speaks(base.provider, path)))
        if isinstance(base.provider, CloudProvider):
            return base, path
        rest = segments[len(base.segments) :]
        if base.ends_in_slash and rest[:1] == [""]:
            del rest[0]
        return base, "/".join(["", *rest])


def is_token_request(url: str) -> bool:
    """Whether a request signs in to a cloud. It calls no model, and its reply must never be recorded."""
    if _ANSWERABLE_TOKEN_URL.match(url):
        return True
    with suppress(ValueError):
        return _TOKEN_HOST.fullmatch(urlsplit(url).hostname or "") is not None
    return False


def answer_token_request(url: str) -> Json:
    """Return the JSON with which a replay answers a request for a token, or None if it has no answer."""
    if _ANSWERABLE_TOKEN_URL.match(url):
        return {
            "access_token": DUMMY_CREDENTIAL,
            "token_type": "Bearer",
            "expires_in": _DUMMY_TOKEN_SECONDS,
            "expires_on": int(time.time()) + _DUMMY_TOKEN_SECONDS,
        }
    if found := _ENTRA_DISCOVERY_URL.match(url):
        return {
            "issuer": f"{found[1]}/v2.0",
            "authorization_endpoint": f"{found[1]}/oauth2/v2.0/authorize",
            "token_endpoint": f"{found[1]}/oauth2/v2.0/token",
        }
    return None


def build_replay_variables(used: Collection[str], environment: Mapping[str, str]) -> dict[str, str | None]:
    """Return the variables with which the SDKs of the clouds in `used` start offline. None unsets one."""
    variables: dict[str, str | None] = {}
    for cloud in _CLOUDS:
        if cloud.name in used:
            variables |= cloud.build_replay_variables(environment)
    return variables


def _describe_cloud_call(cloud: CloudProvider, parts: SplitResult) -> RecognizedCall:
    path = cloud.normalize_path(parts.path)
    query = "&".join(pair for pair in parts.query.split("&") if pair and not _VARYING_PARAMETER.match(pair))
    return RecognizedCall(cloud.name, f"{path}?{query}" if query else path, find_model_in_path(path))


def _list_exported_base_urls(environment: Mapping[str, str]) -> Iterator[_BaseUrl]:
    for provider in PROVIDERS.values():
        variables = (provider.url_variable, *provider.other_url_variables)
        if isinstance(provider, CloudProvider):
            variables = provider.endpoint_variables
        for url in filter(None, map(environment.get, variables)):
            # An address that cannot be used is the agent's own SDK's to complain of.
            with suppress(ValueError):
                yield _parse_base_url(provider, url)


def _list_default_base_urls() -> Iterator[_BaseUrl]:
    return (
        _parse_base_url(provider, provider.base_url) for provider in PROVIDERS.values() if provider.base_url
    )


def _parse_base_url(provider: Provider, url: str) -> _BaseUrl:
    parts = urlsplit(provider.normalize_base_url(url.strip()))
    segments = [unquote(segment) for segment in parts.path.split("/")[1:]]
    return _BaseUrl(provider, _get_origin(parts), segments, url.endswith("/"))


def _get_origin(parts: SplitResult) -> tuple[str, int | None]:
    host = parts.hostname or ""
    if host in ("localhost", "::1"):
        host = "127.0.0.1"
    return host, parts.port or _DEFAULT_PORTS.get(parts.scheme)


def _speaks(provider: Provider, path: str) -> bool:
    """Whether the path is of the provider's own API. It decides between providers that share a gateway."""
    wires = (provider.wire, *provider.other_wires)
    return any(re.search(f"(?:{wire.completion_path})$", path) for wire in wires)

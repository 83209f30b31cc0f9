"""The table of built-in model providers, and how a config and an environment select and adjust them.

Whatever needs a provider's address or variables reads them from here.
"""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from urllib.parse import quote, unquote, urlencode

from agentgate.errors import MissingSecret, UsageError
from agentgate.llm.providers.base import CustomProvider, Provider, ProviderEndpoint
from agentgate.llm.wires.base import WireRequest
from agentgate.records.llm_settings import ProviderSettings
from agentgate.records.variables import expand_text, find_variables

# Each line names a module in this package and its class. Where a default model is chosen by the keys that
# are set, the earlier provider wins.
_PROVIDER_CLASSES = (
    "anthropic.AnthropicProvider",
    "openai.OpenAIProvider",
    "gemini.GeminiProvider",
    "groq.GroqProvider",
    "openrouter.OpenRouterProvider",
    "ollama.OllamaProvider",
    "azure.AzureProvider",
    "bedrock.BedrockProvider",
    "vertex.VertexProvider",
)

LOCAL_PROVIDER = "local"
"""The prefix of embedding models that run in this process. It has no `Provider`, as nothing is sent."""


def _load_provider(class_path: str) -> Provider:
    module, _, class_name = class_path.partition(".")
    provider: Provider = getattr(import_module(f"{__package__}.{module}"), class_name)()
    return provider


PROVIDERS: Mapping[str, Provider] = {
    provider.name: provider for provider in map(_load_provider, _PROVIDER_CLASSES)
}
"""The built-in providers, by name."""

KEY_HEADERS = frozenset(header for it in PROVIDERS.values() for header in it.key_headers.values())
"""The headers in which the built-in providers take a key."""

_NAMES_BY_ALIAS = {alias: provider.name for provider in PROVIDERS.values() for alias in provider.aliases}

_MODEL_IN_PATH_PATTERNS = [
    re.compile(r"/models/([^/:]+):"),
    *(provider.model_in_path for provider in PROVIDERS.values() if provider.model_in_path),
]
# It says which version of an API to use, and masking a date would garble every answer that holds it.
_PUBLIC_QUERY_PARAMETER = "api-version"


def resolve_provider_alias(name: str) -> str:
    """Return a provider's usual name, such as `gemini` for `google`."""
    return _NAMES_BY_ALIAS.get(name, name)


def split_model_name(model: str) -> tuple[str, str]:
    """Split `provider:model` into the provider's usual name and the model's, which may hold more colons."""
    provider, _, name = model.partition(":")
    return resolve_provider_alias(provider), name


def find_model_in_path(path: str) -> str:
    """Return the model that a captured request's path names, or empty if it names none."""
    for pattern in _MODEL_IN_PATH_PATTERNS:
        if found := pattern.search(path):
            return unquote(found[1])
    return ""


def build_whole_url(endpoint: ProviderEndpoint, request: WireRequest) -> str:
    """Return the URL to post a request to, with the config's query."""
    url = endpoint.provider.build_request_url(endpoint, request)
    if endpoint.query:
        url += ("&" if "?" in url else "?") + urlencode(endpoint.query, quote_via=quote)
    return url


def list_model_makers() -> list[str]:
    """Return the providers at which to look for the price of a model that is named without one."""
    makers = [name for name, provider in PROVIDERS.items() if provider.is_model_maker]
    # Gateways serve other makers' models under `openai:`, and a price that the config gives there must win.
    return sorted(makers, key=lambda name: name != "openai")


class ProviderDirectory:
    """The built-in providers and the config's own, with their keys and addresses from one environment."""

    def __init__(
        self, environment: Mapping[str, str], settings: Mapping[str, ProviderSettings], in_action: bool
    ) -> None:
        """`settings` is the config's `providers:`. `in_action` only changes the hint for a missing key."""
        self._environment = environment
        self._settings = {split_model_name(name)[0]: setting for name, setting in settings.items()}
        self._in_action = in_action

    def find_provider(self, name: str) -> Provider:
        """Return a provider with the config's `key_env` applied. Raises `UsageError` for an unknown name."""
        settings = self._settings.get(name)
        if name not in PROVIDERS and settings is None:
            raise self._build_unknown_provider_error(name)
        provider = PROVIDERS.get(name) or CustomProvider(name)
        if settings and settings.base_url and not provider.accepts_base_url(settings.base_url):
            provider = CustomProvider(name)
        if settings and settings.key_env:
            return provider.with_key_variable(settings.key_env)
        return provider

    def resolve_endpoint(self, name: str) -> ProviderEndpoint:
        """Return where and how to call a provider. Raises `UsageError` for a bad address or a missing key."""
        provider = self.find_provider(name)
        settings = self._settings.get(name) or ProviderSettings()
        url = self._resolve_url(provider, settings)
        key_variable = next(filter(self._read_variable, provider.key_headers), "")
        extra_headers = self._expand_headers(name, settings)
        has_key = bool(
            key_variable or extra_headers.keys() & {"authorization", *provider.key_headers.values()}
        )
        if provider.required_key_variable and not has_key:
            raise self._build_missing_key_error(name, provider.required_key_variable)
        headers_by_variable = dict(provider.optional_headers)
        if key_variable:
            headers_by_variable[key_variable] = provider.key_headers[key_variable]
        headers = {
            header: self._build_header_value(variable, header)
            for variable, header in headers_by_variable.items()
            if self._read_variable(variable)
        }
        return ProviderEndpoint(
            provider=provider,
            url=url,
            key_variable=key_variable,
            headers=headers | extra_headers,
            environment=self._environment,
            max_concurrency=settings.max_concurrency,
            query={key: expand_text(value, self._environment) for key, value in settings.query.items()},
            credentials=None if has_key else provider.open_credentials(url, self._environment),
        )

    def describe_endpoint(self, name: str) -> ProviderEndpoint:
        """Return where and how a provider is called, without its key, which need not be set.

        Raises `UsageError` for a bad address, or if any other variable is missing.
        """
        provider = self.find_provider(name)
        settings = self._settings.get(name) or ProviderSettings()
        templates = {key: value for key, value in settings.headers.items() if key.lower() not in KEY_HEADERS}
        headers = {header: self._read_variable(key) for key, header in provider.optional_headers.items()}
        return ProviderEndpoint(
            provider=provider,
            url=self._resolve_url(provider, settings),
            key_variable="",
            headers=headers | self._expand_headers(name, replace(settings, headers=templates)),
            environment=self._environment,
            max_concurrency=None,
            query={key: expand_text(value, self._environment) for key, value in settings.query.items()},
            credentials=None,
        )

    def list_secrets(self) -> list[str]:
        """Return every provider's key, and the values of its `headers` and `query`, whether used or not."""
        providers = [self.find_provider(name) for name in (*PROVIDERS, *self._settings)]
        values = [self._read_variable(name) for provider in providers for name in provider.key_headers]
        for settings in self._settings.values():
            query = [value for key, value in settings.query.items() if key != _PUBLIC_QUERY_PARAMETER]
            for template in (*settings.headers.values(), *query):
                values += map(self._read_variable, find_variables(template))
                with suppress(MissingSecret):
                    values.append(expand_text(template, self._environment))
        return list(dict.fromkeys(filter(None, values)))

    def list_variables(self, name: str) -> list[str]:
        """Return the variables that a workflow must pass on for a provider to be called."""
        provider = self.find_provider(name)
        settings = self._settings.get(name) or ProviderSettings()
        variables = [provider.required_key_variable, *find_variables([settings.headers, settings.query])]
        return list(filter(None, variables))

    def _expand_headers(self, name: str, settings: ProviderSettings) -> dict[str, str]:
        headers = {}
        for header, template in settings.headers.items():
            value = expand_text(template, self._environment).strip()
            if not (value.isascii() and value.isprintable()):
                raise UsageError(
                    f"providers.{name}.headers.{header} holds a character that HTTP does not allow"
                )
            headers[header.lower()] = value
        return headers

    def _read_variable(self, variable: str) -> str:
        return self._environment.get(variable, "").strip()

    def _build_header_value(self, variable: str, header: str) -> str:
        value = self._read_variable(variable)
        if not (value.isascii() and value.isprintable()):
            raise UsageError(
                f"{variable} holds a line break or a character that no key has", hint="Copy it again."
            )
        if header == "authorization":
            return f"Bearer {value}"
        return value

    def _resolve_url(self, provider: Provider, settings: ProviderSettings) -> str:
        url = settings.base_url or self._read_variable(provider.url_variable)
        url = url or provider.find_base_url(self._environment)
        try:
            url = provider.normalize_base_url(url)
        except ValueError:
            source = f"providers.{provider.name}.base_url"
            if provider.url_variable and not settings.base_url:
                source = provider.url_variable
            raise UsageError(
                f"{source} must be an http:// or https:// address",
                hint="Like http://127.0.0.1:8080/v1, with no password and nothing after the path.",
            ) from None
        suffix = provider.get_url_suffix(self._environment)
        return url.removesuffix(suffix) + suffix

    def _build_unknown_provider_error(self, name: str) -> UsageError:
        known = sorted({*PROVIDERS, *self._settings, LOCAL_PROVIDER})
        hint = f"The providers are {', '.join(known)}. Add others under `providers:`."
        if closest := difflib.get_close_matches(name.lower(), known, n=1):
            hint = f"Did you mean {closest[0]}? {hint}"
        return UsageError(f"unknown provider {name!r}", hint=hint)

    def _build_missing_key_error(self, name: str, variable: str) -> UsageError:
        state = "is empty" if variable in self._environment else "is not set"
        if self._in_action:
            hint = (
                "Store it as a repository secret, and add this to the agentgate step:\n"
                f"  env:\n    {variable}: ${{{{ secrets.{variable} }}}}"
            )
        else:
            hint = f"Set it with:\n  export {variable}=..."
        return MissingSecret(f"{name} needs a key, and {variable} {state}", variable=variable, hint=hint)

"""The providers: where each one is, which format it speaks, and which key is its own."""

import difflib
from collections.abc import Mapping
from dataclasses import field, replace
from urllib.parse import urlsplit

from agentgate.errors import MissingSecret, UsageError
from agentgate.llm.wires.anthropic import Anthropic
from agentgate.llm.wires.base import Wire
from agentgate.llm.wires.chat import Chat
from agentgate.llm.wires.gemini import Gemini
from agentgate.llm.wires.ollama import Ollama
from agentgate.record import record
from agentgate.records.llm_settings import ProviderSettings

LOCAL_PROVIDER = "local"


@record
class Provider:
    wire: Wire
    base_url: str
    url_variable: str = ""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Each variable that may hold the key, with the header that carries it. The first that is set wins."""
    usual_key: str = ""
    """The variable to ask for. Empty when no key is needed."""
    embeds: bool = True
    suffix: str = ""
    """What the official SDK adds to the base URL."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Other variables that the official SDK sends, with their headers."""


def _bearer(wire: Wire, base_url: str, prefix: str) -> Provider:
    key = f"{prefix}_API_KEY"
    return Provider(wire, base_url, f"{prefix}_BASE_URL", {key: "authorization"}, key)


PROVIDERS = {
    "anthropic": replace(
        _bearer(Anthropic(), "https://api.anthropic.com", "ANTHROPIC"),
        keys={"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": "authorization"},
        embeds=False,
    ),
    "openai": replace(
        _bearer(Chat("max_completion_tokens", has_responses=True), "https://api.openai.com/v1", "OPENAI"),
        headers={"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"},
    ),
    "gemini": Provider(
        Gemini(),
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        {"GOOGLE_API_KEY": "x-goog-api-key", "GEMINI_API_KEY": "x-goog-api-key"},
        "GEMINI_API_KEY",
    ),
    "groq": replace(
        _bearer(Chat("max_completion_tokens"), "https://api.groq.com", "GROQ"),
        suffix="/openai/v1",
        embeds=False,
    ),
    "ollama": Provider(
        Ollama(), "http://127.0.0.1:11434", "OLLAMA_HOST", {"OLLAMA_API_KEY": "authorization"}
    ),
    "openrouter": _bearer(Chat(), "https://openrouter.ai/api/v1", "OPENROUTER"),
}


@record
class Endpoint:
    """A provider as this config and this environment have it."""

    name: str
    wire: Wire
    url: str
    key_variable: str
    headers: Mapping[str, str] = field(repr=False)
    max_concurrency: int | None


def split_model_name(model: str) -> tuple[str, str]:
    """The provider's usual name, and its own name for the model, which may hold colons."""
    provider, _, name = model.partition(":")
    return "gemini" if provider == "google" else provider, name


class ProviderDirectory:
    def __init__(
        self, environment: Mapping[str, str], settings: Mapping[str, ProviderSettings], in_action: bool
    ) -> None:
        self._environment = environment
        self._settings = {split_model_name(name)[0]: setting for name, setting in settings.items()}
        self._in_action = in_action

    def find_provider(self, name: str) -> Provider:
        setting = self._settings.get(name)
        if name not in PROVIDERS and setting is None:
            known = sorted({*PROVIDERS, *self._settings, LOCAL_PROVIDER})
            nearest = difflib.get_close_matches(name.lower(), known, n=1)
            guess = f"Did you mean {nearest[0]}? " if nearest else ""
            raise UsageError(
                f"unknown provider {name!r}",
                hint=f"{guess}The providers are {', '.join(known)}. Add others under `providers:`.",
            )
        provider = PROVIDERS.get(name) or Provider(Chat(), "")
        if setting and setting.key_env:
            header = next(iter(provider.keys.values()), "authorization")
            return replace(provider, keys={setting.key_env: header}, usual_key=setting.key_env)
        return provider

    def resolve_endpoint(self, name: str) -> Endpoint:
        provider = self.find_provider(name)
        setting = self._settings.get(name) or ProviderSettings()
        url = self._url(name, provider, setting)
        variable = next(filter(self._value, provider.keys), "")
        if provider.usual_key and not variable:
            raise self._missing_key(name, provider.usual_key)
        sent = dict(provider.headers) | ({variable: provider.keys[variable]} if variable else {})
        headers = {header: self._header(it, header) for it, header in sent.items() if self._value(it)}
        return Endpoint(name, provider.wire, url, variable, headers, setting.max_concurrency)

    def list_secrets(self) -> list[str]:
        variables = [key for name in (*PROVIDERS, *self._settings) for key in self.find_provider(name).keys]
        return list(dict.fromkeys(filter(None, map(self._value, variables))))

    def _value(self, variable: str) -> str:
        return self._environment.get(variable, "").strip()

    def _header(self, variable: str, header: str) -> str:
        value = self._value(variable)
        if not (value.isascii() and value.isprintable()):
            raise UsageError(
                f"{variable} holds a line break or a character that no key has", hint="Copy it again."
            )
        return f"Bearer {value}" if header == "authorization" else value

    def _url(self, name: str, provider: Provider, setting: ProviderSettings) -> str:
        url = setting.base_url or self._value(provider.url_variable) or provider.base_url
        source = provider.url_variable if name in PROVIDERS and not setting.base_url else ""
        try:
            url = base_address(name, url)
        except ValueError:
            raise UsageError(
                f"{source or f'providers.{name}.base_url'} must be an http:// or https:// address",
                hint="Like http://127.0.0.1:8080/v1, with no password and nothing after the path.",
            ) from None
        # Only v1beta knows the `-latest` aliases.
        version = self._value("GOOGLE_GENAI_API_VERSION") or "v1beta"
        suffix = f"/{version}" if name == "gemini" else provider.suffix
        return url.removesuffix(suffix) + suffix

    def _missing_key(self, name: str, variable: str) -> UsageError:
        state = "is empty" if variable in self._environment else "is not set"
        if self._in_action:
            hint = (
                "Store it as a repository secret, and add this to the agentgate step:\n"
                f"  env:\n    {variable}: ${{{{ secrets.{variable} }}}}"
            )
        else:
            hint = f"Set it with:\n  export {variable}=..."
        return MissingSecret(f"{name} needs a key, and {variable} {state}", variable=variable, hint=hint)


def base_address(provider: str, url: str) -> str:
    """A base URL as the provider's SDK reads it. Raises `ValueError`."""
    return _checked(_ollama_host(url) if provider == "ollama" else url).rstrip("/")


def _checked(url: str) -> str:
    parts = urlsplit(url)
    usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    if not usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(url)
    return url


def _ollama_host(host: str) -> str:
    """As Ollama reads it: only a host with no scheme gets its usual port."""
    if "://" in host:
        return host
    parts = urlsplit(f"http://{host}")
    address = parts.netloc if parts.hostname else f"127.0.0.1{parts.netloc}"
    return f"http://{address}{'' if parts.port else ':11434'}{parts.path}"

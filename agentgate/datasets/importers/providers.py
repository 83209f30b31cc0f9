"""Which model each tool would have called, as `provider:model`."""

from collections.abc import Mapping

from agentgate.errors import Place, UsageError
from agentgate.files.validation import suggest_name
from agentgate.llm.providers.registry import PROVIDERS, resolve_provider_alias

GEMINI_JUDGE = f"gemini:{PROVIDERS['gemini'].default_judge}"
# The order of the providers is Agentura's. Anthropic has no embeddings, and its key goes to nobody else.
_JUDGES = tuple(
    f"{name}:{provider.default_judge}" for name, provider in PROVIDERS.items() if provider.default_judge
)
_EMBEDDERS = tuple(
    f"{name}:{provider.default_embedding_model}"
    for name, provider in PROVIDERS.items()
    if provider.default_embedding_model
)
_PREFIXES = {"anthropic": ("claude",), "openai": ("gpt", "o1", "o3", "o4")}


def has_key(model: str, environment: Mapping[str, str]) -> bool:
    return PROVIDERS[model.partition(":")[0]].has_api_key(environment)


def choose_judge(environment: Mapping[str, str]) -> str | None:
    return _first(_JUDGES, "OLLAMA_MODEL", environment)


def embedder_by_key(environment: Mapping[str, str]) -> str | None:
    return _first(_EMBEDDERS, "OLLAMA_EMBED_MODEL", environment)


def _first(models: tuple[str, ...], local: str, environment: Mapping[str, str]) -> str | None:
    fallback = f"ollama:{environment[local]}" if environment.get(local) else None
    return next((model for model in models if has_key(model, environment)), fallback)


def with_provider(provider: str, model: str, place: Place) -> str:
    provider = resolve_provider_alias(provider.strip().lower())
    if provider not in PROVIDERS:
        hint = suggest_name(provider, PROVIDERS, "providers")
        raise UsageError(f"unknown provider `{provider}`", place=place, hint=hint)
    return f"{provider}:{model.strip()}"


def infer_provider(name: str, place: Place | None = None) -> str:
    """A bare name's provider, by AgentCarousel's rules."""
    if ":" in name and name.partition(":")[0] in PROVIDERS:
        return name
    first, slash, rest = name.partition("/")
    if first == "custom":
        hint = "Use an `http` agent with `api: openai` in an agentgate.yaml."
        raise UsageError(f"`{name}` is a custom endpoint, which fixtures cannot use", place=place, hint=hint)
    if first == "ollama" and slash:
        return f"ollama:{rest}"
    if slash or name.endswith(":free"):
        # `openrouter/auto` is one of OpenRouter's own models; in `openrouter/a/b` the prefix only routes.
        return f"openrouter:{rest if first == 'openrouter' and '/' in rest else name}"
    provider = next((provider for provider, starts in _PREFIXES.items() if name.startswith(starts)), "gemini")
    return f"{provider}:{name}"

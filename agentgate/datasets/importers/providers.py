"""Works out which model Agentura or AgentCarousel would have called, and names it as `provider:model`."""

from collections.abc import Mapping

from agentgate.errors import Place, UsageError
from agentgate.files.validation import suggest_name
from agentgate.llm.providers.registry import PROVIDERS, resolve_provider_alias

GEMINI_JUDGE = f"gemini:{PROVIDERS['gemini'].default_judge}"

# The providers are listed in Agentura's order of preference.
_JUDGES = tuple(
    f"{name}:{provider.default_judge}" for name, provider in PROVIDERS.items() if provider.default_judge
)
# Anthropic has no embeddings, and its key must go to no other provider.
_EMBEDDING_MODELS = tuple(
    f"{name}:{provider.default_embedding_model}"
    for name, provider in PROVIDERS.items()
    if provider.default_embedding_model
)
_MODEL_PREFIXES = {"anthropic": ("claude",), "openai": ("gpt", "o1", "o3", "o4")}


def has_key(model: str, environment: Mapping[str, str]) -> bool:
    """Return whether the key of a model's provider is set, or the provider needs none."""
    return PROVIDERS[model.partition(":")[0]].has_api_key(environment)


def choose_judge(environment: Mapping[str, str]) -> str | None:
    """Return the judge that Agentura would choose, going by the keys that are set."""
    return _choose_available(_JUDGES, "OLLAMA_MODEL", environment)


def choose_embedding_model(environment: Mapping[str, str]) -> str | None:
    """Return the embedding model that Agentura would choose, going by the keys that are set."""
    return _choose_available(_EMBEDDING_MODELS, "OLLAMA_EMBED_MODEL", environment)


def _choose_available(
    models: tuple[str, ...], ollama_variable: str, environment: Mapping[str, str]
) -> str | None:
    for model in models:
        if has_key(model, environment):
            return model
    if local_model := environment.get(ollama_variable):
        return f"ollama:{local_model}"
    return None


def join_model_name(provider: str, model: str, place: Place) -> str:
    """Return `provider:model`. Raises `UsageError` for a provider that is not built in."""
    provider = resolve_provider_alias(provider.strip().lower())
    if provider not in PROVIDERS:
        hint = suggest_name(provider, PROVIDERS, "providers")
        raise UsageError(f"unknown provider `{provider}`", place=place, hint=hint)
    return f"{provider}:{model.strip()}"


def infer_provider(name: str, place: Place | None = None) -> str:
    """Return `provider:model` for a model's bare name, by AgentCarousel's rules."""
    if ":" in name and name.partition(":")[0] in PROVIDERS:
        return name
    prefix, slash, rest = name.partition("/")
    if prefix == "custom":
        hint = "Use an `http` agent with `api: openai` in an agentgate.yaml."
        raise UsageError(f"`{name}` is a custom endpoint, which fixtures cannot use", place=place, hint=hint)
    if prefix == "ollama" and slash:
        return f"ollama:{rest}"
    # In `openrouter/a/b` the prefix only routes, while `openrouter/auto` is one of OpenRouter's own models.
    if prefix == "openrouter" and "/" in rest:
        return f"openrouter:{rest}"
    if slash or name.endswith(":free"):
        return f"openrouter:{name}"
    for provider, model_prefixes in _MODEL_PREFIXES.items():
        if name.startswith(model_prefixes):
            return f"{provider}:{name}"
    return f"gemini:{name}"

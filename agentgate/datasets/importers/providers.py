"""Which model each tool would have called, as `provider:model`."""

from collections.abc import Mapping

from agentgate.errors import Place, UsageError
from agentgate.files.validation import suggest_name

_KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "groq": ("GROQ_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY",),
    "ollama": (),
}
GEMINI_JUDGE = "gemini:gemini-2.5-flash"
# In Agentura's order. Anthropic has no embeddings, and its key goes to nobody else.
_JUDGES = ("anthropic:claude-haiku-4-5", "openai:gpt-4o-mini", GEMINI_JUDGE, "groq:llama-3.1-8b-instant")
_EMBEDDERS = ("openai:text-embedding-3-small", "gemini:gemini-embedding-001")
_PREFIXES = {"anthropic": ("claude",), "openai": ("gpt", "o1", "o3", "o4")}


def has_key(model: str, environment: Mapping[str, str]) -> bool:
    names = _KEYS[model.partition(":")[0]]
    return not names or any(environment.get(name) for name in names)


def choose_judge(environment: Mapping[str, str]) -> str | None:
    return _first(_JUDGES, "OLLAMA_MODEL", environment)


def embedder_by_key(environment: Mapping[str, str]) -> str | None:
    return _first(_EMBEDDERS, "OLLAMA_EMBED_MODEL", environment)


def _first(models: tuple[str, ...], local: str, environment: Mapping[str, str]) -> str | None:
    fallback = f"ollama:{environment[local]}" if environment.get(local) else None
    return next((model for model in models if has_key(model, environment)), fallback)


def with_provider(provider: str, model: str, place: Place) -> str:
    provider = provider.strip().lower()
    provider = "gemini" if provider == "google" else provider
    if provider not in _KEYS:
        hint = suggest_name(provider, _KEYS, "providers")
        raise UsageError(f"unknown provider `{provider}`", place=place, hint=hint)
    return f"{provider}:{model.strip()}"


def infer_provider(name: str, place: Place | None = None) -> str:
    """A bare name's provider, by AgentCarousel's rules."""
    if ":" in name and name.partition(":")[0] in _KEYS:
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

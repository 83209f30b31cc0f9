"""One loopback server that stands in for every model provider. Start with `FakeProviders`."""

from tests.fakes.providers.server import FakeProviders
from tests.fakes.providers.types import Call, HangUp, Raw, Refuse, Say, Stream, Usage

PROVIDERS = ("anthropic", "openai", "gemini", "groq", "ollama")

__all__ = ["PROVIDERS", "Call", "FakeProviders", "HangUp", "Raw", "Refuse", "Say", "Stream", "Usage"]

"""One loopback server that stands in for every model provider. Start with `FakeProviders`."""

from tests.fakes.providers.bedrock import AgentSay
from tests.fakes.providers.server import FakeProviders
from tests.fakes.providers.types import Call, HangUp, Raw, Refuse, Say, Stream, Usage

PROVIDERS = ("anthropic", "openai", "gemini", "groq", "ollama")
CLOUDS = ("azure", "bedrock", "vertex")

__all__ = [
    "CLOUDS",
    "PROVIDERS",
    "AgentSay",
    "Call",
    "FakeProviders",
    "HangUp",
    "Raw",
    "Refuse",
    "Say",
    "Stream",
    "Usage",
]

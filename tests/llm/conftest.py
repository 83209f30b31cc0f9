"""Fixtures that point a `ModelClient` at the fake providers."""

import asyncio
import os

import httpx
import pytest

from agentgate.llm.client import ModelClient
from agentgate.llm.scheduler import Clock
from agentgate.llm.types import Prompt, ProviderError, ToolSpec
from agentgate.records.llm_settings import ProviderSettings
from tests.fakes.providers import FakeProviders

HELLO = [{"role": "user", "content": "Hello"}]
ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
LOOKUP = ToolSpec("lookup", "Finds an order.", ORDER)
VERDICT = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "score": {"type": "number", "minimum": 0, "maximum": 1}},
    "required": ["score"],
}


class SyncModelClient:
    """Calls the fake through a `ModelClient` from synchronous tests. Waiting takes no real time."""

    def __init__(self, fake, runner):
        self.env = fake.env
        self.providers = {"custom": ProviderSettings(base_url=fake.custom_url)}
        self.run = runner.run
        self.now = 0.0
        self.waits = []
        self._models = None

    @property
    def models(self):
        self._models = self._models or ModelClient(
            self.env, self.providers, clock=Clock(lambda: self.now, self._sleep)
        )
        return self._models

    async def _sleep(self, seconds):
        self.waits.append(seconds)
        until = self.now + seconds
        await asyncio.sleep(0)
        self.now = max(self.now, until)

    def ask(self, model, messages=HELLO, **prompt):
        return self.run(self.models.complete(model, Prompt(messages, **prompt)))

    def error(self, model, **prompt):
        with pytest.raises(ProviderError) as raised:
            self.ask(model, **prompt)
        return raised.value

    def embed(self, model, texts):
        return self.run(self.models.embed(model, texts))


@pytest.fixture
def fake():
    with FakeProviders() as fake:
        yield fake


@pytest.fixture
def cloud_env(fake, monkeypatch):
    """Point this process's cloud libraries at the fake, with dummy credentials and no others."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "OPENAI_", "GEMINI_")):
            monkeypatch.delenv(name)
    variables = fake.cloud_env
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


@pytest.fixture
def llm(fake):
    with asyncio.Runner() as runner:
        llm = SyncModelClient(fake, runner)
        yield llm
        runner.run(llm.models.close())


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A test that lost its base URL fails here, before it can reach a provider's real address."""
    send = httpx.AsyncHTTPTransport.handle_async_request

    async def guarded(transport, request):
        if request.url.host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {request.url.host}")
        return await send(transport, request)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", guarded)

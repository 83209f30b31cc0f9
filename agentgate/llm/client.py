"""The one way in which agentgate calls a model."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.errors import UsageError
from agentgate.llm import prices
from agentgate.llm.local import LocalModel
from agentgate.llm.providers import LOCAL_PROVIDER, ProviderDirectory, split_model_name
from agentgate.llm.scheduler import Clock
from agentgate.llm.types import Completion, Prompt
from agentgate.records.llm_settings import ProviderSettings
from agentgate.records.reply import TokenCounts
from agentgate.redact import Redactor

if TYPE_CHECKING:
    from agentgate.llm.connection import Connection

# The first requests have left by then, and a hosted model has seldom answered.
_LULL_SECONDS = 0.1


class ModelClient:
    """Every model of a run, each named `provider:model`. Use it on one event loop."""

    def __init__(
        self,
        environment: Mapping[str, str],
        providers: Mapping[str, ProviderSettings],
        *,
        in_action: bool = False,
        folder: Path | None = None,
        clock: Clock | None = None,
    ) -> None:
        """`folder` is where the relative path of a `local:` model starts."""
        if LOCAL_PROVIDER in providers:
            raise UsageError(
                f"the provider name {LOCAL_PROVIDER!r} is taken by local embeddings",
                hint="Give the server another name under `providers:`.",
            )
        self._environment = environment
        self._directory = ProviderDirectory(environment, providers, in_action)
        self._folder = folder or Path()
        self._clock = clock or Clock()
        self._connections: dict[str, Connection] = {}
        self._local: dict[str, LocalModel] = {}

    def require(self, model: str, *, embeddings: bool = False) -> None:
        """Raise `UsageError` for whatever would stop a call and can be known without making one."""
        provider, name = split_model_name(model)
        if not provider or not name:
            raise UsageError(f"expected provider:model, such as anthropic:claude-haiku-4-5, not {model!r}")
        if provider == LOCAL_PROVIDER:
            if not embeddings:
                raise UsageError(
                    f"{model} can only make embeddings",
                    hint="Serve a local language model with Ollama, or add its server under `providers:`.",
                )
            if name not in self._local:
                self._local[name] = LocalModel(name, self._folder)
        elif embeddings and not self._directory.find_provider(provider).embeds:
            raise UsageError(
                f"{provider} has no embeddings",
                hint="Use openai, gemini, ollama or local, such as openai:text-embedding-3-small.",
            )
        elif provider not in self._connections:
            self._directory.resolve_endpoint(provider)

    def list_secrets(self) -> list[str]:
        """Every provider's key that the environment holds."""
        return self._directory.list_secrets()

    async def complete(self, model: str, prompt: Prompt) -> Completion:
        """Raises `ProviderError` once its bounded retries are spent."""
        self.require(model)
        return await self._connection(model).complete(model, prompt)

    async def embed(self, model: str, texts: Sequence[str]) -> tuple[list[list[float]], TokenCounts | None]:
        """One vector for each text, in order. Hosted providers refuse an empty text."""
        self.require(model, embeddings=True)
        provider, name = split_model_name(model)
        if provider != LOCAL_PROVIDER:
            return await self._connection(model).embed(model, texts)
        vectors, count = await self._local[name].embed(texts)
        return vectors, TokenCounts(model, count, 0)

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.close()

    def _connection(self, model: str) -> "Connection":
        provider = split_model_name(model)[0]
        if provider not in self._connections:
            # Late, so that a run that calls no model never loads an HTTP client.
            from agentgate.llm.connection import Connection

            endpoint = self._directory.resolve_endpoint(provider)
            redact = Redactor(self.list_secrets())
            self._connections[provider] = Connection(endpoint, self._environment, redact, self._clock)
            if prices.is_listed(provider):
                # Left until the first reply, it would hold up the others and count in their latency.
                asyncio.get_running_loop().call_later(_LULL_SECONDS, prices.preload_prices)
        return self._connections[provider]

"""`ModelClient`, through which judges, prompt agents and generators call any language or embedding model."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.errors import UsageError
from agentgate.llm import prices
from agentgate.llm.local import LocalEmbedder
from agentgate.llm.providers.registry import (
    LOCAL_PROVIDER,
    ProviderDirectory,
    build_whole_url,
    split_model_name,
)
from agentgate.llm.scheduler import Clock
from agentgate.llm.types import Completion, Embeddings, Prompt, ProviderError
from agentgate.llm.wires.base import WireRequest
from agentgate.logs import get_logger
from agentgate.records.llm_settings import ProviderSettings
from agentgate.records.reply import TokenCounts
from agentgate.redact import Redactor

if TYPE_CHECKING:
    from agentgate.llm.connection import ProviderConnection

logger = get_logger(__name__)

# By then the first requests have been sent, and a hosted model has seldom answered.
_PRICE_PRELOAD_DELAY_SECONDS = 0.1


class ModelClient:
    """Calls all the models of a run, each named `provider:model`. Use it on one event loop."""

    def __init__(
        self,
        environment: Mapping[str, str],
        providers: Mapping[str, ProviderSettings],
        *,
        in_action: bool = False,
        folder: Path | None = None,
        clock: Clock | None = None,
    ) -> None:
        """`providers` is the config's section. `folder` is where a `local:` model's relative path starts."""
        if LOCAL_PROVIDER in providers:
            raise UsageError(
                f"the provider name {LOCAL_PROVIDER!r} is taken by local embeddings",
                hint="Give the server another name under `providers:`.",
            )
        self._environment = environment
        self._directory = ProviderDirectory(environment, providers, in_action)
        self._folder = folder or Path()
        self._clock = clock or Clock()
        self._connections: dict[str, ProviderConnection] = {}
        self._local_embedders: dict[str, LocalEmbedder] = {}
        self._required_models: set[str] = set()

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
            if name not in self._local_embedders:
                self._local_embedders[name] = LocalEmbedder(name, self._folder)
        elif embeddings and not self._directory.find_provider(provider).has_embeddings:
            raise UsageError(
                f"{provider} has no embeddings",
                hint="Use openai, gemini, ollama or local, such as openai:text-embedding-3-small.",
            )
        elif provider not in self._connections:
            self._directory.resolve_endpoint(provider)
            self._required_models.add(model)

    async def prepare(self) -> None:
        """Load now what the first call to each required model would load while other calls are in flight."""
        for model in self._required_models:
            self._get_connection(model).prepare()
        for embedder in self._local_embedders.values():
            # If it cannot be loaded, the first check that needs it says so.
            with suppress(ProviderError):
                await embedder.embed([])

    def list_secrets(self) -> list[str]:
        """Return every provider's key that the environment holds, so that it can be redacted."""
        return self._directory.list_secrets()

    def list_key_variables(self, model: str) -> list[str]:
        """Return the variables without which a model cannot be called."""
        provider, _ = split_model_name(model)
        usual = self._directory.find_provider(provider).usual_key_variable
        return [*self._directory.list_variables(provider), *filter(None, [usual])]

    def preview_request(self, model: str, prompt: Prompt) -> tuple[str, WireRequest]:
        """Return the URL and the request that `complete` tries first, without a key. Nothing is sent.

        Raises `UsageError` or `ProviderError` if there can be no such request.
        """
        provider, name = split_model_name(model)
        endpoint = self._directory.describe_endpoint(provider)
        request = endpoint.provider.choose_wire(name).build_whole_request(name, prompt)
        headers = {**(request.headers or {}), **endpoint.headers}
        return build_whole_url(endpoint, request), WireRequest(request.path, request.body, headers)

    async def complete(self, model: str, prompt: Prompt) -> Completion:
        """Return the model's answer. Raises `ProviderError` once the retries are used up."""
        self.require(model)
        return await self._get_connection(model).complete(model, prompt)

    async def embed(self, model: str, texts: Sequence[str]) -> Embeddings:
        """Return one vector for each text, in order. Hosted providers refuse an empty text."""
        self.require(model, embeddings=True)
        provider, name = split_model_name(model)
        if provider != LOCAL_PROVIDER:
            return await self._get_connection(model).embed(model, texts)
        vectors, token_count = await self._local_embedders[name].embed(texts)
        return vectors, TokenCounts(model, token_count, 0)

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.close()

    def _get_connection(self, model: str) -> "ProviderConnection":
        provider, _ = split_model_name(model)
        if provider not in self._connections:
            self._connections[provider] = self._open_connection(provider)
        return self._connections[provider]

    def _open_connection(self, provider: str) -> "ProviderConnection":
        # This import is late so that a run that calls no model never loads an HTTP client.
        from agentgate.llm.connection import ProviderConnection

        endpoint = self._directory.resolve_endpoint(provider)
        logger.debug("Calling %s with the key from %s", provider, endpoint.key_variable or "no variable")
        connection = ProviderConnection(endpoint, Redactor(self.list_secrets()), self._clock)
        if endpoint.provider.price_table_name:
            # If loaded at the first reply, the prices would hold up other replies and count in their latency.
            asyncio.get_running_loop().call_later(_PRICE_PRELOAD_DELAY_SECONDS, prices.preload_prices)
        return connection

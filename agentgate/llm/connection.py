"""Calls to one provider: a request goes out, and an answer or a named fault comes back."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar
from urllib.parse import urlsplit

import httpx

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.llm import error_replies
from agentgate.llm.providers import Endpoint, split_model_name
from agentgate.llm.scheduler import Clock, Pacer
from agentgate.llm.types import Completion, Prompt, ProviderError
from agentgate.llm.wires.base import EmbeddingWire, Request, Wire, merged
from agentgate.net.errors import ErrorKind
from agentgate.net.http import USER_AGENT, HttpResponse
from agentgate.net.httpx_clients import TransportPool
from agentgate.records.reply import TokenCounts
from agentgate.redact import Redactor

_T = TypeVar("_T")

_CONNECT_SECONDS = 4.0
_EMBEDDING_SECONDS = 60.0
# Gemini takes 100 texts at most, and 64 of the longest vectors still fit the cap on a reply.
_BATCH = 64
_ANOTHER_SHAPE = (LookupError, TypeError, AttributeError, ValueError)
_HEADERS = {
    "accept": "*/*",
    # A compressed reply could unpack to far more than our cap before it is measured.
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": USER_AGENT,
}
# Plain gzip, which some gateways send anyway, unpacks one read to a thousand times its size at most.
_UNBOUNDED = re.compile(r",|\b(?:br|zstd)\b", re.IGNORECASE)
_parsed = cache(httpx.URL)


class Connection:
    def __init__(
        self, endpoint: Endpoint, environment: Mapping[str, str], redact: Redactor, clock: Clock
    ) -> None:
        self._endpoint = endpoint
        self._redact = redact
        self._transports = TransportPool(endpoint.url, environment)
        self._pacer = Pacer(endpoint.max_concurrency, clock)
        self._fallbacks: dict[tuple[str, bool, bool], Wire] = {}

    async def complete(self, label: str, prompt: Prompt) -> Completion:
        kind_of_call = label, bool(prompt.tools), prompt.schema is None
        wire = self._fallbacks.get(kind_of_call, self._endpoint.wire)
        while True:
            try:
                completion = await self._pacer.run(partial(self._complete_once, wire, label, prompt))
            except ProviderError as error:
                refused = error.kind in (ErrorKind.BAD_REQUEST, ErrorKind.NO_SUCH_MODEL)
                if not refused or not (other := wire.fallback(prompt, error)):
                    raise
                wire = other
            else:
                self._fallbacks[kind_of_call] = wire
                return completion

    async def embed(self, label: str, texts: Sequence[str]) -> tuple[list[list[float]], TokenCounts | None]:
        vectors: list[list[float]] = []
        counts: list[TokenCounts | None] = []
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            found, tokens = await self._pacer.run(partial(self._embed_once, label, batch))
            vectors += found
            counts.append(tokens)
        return vectors, TokenCounts(label, sum(it.input for it in counts if it), 0) if all(counts) else None

    async def close(self) -> None:
        await self._transports.close()

    async def _complete_once(self, wire: Wire, label: str, prompt: Prompt) -> Completion:
        request = wire.request(split_model_name(label)[1], prompt)
        request = replace(request, body=merged(request.body, prompt.sampling.extra))
        response, seconds = await self._post(label, request, prompt.timeout)
        completion = self._read(wire, label, response, partial(wire.completion, label), wire.botched)
        return replace(completion, latency_ms=seconds * 1000)

    async def _embed_once(
        self, label: str, texts: Sequence[str]
    ) -> tuple[list[list[float]], TokenCounts | None]:
        wire = self._endpoint.wire
        assert isinstance(wire, EmbeddingWire)

        def read(body: Json) -> tuple[list[list[float]], TokenCounts | None]:
            vectors, tokens = wire.embeddings(label, body)
            usable = all(any(vector) and all(map(canonical.is_number, vector)) for vector in vectors)
            if not usable or len(vectors) != len(texts) or len(set(map(len, vectors))) != 1:
                raise ValueError("expected one vector for each text")
            return vectors, tokens

        request = wire.embedding_request(split_model_name(label)[1], texts)
        response, _ = await self._post(label, request, _EMBEDDING_SECONDS)
        return self._read(wire, label, response, read, lambda error: None)

    def _read(
        self,
        wire: Wire,
        label: str,
        response: HttpResponse,
        read: Callable[[Json], _T],
        rescue: Callable[[Mapping[str, Json]], _T | None],
    ) -> _T:
        text = response.body.decode(errors="replace")
        try:
            body = canonical.parse(text)
        except ValueError:
            body = None
        if (error := error_replies.error_in(response.status, body, text)) is not None:
            if (rescued := rescue(error)) is not None:
                return rescued
            raise error_replies.explain(self._endpoint, wire, label, response, error, self._redact)
        try:
            return read(body)
        except _ANOTHER_SHAPE:
            message = (
                f"{label} sent a reply that is not of its API: {error_replies.excerpt(text, self._redact)}"
            )
            raise ProviderError(ErrorKind.UNREADABLE, message, error_replies.CHECK_ADDRESS) from None

    async def _post(self, label: str, request: Request, timeout: float) -> tuple[HttpResponse, float]:
        """The reply, and the seconds that it took."""
        try:
            with self._transports.acquire() as transport:
                started = time.perf_counter()
                async with asyncio.timeout(timeout):
                    response = await self._exchange(transport, label, request, timeout)
                return response, time.perf_counter() - started
        except TimeoutError:
            raise ProviderError(ErrorKind.TIMED_OUT, f"{label} did not answer within {timeout:g} s") from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise self._unreachable(str(error) or "no connection in time") from None
        except httpx.RequestError as error:
            cause = self._redact(str(error) or type(error).__name__)
            raise ProviderError(ErrorKind.UNAVAILABLE, f"{label} broke off: {cause}") from None
        except (httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            raise self._unreachable(f"the address, proxy or certificates cannot be used: {error}") from None

    async def _exchange(
        self, transport: httpx.AsyncHTTPTransport, label: str, request: Request, timeout: float
    ) -> HttpResponse:
        post = httpx.Request(
            "POST",
            _parsed(self._endpoint.url + request.path),
            content=json.dumps(request.body).encode(),
            headers={**_HEADERS, **self._endpoint.headers, **(request.headers or {})},
            # Sooner than the whole call's timeout, which would blame the model for the network.
            extensions={"timeout": {"connect": min(_CONNECT_SECONDS, timeout * 0.9)}},
        )
        async with aclosing(await transport.handle_async_request(post)) as response:
            if _UNBOUNDED.search(response.headers.get("content-encoding", "")):
                raise ProviderError(
                    ErrorKind.UNREADABLE, f"{label} compressed its reply, which was not asked for"
                )
            received = bytearray()
            async for chunk in response.aiter_bytes():
                received += chunk
                if len(received) > limits.MAX_REPLY_BYTES:
                    message = f"{label} sent more than {limits.MAX_REPLY_BYTES // limits.MB} MB"
                    raise ProviderError(ErrorKind.UNREADABLE, message)
            return HttpResponse(response.status_code, response.headers, bytes(received))

    def _unreachable(self, cause: str) -> ProviderError:
        name, host = self._endpoint.name, urlsplit(self._endpoint.url).netloc
        hint = "Start it with `ollama serve`, or set OLLAMA_HOST." if name == "ollama" else ""
        message = self._redact(f"cannot reach {name} at {host}: {cause}")
        return ProviderError(ErrorKind.UNREACHABLE, message, hint or error_replies.CHECK_ADDRESS)

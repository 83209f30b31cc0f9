"""The HTTP calls to one model provider. Each gives a completion, embeddings or a `ProviderError`."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import httpx

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.llm import prices
from agentgate.llm.credentials import SignInError
from agentgate.llm.error_replies import CHECK_ADDRESS_HINT, explain_error, find_error, format_excerpt
from agentgate.llm.providers.base import ProviderEndpoint
from agentgate.llm.providers.registry import build_whole_url, split_model_name
from agentgate.llm.scheduler import CallScheduler, Clock
from agentgate.llm.types import Completion, Embeddings, Prompt, ProviderError
from agentgate.llm.wires.base import SHAPE_ERRORS, EmbeddingFormat, WireFormat, WireRequest
from agentgate.logs import get_logger
from agentgate.net.errors import REQUEST_ERRORS, ErrorKind
from agentgate.net.http import USER_AGENT, HttpResponse
from agentgate.net.httpx_clients import TransportPool
from agentgate.records.reply import TokenCounts
from agentgate.redact import MASK, Redactor

_T = TypeVar("_T")

logger = get_logger(__name__)

_CONNECT_SECONDS = 4.0
_EMBEDDING_SECONDS = 60.0
# A shorter one is an emulator's placeholder, such as "test", and masking it would change the answer.
_MIN_CREDENTIAL_LENGTH = 16
_DEFAULT_HEADERS = {
    "accept": "*/*",
    # A compressed reply could unpack to far more than our limit before it is measured.
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": USER_AGENT,
}
# Plain gzip, which some gateways send anyway, unpacks one read to a thousand times its size at most.
# Brotli, Zstandard and stacked encodings have no such bound.
_UNBOUNDED_ENCODING = re.compile(r",|\b(?:br|zstd)\b", re.IGNORECASE)
_parse_url = cache(httpx.URL)


class _CallShape(NamedTuple):
    """Calls that agree in all of these are accepted in the same wire format."""

    model: str
    has_tools: bool
    has_schema: bool


class ProviderConnection:
    """Sends requests to one provider. `label` is always the model as the user wrote it, `provider:model`."""

    def __init__(self, endpoint: ProviderEndpoint, redactor: Redactor, clock: Clock) -> None:
        self._endpoint = endpoint
        self._provider = endpoint.provider
        self._redactor = redactor
        self._transports = TransportPool(endpoint.url, endpoint.environment)
        self._scheduler = CallScheduler(endpoint.max_concurrency, clock)
        self._accepted_wires: dict[_CallShape, WireFormat] = {}
        self._fetched_secrets: frozenset[str] = frozenset()

    def prepare(self) -> None:
        """Load the HTTP library, the certificates and the prices. Nothing is sent."""
        with self._transports.acquire():
            if self._provider.price_table_name:
                prices.preload_prices()

    async def complete(self, label: str, prompt: Prompt) -> Completion:
        """Ask the model. If it refuses the wire format, try the fallbacks and remember the one that works."""
        shape = _CallShape(label, bool(prompt.tools), prompt.schema is not None)
        wire = self._accepted_wires.get(shape) or self._provider.choose_wire(split_model_name(label)[1])
        while True:
            try:
                completion = await self._scheduler.run(partial(self._complete_once, wire, label, prompt))
            except ProviderError as error:
                if error.kind not in REQUEST_ERRORS:
                    raise
                fallback = wire.find_fallback(prompt, error)
                if fallback is None:
                    raise
                logger.debug("%s refused the request's format; falling back to %r", label, fallback)
                wire = fallback
            else:
                self._accepted_wires[shape] = wire
                return completion

    async def embed(self, label: str, texts: Sequence[str]) -> Embeddings:
        """Embed the texts in batches. The token count is unknown if that of any batch is."""
        vectors: list[list[float]] = []
        counts: list[TokenCounts | None] = []
        batch_size = self._provider.embedding_batch_size
        for start in range(0, len(texts), batch_size):
            batch = texts[start : start + batch_size]
            batch_vectors, tokens = await self._scheduler.run(partial(self._embed_once, label, batch))
            vectors += batch_vectors
            counts.append(tokens)
        if not all(counts):
            return vectors, None
        return vectors, TokenCounts(label, sum(count.input for count in counts if count), 0)

    async def close(self) -> None:
        await self._transports.close()

    async def _complete_once(self, wire: WireFormat, label: str, prompt: Prompt) -> Completion:
        _, model = split_model_name(label)
        request = wire.build_whole_request(model, prompt)
        response, seconds = await self._post(label, request, prompt.timeout)
        parse = partial(wire.parse_completion, label)
        completion = self._read_response(wire, label, response, parse, wire.parse_failed_generation)
        tokens = completion.tokens
        if tokens and self._provider.is_priced_by_reply:
            tokens = replace(tokens, priced_as=completion.model_version)
        return replace(completion, tokens=tokens, latency_ms=seconds * 1000)

    async def _embed_once(self, label: str, texts: Sequence[str]) -> Embeddings:
        wire = self._provider.wire
        assert isinstance(wire, EmbeddingFormat)

        def parse(body: Json) -> Embeddings:
            vectors, tokens = wire.parse_embeddings(label, body)
            are_usable = all(any(vector) and all(map(canonical.is_number, vector)) for vector in vectors)
            if not are_usable or len(vectors) != len(texts) or len(set(map(len, vectors))) != 1:
                raise ValueError("expected one vector for each text")
            return vectors, tokens

        _, model = split_model_name(label)
        response, _ = await self._post(label, wire.build_embedding_request(model, texts), _EMBEDDING_SECONDS)
        return self._read_response(wire, label, response, parse, lambda error: None)

    def _read_response(
        self,
        wire: WireFormat,
        label: str,
        response: HttpResponse,
        parse: Callable[[Json], _T],
        parse_error_as_result: Callable[[Mapping[str, Json]], _T | None],
    ) -> _T:
        text = response.body.decode(errors="replace")
        # The run's own redactor was made before these were fetched.
        for secret in self._fetched_secrets:
            if len(secret) >= _MIN_CREDENTIAL_LENGTH:
                text = text.replace(secret, MASK)
        try:
            body = canonical.parse(text)
        except ValueError:
            body = None
        error = find_error(response.status, body, text)
        if error is not None:
            result = parse_error_as_result(error)
            if result is not None:
                return result
            key_variable = self._endpoint.key_variable
            raise explain_error(self._provider, wire, label, response, error, key_variable, self._redactor)
        try:
            return parse(body)
        except SHAPE_ERRORS:
            message = f"{label} sent a reply that is not of its API: {format_excerpt(text, self._redactor)}"
            raise ProviderError(ErrorKind.UNREADABLE, message, CHECK_ADDRESS_HINT) from None

    async def _post(self, label: str, request: WireRequest, timeout: float) -> tuple[HttpResponse, float]:
        """Return the response and the seconds that it took. Every network error becomes a `ProviderError`."""
        await self._sign_in()
        try:
            with self._transports.acquire() as transport:
                started = time.perf_counter()
                async with asyncio.timeout(timeout):
                    http_request = await self._build_http_request(request, timeout)
                    response = await _send(transport, label, http_request)
                return response, time.perf_counter() - started
        except TimeoutError:
            raise ProviderError(ErrorKind.TIMED_OUT, f"{label} did not answer within {timeout:g} s") from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise self._build_unreachable_error(str(error) or "no connection in time") from None
        except httpx.RequestError as error:
            cause = self._redactor(str(error) or type(error).__name__)
            raise ProviderError(ErrorKind.UNAVAILABLE, f"{label} broke off: {cause}") from None
        except (httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            cause = f"the address, proxy or certificates cannot be used: {error}"
            raise self._build_unreachable_error(cause) from None

    async def _sign_in(self) -> None:
        credentials = self._endpoint.credentials
        if credentials is None:
            return
        try:
            await credentials.renew()
        except SignInError as error:
            kind = ErrorKind.UNAVAILABLE if error.is_temporary else ErrorKind.AUTH
            message = f"cannot sign in to {self._provider.name}: {format_excerpt(str(error), self._redactor)}"
            raise ProviderError(kind, message, self._provider.sign_in_hint) from None
        if credentials.secrets != self._fetched_secrets:
            self._fetched_secrets = frozenset(credentials.secrets)
            self._redactor.add_secrets(self._fetched_secrets)

    async def _build_http_request(self, request: WireRequest, timeout: float) -> httpx.Request:
        url = build_whole_url(self._endpoint, request)
        body = json.dumps(request.body).encode()
        headers = {**_DEFAULT_HEADERS, **(request.headers or {}), **self._endpoint.headers}
        if self._endpoint.credentials:
            headers |= self._endpoint.credentials.authorize(url, headers, body)
        return httpx.Request(
            "POST",
            _parse_url(url),
            content=body,
            headers=await self._provider.authenticate(self._endpoint, url, headers, body),
            # Connecting must fail before the whole call times out, which would blame the model.
            extensions={"timeout": {"connect": min(_CONNECT_SECONDS, timeout * 0.9)}},
        )

    def _build_unreachable_error(self, cause: str) -> ProviderError:
        host = urlsplit(self._endpoint.url).netloc
        message = self._redactor(f"cannot reach {self._provider.name} at {host}: {cause}")
        hint = self._provider.unreachable_hint or CHECK_ADDRESS_HINT
        return ProviderError(ErrorKind.UNREACHABLE, message, hint)


async def _send(transport: httpx.AsyncHTTPTransport, label: str, request: httpx.Request) -> HttpResponse:
    """Send the request and read its response, up to the limit on a reply's size."""
    async with aclosing(await transport.handle_async_request(request)) as response:
        if _UNBOUNDED_ENCODING.search(response.headers.get("content-encoding", "")):
            message = f"{label} compressed its reply, which was not asked for"
            raise ProviderError(ErrorKind.UNREADABLE, message)
        received = bytearray()
        async for chunk in response.aiter_bytes():
            received += chunk
            if len(received) > limits.MAX_REPLY_BYTES:
                message = f"{label} sent more than {limits.MAX_REPLY_BYTES // limits.MB} MB"
                raise ProviderError(ErrorKind.UNREADABLE, message)
        return HttpResponse(response.status_code, response.headers, bytes(received))

"""The fake providers' server. Each provider has its own path, and accepts only its own key."""

import asyncio
import inspect
import json
import re
import tempfile
import threading
import time
import zlib
from functools import cached_property
from pathlib import Path

from aiohttp import web

from tests.fakes.providers import clouds, streams
from tests.fakes.providers.anthropic import Anthropic
from tests.fakes.providers.azure import Azure
from tests.fakes.providers.bedrock import Bedrock
from tests.fakes.providers.gemini import Gemini
from tests.fakes.providers.ollama import Ollama
from tests.fakes.providers.openai import Compatible, Groq, OpenAI, OpenRouter
from tests.fakes.providers.types import Call, HangUp, Raw, Refuse, Say, Stream
from tests.fakes.providers.vertex import Vertex

_CLOUDS = {"azure": Azure(), "bedrock": Bedrock(), "vertex": Vertex()}
_FORMATS = _CLOUDS | {
    "anthropic": Anthropic(),
    "openai": OpenAI(),
    "gemini": Gemini(),
    "groq": Groq(),
    "ollama": Ollama(),
    "openrouter": OpenRouter(),
    "custom": Compatible(),
}
_KEY_PREFIXES = {
    "anthropic": "sk-ant-",
    "openai": "sk-",
    "gemini": "AIza",
    "groq": "gsk_",
    "openrouter": "sk-or-",
}


def bag_of_words(text):
    """Return a fake embedding, in which texts are as similar as the words that they share."""
    vector = [0.0] * 256
    for word in re.findall(r"\w+", text.lower()) or [""]:
        vector[zlib.crc32(word.encode()) % len(vector)] += 1.0
    return vector


class FakeProviders:
    """A server that fakes every provider. Use it in a `with` block, and give `env` to the code under test.

    `answer(call)` returns text, a dict (sent as JSON), `Say`, `Refuse`, `Raw`, `Stream` or `HangUp`, and
    may be async. `embed(text)` returns a vector, `Refuse` or `Raw`. An exception in either is raised again
    when the block ends, so that a bug in a test is never mistaken for an outage.
    """

    def __init__(self, answer=lambda call: "ok", *, delay=0.0):
        self.answer = answer
        self.embed = bag_of_words
        self.delay = delay
        self.calls: list[Call] = []
        """Every request, the refused ones included."""
        self.most_in_flight = 0
        self.connections = set()
        self.keys = {name: f"{prefix}{name}{'0' * 32}" for name, prefix in _KEY_PREFIXES.items()}
        """Each provider's key. One that is not in here, such as ollama or custom, needs none."""
        self.tokens = [clouds.ACCESS_TOKEN]
        """The bearer tokens that Azure and Vertex accept. Each one that is issued is added."""
        self.token_seconds = 3600
        """How long the next token is said to last."""
        self._folder = None
        self._http2_server = None
        self._in_flight = 0
        self._script_errors = []

    @property
    def env(self):
        """Every provider's base URL and key."""
        return {
            "ANTHROPIC_BASE_URL": f"{self.url}/anthropic",
            "OPENAI_BASE_URL": f"{self.url}/openai/v1",
            "GOOGLE_GEMINI_BASE_URL": f"{self.url}/gemini",
            "GROQ_BASE_URL": f"{self.url}/groq",
            "OLLAMA_HOST": f"{self.url}/ollama",
            "OPENROUTER_BASE_URL": f"{self.url}/openrouter/api/v1",
        } | {f"{name.upper()}_API_KEY": key for name, key in self.keys.items()}

    @property
    def cloud_env(self):
        """The endpoints and dummy credentials of Azure OpenAI, Bedrock and Vertex, for their SDKs."""
        self._folder = self._folder or tempfile.TemporaryDirectory()
        return clouds.build_environment(self.url, Path(self._folder.name))

    @cached_property
    def http2_url(self):
        """Stands in for `url` where the client speaks cleartext HTTP/2."""
        from tests.fakes.providers.http2 import Http2Front

        starting = self._loop.create_server(lambda: Http2Front(self.url), "127.0.0.1", 0)
        self._http2_server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        return f"http://127.0.0.1:{self._http2_server.sockets[0].getsockname()[1]}"

    @property
    def custom_url(self):
        """The `base_url` of a plain OpenAI-compatible server, whose calls have the provider `custom`."""
        return f"{self.url}/custom/v1"

    def script(self, *answers):
        """Give these answers in turn, and the last one from then on."""
        left = list(answers)
        self.answer = lambda call: left.pop(0) if len(left) > 1 else left[0]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exception):
        if self._http2_server:
            self._loop.call_soon_threadsafe(self._http2_server.close)
        if self._folder:
            self._folder.cleanup()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._script_errors:
            raise self._script_errors[0]

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_get("/openai/v1/responses", self._handle_websocket)
        app.router.add_post("/openai/v1/conversations", self._create_conversation)
        app.router.add_post(f"/{{provider:{'|'.join(_FORMATS)}}}/{{rest:.*}}", self._handle)
        app.router.add_route("*", "/tokens/{cloud}", self._issue_token)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _issue_token(self, request):
        """Answer as Google's OAuth endpoint and Azure's managed identity endpoint do."""
        self.tokens.append(f"issued.{request.match_info['cloud']}.{len(self.tokens):024}")
        lifetime = {"expires_in": self.token_seconds, "expires_on": int(time.time()) + self.token_seconds}
        return web.json_response({"access_token": self.tokens[-1], "token_type": "Bearer", **lifetime})

    async def _handle(self, request):
        provider = request.match_info["provider"]
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = Call(provider, request.path_qs.removeprefix(f"/{provider}"), headers, await request.json())
        call.raw_body = await request.read()
        reply = await self._answer_call(request, call)
        if isinstance(reply, HangUp):
            request.transport.abort()
            return web.Response()
        if isinstance(reply, Stream):
            return await streams.send(request, reply)
        return _response(reply)

    async def _handle_websocket(self, request):
        """Answer each `response.create` with the events that the same request would get over HTTP."""
        headers = {name.lower(): value for name, value in request.headers.items()}
        socket = web.WebSocketResponse(max_msg_size=2**26)
        await socket.prepare(request)
        async for message in socket:
            body = message.json()
            assert body.pop("type") == "response.create"
            call = Call("openai", "/v1/responses", headers, body | {"stream": True}, websocket=True)
            reply = await self._answer_call(request, call)
            if isinstance(reply, HangUp):
                request.transport.abort()
            elif isinstance(reply, Stream):
                await streams.send_messages(request, socket, reply)
            else:
                await socket.send_json({"type": "error", "status": reply.status, **reply.body})
        return socket

    async def _create_conversation(self, request):
        return web.json_response({"id": "conv_1", "object": "conversation", "created_at": 1, "metadata": {}})

    async def _answer_call(self, request, call):
        self.calls.append(call)
        self.connections.add(request.transport.get_extra_info("peername"))
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            reply = await self._reply(_FORMATS[call.provider], call)
        except Refuse as refusal:
            reply = _FORMATS[call.provider].refuse(call, refusal)
        except Exception as error:
            self._script_errors.append(error)
            reply = Raw(400, {"error": {"message": f"the test's script raised {error!r}"}})
        finally:
            self._in_flight -= 1
        if not isinstance(reply, HangUp):
            call.status = 200 if isinstance(reply, Stream) else reply.status
        return reply

    async def _reply(self, wire, call):
        if call.provider in self.keys and wire.key(call) != self.keys[call.provider]:
            raise Refuse("auth")
        if call.provider in _CLOUDS and not wire.is_authorized(call, self.tokens):
            raise Refuse("auth")
        try:
            wire.read(call)
        except (KeyError, TypeError, AttributeError) as error:
            raise Refuse("bad_request", f"Missing or malformed field: {error}") from None
        if self.delay:
            await asyncio.sleep(self.delay)
        answer = self.answer(call) if call.texts is None else self._vectors(wire, call)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, Refuse):
            return wire.refuse(call, answer)
        if isinstance(answer, Raw | Stream | HangUp):
            return answer
        if not isinstance(answer, Say):
            answer = Say(answer if isinstance(answer, str) else json.dumps(answer))
        reply = wire.say(call, answer)
        if isinstance(reply, Raw | Stream):
            return reply
        return streams.to_stream(call, reply) or Raw(200, reply)

    def _vectors(self, wire, call):
        vectors = [self.embed(text) for text in call.texts]
        failures = [it for it in vectors if isinstance(it, Refuse | Raw | HangUp)]
        tokens = sum(len(text.split()) for text in call.texts)
        return failures[0] if failures else Raw(200, wire.vectors(call, vectors, tokens))


def _response(reply):
    if not isinstance(reply.body, str | bytes):
        return web.json_response(reply.body, status=reply.status, headers=reply.headers)
    body = reply.body.encode() if isinstance(reply.body, str) else reply.body
    return web.Response(body=body, status=reply.status, headers=reply.headers)

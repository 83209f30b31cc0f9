"""What one exchange with a model says: the tools that it asked for, its tokens, and whose fault it failed."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from urllib.parse import unquote

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.llm import error_replies
from agentgate.llm.providers import PROVIDERS, Endpoint
from agentgate.llm.types import Completion, ProviderError
from agentgate.llm.wires import streamed
from agentgate.llm.wires.anthropic import Anthropic
from agentgate.llm.wires.base import EmbeddingWire, Wire
from agentgate.llm.wires.chat import Chat
from agentgate.llm.wires.gemini import Gemini
from agentgate.llm.wires.ollama import Ollama
from agentgate.llm.wires.responses import Responses
from agentgate.net import http
from agentgate.net.errors import ErrorKind
from agentgate.record import record
from agentgate.redact import Redactor

_Join = Callable[[Sequence[Json]], Json]
# By the path and not the provider, since most providers also speak OpenAI's format. None joins embeddings.
_ENDPOINTS: list[tuple[re.Pattern[str], Wire, _Join | None]] = [
    (re.compile(r"/chat/completions$"), Chat(), streamed.chat),
    (re.compile(r"/responses$"), Responses(), streamed.responses),
    (re.compile(r"/v1/messages$"), Anthropic(), streamed.anthropic),
    (re.compile(r":(?:streamG|g)enerateContent$"), Gemini(), streamed.gemini),
    (re.compile(r"/api/chat$"), Ollama(), streamed.ollama),
    (re.compile(r"/embeddings$"), Chat(), None),
    (re.compile(r":batchEmbedContents$"), Gemini(), None),
    (re.compile(r"/api/embed$"), Ollama(), None),
]
_FREE = re.compile(
    r"(?:/models(?:/[^/:]+)?|count_tokens|:countTokens|/moderations|/api/(?:tags|show|version))$"
)
_MODEL_IN_PATH = re.compile(r"/models/([^/:]+):")
# Calls that the wires do not read: a provider's own tools, and the oldest form of function call.
_OTHER_CALL = re.compile(r"(?<!^function)_call$|_tool_use$")
_AGENTS_OWN = (ErrorKind.BAD_REQUEST, ErrorKind.NO_SUCH_MODEL)
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)


@record
class ModelExchange:
    completion: Completion | None = None
    offered_tools: bool = False
    opaque: bool = False
    """It may have cost anything, and may hold tool calls that were not read."""
    outage: ProviderError | None = None
    closed: bool = False
    """A stream that reached its closing event."""


def read(step: RecordedStep, headers: Mapping[str, str], mask: Redactor) -> ModelExchange:
    request, response = step.request, step.response
    if (endpoint := _endpoint(str(request.get("path")))) is None:
        return ModelExchange()
    wire, join, model = endpoint
    sent = request["body"] if isinstance(request.get("body"), dict) else {}
    label = f"{step.name}:{model or sent.get('model', '')}"
    provider = PROVIDERS.get(step.name)
    if failed := _failure(step, provider.wire if provider else Chat(), label, headers, mask):
        return failed
    if wire is None or not sent:
        return ModelExchange(opaque=True)
    try:
        if join is None:
            assert isinstance(wire, EmbeddingWire)
            return ModelExchange(Completion("", tokens=wire.embeddings(label, response.body)[1]))
        events = _events(response)
        body = response.body if events is None else join(events)
        if body is None and response.end == "open":
            return ModelExchange(opaque=True)
        if body is None and (response.end or events is not None):
            raise ProviderError(ErrorKind.UNAVAILABLE, f"{label} broke off in the middle of its answer")
        return ModelExchange(
            wire.completion(label, body), bool(sent.get("tools")), _hides_calls(body), closed=True
        )
    except ProviderError as error:
        return ModelExchange(opaque=True, outage=error)
    except _MISSHAPEN:
        return ModelExchange(opaque=True)


@lru_cache(256)
def _endpoint(path: str) -> tuple[Wire | None, _Join | None, str] | None:
    """How to read its answers, and the model that it names. None if it costs nothing."""
    path = path.partition("?")[0]
    if _FREE.search(path):
        return None
    wire, join = next(((w, j) for pattern, w, j in _ENDPOINTS if pattern.search(path)), (None, None))
    return wire, join, unquote(named[1]) if (named := _MODEL_IN_PATH.search(path)) else ""


def _events(response: RecordedResponse) -> list[Json] | None:
    if response.events is not None:
        return [event.data for event in response.events if isinstance(event.data, dict)]
    # Without `alt=sse`, Gemini streams one JSON array.
    return response.body if isinstance(response.body, list) else None


def _failure(
    step: RecordedStep, wire: Wire, label: str, headers: Mapping[str, str], mask: Redactor
) -> ModelExchange | None:
    response, status = step.response, step.response.status or 0
    if 300 <= status < 400:
        return ModelExchange(opaque=True)
    if status < 300 and isinstance(response.body, dict) and not response.body.get("error"):
        return None
    text = canonical.to_json(response.body) if response.text is None else response.text
    errors = (
        error_replies.error_in(status, body, text) for body in (response.body, *(_events(response) or ()))
    )
    error = next(filter(None, errors), None)
    if error is None:
        return None
    if wire.botched(error):
        return ModelExchange(opaque=True)
    key = provider.usual_key if (provider := PROVIDERS.get(step.name)) else ""
    endpoint = Endpoint(step.name, wire, "", key, {}, None)
    explained = error_replies.explain(
        endpoint, wire, label, http.HttpResponse(status, headers, b""), error, mask
    )
    return ModelExchange(opaque=status < 300, outage=None if explained.kind in _AGENTS_OWN else explained)


def _hides_calls(body: Json) -> bool:
    items = [*(body.get("output") or ()), *(body.get("content") or ())]
    return (
        any(_OTHER_CALL.search(item["type"]) for item in items)
        or any(choice["message"].get("function_call") for choice in body.get("choices") or ())
        or body.get("status") in ("queued", "in_progress")
    )

"""Parses one request to a model and its response into the tools asked for, the tokens and any outage."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.llm import error_replies
from agentgate.llm.providers.base import CustomProvider, Provider
from agentgate.llm.providers.registry import PROVIDERS, find_completion_format, find_embedding_format
from agentgate.llm.types import Completion, ProviderError
from agentgate.llm.wires.base import SHAPE_ERRORS, EmbeddingFormat, WireFormat
from agentgate.net import http
from agentgate.net.errors import REQUEST_ERRORS, ErrorKind
from agentgate.record import record
from agentgate.redact import Redactor

_FREE = re.compile(
    r"(?:/models(?:/[^/:]+)?|count_tokens|:countTokens|/moderations|/api/(?:tags|show|version))$"
)
_MODEL_IN_PATH = re.compile(r"/models/([^/:]+):")
# Calls that the wires do not read: a provider's own tools, and the oldest form of function call.
_OTHER_CALL = re.compile(r"(?<!^function)_call$|_tool_use$")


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
    completion_wire, embedding_wire, model = endpoint
    sent = request["body"] if isinstance(request.get("body"), dict) else {}
    label = f"{step.name}:{model or sent.get('model', '')}"
    provider = PROVIDERS.get(step.name) or CustomProvider(step.name)
    if failed := _failure(step, provider, label, headers, mask):
        return failed
    try:
        if sent and embedding_wire:
            return ModelExchange(
                Completion("", tokens=embedding_wire.parse_embeddings(label, response.body)[1])
            )
        if not sent or completion_wire is None:
            return ModelExchange(opaque=True)
        events = _events(response)
        body = response.body if events is None else completion_wire.join_stream(events)
        if body is None and response.end == "open":
            return ModelExchange(opaque=True)
        if body is None and (response.end or events is not None):
            raise ProviderError(ErrorKind.UNAVAILABLE, f"{label} broke off in the middle of its answer")
        completion = completion_wire.parse_completion(label, body)
        return ModelExchange(completion, bool(sent.get("tools")), _hides_calls(body), closed=True)
    except ProviderError as error:
        return ModelExchange(opaque=True, outage=error)
    except SHAPE_ERRORS:
        return ModelExchange(opaque=True)


@lru_cache(256)
def _endpoint(path: str) -> tuple[WireFormat | None, EmbeddingFormat | None, str] | None:
    """How to read its answers, and the model that it names. None if it costs nothing."""
    path = path.partition("?")[0]
    if _FREE.search(path):
        return None
    named = _MODEL_IN_PATH.search(path)
    return find_completion_format(path), find_embedding_format(path), unquote(named[1]) if named else ""


def _events(response: RecordedResponse) -> list[Json] | None:
    if response.events is not None:
        return [event.data for event in response.events if isinstance(event.data, dict)]
    # Without `alt=sse`, Gemini streams one JSON array.
    return response.body if isinstance(response.body, list) else None


def _failure(
    step: RecordedStep, provider: Provider, label: str, headers: Mapping[str, str], mask: Redactor
) -> ModelExchange | None:
    response, status = step.response, step.response.status or 0
    if 300 <= status < 400:
        return ModelExchange(opaque=True)
    if status < 300 and isinstance(response.body, dict) and not response.body.get("error"):
        return None
    text = canonical.to_json(response.body) if response.text is None else response.text
    errors = (
        error_replies.find_error(status, body, text) for body in (response.body, *(_events(response) or ()))
    )
    error = next(filter(None, errors), None)
    if error is None:
        return None
    if provider.wire.parse_failed_generation(error):
        return ModelExchange(opaque=True)
    reply = http.HttpResponse(status, headers, b"")
    key_variable = provider.required_key_variable
    explained = error_replies.explain_error(provider, provider.wire, label, reply, error, key_variable, mask)
    return ModelExchange(opaque=status < 300, outage=None if explained.kind in REQUEST_ERRORS else explained)


def _hides_calls(body: Json) -> bool:
    items = [*(body.get("output") or ()), *(body.get("content") or ())]
    return (
        any(_OTHER_CALL.search(item["type"]) for item in items)
        or any(choice["message"].get("function_call") for choice in body.get("choices") or ())
        or body.get("status") in ("queued", "in_progress")
    )

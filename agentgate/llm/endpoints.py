"""The one table of model APIs' endpoints, which says what a captured request is and who can read it.

The path decides and not the host, since gateways and clouds serve the same formats at any address.
"""

import re
from enum import StrEnum
from functools import lru_cache

from agentgate.canonical import Json
from agentgate.llm.providers.registry import PROVIDERS, find_model_in_path
from agentgate.llm.wires.base import EmbeddingFormat, WireReader
from agentgate.record import record


class EndpointKind(StrEnum):
    """What a call to an endpoint can do."""

    COMPLETION = "completion"
    EMBEDDING = "embedding"
    UNPRICED = "unpriced"
    """It runs a model that cannot call tools, such as one for speech. Its cost is unknown."""
    HARMLESS = "harmless"
    """It runs no model, like uploading a file or counting tokens."""
    UNREAD = "unread"
    """It runs a model that may call tools, in a format that no wire reads."""


@record
class ModelEndpoint:
    """What is known of a request from its method and path."""

    kind: EndpointKind
    wire: WireReader | None = None
    """The format that reads a completion or an embedding."""
    model: str = ""
    """The model, where the path names it."""
    is_optional: bool = False
    """Agents carry on without it, as with telemetry, probes and cleaning up, so its failure is no outage."""


_ID = "[^/:]+"
_UNREAD_PATHS = (
    rf"/threads/(?:{_ID}/)?runs(?:/.*)?",
    rf"/(?:responses|interactions|chat/completions)/{_ID}",
    r"/realtime(?:/calls)?",
    r"/batches(?:/.*)?|:batchGenerateContent",
    r"[./]BidiGenerateContent\w*",
    r":(?:rawPredict|streamRawPredict|streamQuery)|/reasoningEngines/[^/]+:query",
    rf"/flows/{_ID}/aliases/{_ID}",
    r"/retrieveAndGenerate(?:Stream)?|/runtimes/.+/invocations",
    r"/model/.+/(?:invoke|converse)[a-z-]*",
)
_UNPRICED_PATHS = (
    r"(?<!/chat)/completions|/v1/complete|/api/generate|/responses/compact",
    r"/audio/(?:speech|transcriptions|translations)|/images/(?:generations|edits|variations)",
    r":embedContent|/api/embeddings|/rerank",
    rf"/guardrail/[^/]+/version/{_ID}/apply|/guardrail-checks/invoke|/knowledgebases/[^/]+/retrieve",
    r":retrieveContexts|/models/(?:imagen|veo)[^/]*:predict\w*",
)
_HARMLESS_PATHS = (
    rf"/models(?:/{_ID})?|/api/(?:tags|show|version|ps)|/moderations",
    r"/count[_-]tokens|:co(?:unt|mpute)Tokens|/responses/input_tokens",
    rf"/(?:responses|interactions)/{_ID}/(?:input_items|cancel)",
    rf"/conversations(?:/{_ID}(?:/items(?:/{_ID})?)?)?",
    rf"/files(?:/{_ID}(?:/content|:download)?)?|/uploads(?:/{_ID}/(?:parts|complete|cancel))?",
    rf"/(?:vector_stores|containers|cachedContents|fileSearchStores|skills)(?:/{_ID})*",
    r"/traces/ingest",
    r"/count-tokens:rawPredict|:findNeighbors",
)
# The harmless endpoints that hold what an answer is built from.
_NEEDED_STATE = re.compile(r"/(?:conversations|files|uploads|vector_stores|containers)(?:/|$)")
_CONVERSATION_KEYS = ("messages", "input", "contents", "prompt", "previous_response_id", "conversation")
# Messaging and survey services have these paths too, and only a model's request has one of these keys.
_COMMON_PATH = re.compile(r"/(?:messages|responses|interactions)/?(?:\?|$)")
_MODEL_ONLY_KEYS = (
    "model",
    "tools",
    "prompt",
    "max_tokens",
    "previous_response_id",
    "instructions",
    "agent",
    "agent_reference",
)


def _compile_endings(*patterns: str) -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(patterns)})$")


@lru_cache(1)
def _list_endpoints() -> list[tuple[re.Pattern[str], EndpointKind, WireReader | None]]:
    """Return the table, in which the first match wins."""
    wires = [wire for provider in PROVIDERS.values() for wire in (provider.wire, *provider.other_wires)]
    completions = {wire.completion_path: wire for wire in reversed(wires)}
    embeddings = {wire.embedding_path: wire for wire in reversed(wires) if isinstance(wire, EmbeddingFormat)}
    return [
        *((_compile_endings(path), EndpointKind.COMPLETION, wire) for path, wire in completions.items()),
        *((_compile_endings(path), EndpointKind.EMBEDDING, wire) for path, wire in embeddings.items()),
        (_compile_endings(*_UNPRICED_PATHS), EndpointKind.UNPRICED, None),
        (_compile_endings(*_HARMLESS_PATHS), EndpointKind.HARMLESS, None),
        (_compile_endings(*_UNREAD_PATHS), EndpointKind.UNREAD, None),
    ]


@lru_cache(256)
def find_endpoint(path: str, method: str = "POST") -> ModelEndpoint | None:
    """Return what a request is if it goes to a model API, or None for a path that no such API has.

    Other services have paths such as `/responses` and `/files` too. At an address that is not known to be a
    provider's, also ask `is_model_request`.
    """
    path = path.partition("?")[0].rstrip("/")
    for pattern, kind, wire in _list_endpoints():
        if not pattern.search(path):
            continue
        if method == "DELETE":
            return ModelEndpoint(EndpointKind.HARMLESS, is_optional=True)
        if kind is EndpointKind.HARMLESS:
            return ModelEndpoint(kind, is_optional=not _NEEDED_STATE.search(path))
        return ModelEndpoint(kind, wire, find_model_in_path(path))
    return None


def is_model_request(path: str, body: Json) -> bool:
    """Whether a request to an unfamiliar address is meant for a model, going by its path and JSON body.

    If it is and `find_endpoint` does not know the path, it is a model call that cannot be read. `body` is
    None if it could not be seen.
    """
    endpoint = find_endpoint(path)
    if endpoint and endpoint.model and endpoint.kind is not EndpointKind.HARMLESS:
        return True
    is_inference = endpoint is not None and endpoint.kind is not EndpointKind.HARMLESS
    if not isinstance(body, dict):
        return is_inference
    has_conversation = any(key in body for key in _CONVERSATION_KEYS)
    if is_inference and _COMMON_PATH.search(path):
        return any(key in body for key in _MODEL_ONLY_KEYS) or _has_chat_messages(body)
    if endpoint is None and "tools" in body and ("model" in body or "message" in body):
        return True
    if is_inference:
        return has_conversation or "model" in body or "assistant_id" in body or "inputText" in body
    return endpoint is None and has_conversation and ("model" in body or "tools" in body)


def _has_chat_messages(body: dict[str, Json]) -> bool:
    """A hosted agent, or a gateway that chooses the model, is sent only the conversation."""
    messages = body.get("messages") or body.get("input")
    return isinstance(messages, list) and any(isinstance(it, dict) and "role" in it for it in messages)

"""Splits a model request, in any provider's format, into named parts, and digests each of them.

Every field of the body and every header lands in some part, unless it is listed here as one that no model
sees. The names serve only the report, so a part that is named wrongly is still compared. Unlike in a
recording, the order of keys and the spacing of JSON text count, because a model reads them.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from pydantic_core import to_json

from agentgate.canonical import Json
from agentgate.llm.providers.registry import KEY_HEADERS, find_model_in_path
from agentgate.llm.tapes import hidden_state
from agentgate.phrase import truncate
from agentgate.record import record
from agentgate.records.patterns import MASKED_TEXT, apply_masks, compile_pattern
from agentgate.records.tape import Doubt, NotReusable, PartKind, PartName, RequestPart

# These say how a request travels, which library sent it, or which request it is.
_TRANSPORT_HEADER = re.compile(
    r"host|connection|keep-alive|te|expect|accept-encoding|content-(?:length|encoding)|transfer-encoding"
    r"|user-agent|x-(?:amz|ms)-user-?agent|x-goog-api-client|sec-fetch-mode|proxy-connection"
    r"|x-stainless-(?!(?:read-)?timeout$)[\w-]+|idempotency-key|(?:x-(?:ms-)?(?:client-)?)?request-id"
    r"|x-correlation-id|x-amz-(?:date|content-sha256)|amz-sdk-[\w-]+|x-amzn-trace-id|x-agentgate-trial"
    r"|traceparent|tracestate|baggage|sentry-trace|b3|x-b3-\w+|x-datadog-[\w-]+|x-cloud-trace-context"
    r"|newrelic|cookie|proxy-authorization|x-amz-security-token|:\w+"
)
# These label a request for the provider's logs and caches. A gateway may also route by the second group.
_ID_FIELDS = ("user", "safety_identifier", "prompt_cache_key")
_LABEL_FIELDS = ("metadata", "labels", "requestMetadata")
# Providers refuse one label or another that is longer than these.
_LABEL_LIMITS = (64, 256, 512)
_PORTABLE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_CONVERSATION_FIELDS = ("messages", "input", "contents")
_EMBEDDED_FIELDS = (*_CONVERSATION_FIELDS, "content", "requests", "instances", "inputText", "texts")
_TOOL_FIELDS = ("tools", "functions")
_TOOL_GROUPS = ("functionDeclarations", "function_declarations")
_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId")
_CALL_HOLDERS = ("functionCall", "function_call", "toolUse")
_RESULT_HOLDERS = ("functionResponse", "function_response", "toolResult")
_CALL_TYPES = ("tool_use", "function_call", "custom")
_BLOCK_LISTS = ("content", "parts")
_KINDS_BY_ROLE = {
    "system": PartKind.SYSTEM,
    "developer": PartKind.SYSTEM,
    "assistant": PartKind.REPLY,
    "model": PartKind.REPLY,
}
_MAX_NAME_LENGTH = 80
_REMEMBERED_CONVERSATIONS = 4


@record
class ModelRequest:
    """A request to a model, without its credentials."""

    url: str
    headers: Mapping[str, str]
    """They have lower-case names. Those in `KEY_HEADERS` are not looked at."""
    body: Mapping[str, Json]
    is_conversation: bool = True
    """It is false for an embedding or a moderation."""
    key_source: Json = None
    """Says how the key is given, without its value."""
    model_in_path: str = ""
    """The model or deployment, if it is known that the URL names it."""


class _InDoubt(Exception):
    def __init__(self, doubt: Doubt, subject: str) -> None:
        self.reason = NotReusable(doubt, truncate(subject, _MAX_NAME_LENGTH))


@dataclass(slots=True)
class _SplitConversation:
    """The messages of an earlier request. The next one usually begins with them."""

    length: int = 0
    serialized: bytes = b"[]"
    parts: list[RequestPart] = field(default_factory=list)
    call_numbers: dict[str, int] = field(default_factory=dict)
    """Call ids are numbered as they first appear, because some frameworks make up new ones in every run."""
    tool_names: dict[int, str] = field(default_factory=dict)


class RequestSplitter:
    """Splits the requests of one trial. Whatever a request repeats of an earlier one is not split again."""

    def __init__(
        self, hosts: tuple[str, ...], masks: Sequence[str], placeholders: Mapping[str, str] | None = None
    ) -> None:
        self._placeholders = {} if placeholders is None else placeholders
        self._hosts = hosts
        self._masks = [compile_pattern(mask) for mask in masks]
        self._conversations: list[_SplitConversation] = []
        self._parts_by_field: dict[tuple[str, bytes], list[RequestPart]] = {}
        self._replies: list[str] = []
        self._known_ids: set[str] = set()

    def note_reply(self, reply: str) -> None:
        """Remember a reply of this trial, since a later request may refer to it by its id."""
        self._replies.append(reply)

    def split(self, request: ModelRequest) -> tuple[RequestPart, ...] | NotReusable:
        """Return a request's parts, or why no tape may answer it."""
        try:
            return tuple(self._split(request))
        except _InDoubt as in_doubt:
            return in_doubt.reason
        except TimeoutError:
            return NotReusable(Doubt.MASKS)

    def _split(self, request: ModelRequest) -> list[RequestPart]:
        url, body = urlsplit(request.url), request.body
        host, port = url.hostname or "", url.port or {"https": 443}.get(url.scheme, 80)
        if not hidden_state.is_reusable_host(url.scheme, host, port, self._hosts):
            raise _InDoubt(Doubt.UNLISTED_HOST, f"{host}:{port}")
        path_model = request.model_in_path or find_model_in_path(url.path)
        model = f"{path_model} {body.get('model') or ''}".strip()
        if setting := hidden_state.find_stored_setting(url.path, model, request.headers, body):
            raise _InDoubt(Doubt.HIDDEN_STATE, setting)
        path = unquote(url.path).replace(path_model, "", 1)
        parts = [
            _digest_part(PartKind.ADDRESS, "", [url.scheme, host, port, path, url.query]),
            _digest_part(PartKind.MODEL, "", [path_model, body.get("model")]),
            _digest_part(PartKind.KEY, "", request.key_source),
        ]
        for name, value in sorted(request.headers.items()):
            if name not in KEY_HEADERS and not _TRANSPORT_HEADER.fullmatch(name):
                parts += self._split_setting(PartKind.HEADER, name, value)
        for name in sorted(body.keys() - {"model"}):
            is_label = name in _ID_FIELDS or (name in _LABEL_FIELDS and hidden_state.is_hosted(host))
            value = _describe_shape(body[name]) if is_label else body[name]
            if request.is_conversation and name in _CONVERSATION_FIELDS:
                messages = value if isinstance(value, list) else [value]
                self._require_own_ids(body, messages if name == "input" else ())
                parts.append(_digest_part(PartKind.PARAMETER, name, isinstance(value, list)))
                parts += self._split_conversation(messages)
            elif not request.is_conversation and name in _EMBEDDED_FIELDS:
                parts.append(self._digest_text(PartKind.INPUT, "", value, place=name))
            else:
                parts += self._split_field(name, value)
        self._require_own_ids(body, ())
        return parts

    def _require_own_ids(self, body: Mapping[str, Json], messages: Sequence[Json]) -> None:
        """A stored response is no hidden state if this trial received it, since the tape holds it too."""
        for name, stored_id in hidden_state.list_continued_ids(body, messages):
            if stored_id in self._known_ids:
                continue
            if not any(f'"{stored_id}"' in reply for reply in reversed(self._replies)):
                raise _InDoubt(Doubt.HIDDEN_STATE, name)
            self._known_ids.add(stored_id)

    def _split_field(self, name: str, value: Json) -> list[RequestPart]:
        key = (name, to_json(value))
        if key not in self._parts_by_field:
            self._parts_by_field[key] = list(self._split_new_field(name, value))
        return self._parts_by_field[key]

    def _split_new_field(self, name: str, value: Json) -> Iterator[RequestPart]:
        if name in _SYSTEM_FIELDS:
            yield self._digest_text(PartKind.SYSTEM, "", value, place=name)
        elif name in _TOOL_FIELDS and isinstance(value, list) and value:
            for tool in _list_tools(value):
                yield self._digest_text(PartKind.TOOL, _find_tool_name(tool), tool, place=name)
        elif name == "toolConfig" and isinstance(value, dict) and "tools" in value:
            yield from self._split_new_field("tools", value["tools"])
            yield from self._split_setting(PartKind.PARAMETER, name, value | {"tools": None})
        elif name.lower().endswith(("config", "options")) and isinstance(value, dict) and value:
            for inner in sorted(value):
                yield from self._split_setting(PartKind.PARAMETER, f"{name}.{inner}", value[inner])
        else:
            yield from self._split_setting(PartKind.PARAMETER, name, value)

    def _split_setting(self, kind: PartKind, name: str, value: Json) -> list[RequestPart]:
        """A mask for dates must not hide a new API version, so it has to match all of `name: value`."""
        if self._masks:
            line = f"{name}: {value if isinstance(value, str) else to_json(value).decode()}"
            if apply_masks(line, self._masks) == MASKED_TEXT:
                value = MASKED_TEXT
        return [_digest_part(kind, name, value)]

    def _split_conversation(self, messages: list[Json]) -> list[RequestPart]:
        known = self._take_known_start(messages)
        for message in messages[known.length :]:
            known.parts += self._split_message(message, known)
        known.length, known.serialized = len(messages), to_json(messages)
        self._conversations = [known, *self._conversations[: _REMEMBERED_CONVERSATIONS - 1]]
        return known.parts

    def _take_known_start(self, messages: list[Json]) -> _SplitConversation:
        for position, known in enumerate(self._conversations):
            if known.length <= len(messages) and to_json(messages[: known.length]) == known.serialized:
                return self._conversations.pop(position)
        return _SplitConversation()

    def _split_message(self, message: Json, known: _SplitConversation) -> Iterator[RequestPart]:
        """Yield a part for each tool's result in a message, and one for the rest of it."""
        if not isinstance(message, dict):
            yield self._digest_text(PartKind.MESSAGE, "", message)
            return
        message, result_of = _number_call(message, known)
        if result_of is not None:
            yield self._digest_text(PartKind.RESULT, result_of, message)
            return
        for key in (*_BLOCK_LISTS, "tool_calls"):
            if isinstance(message.get(key), list):
                blocks = [_number_call(block, known) for block in message[key]]
                for block, name in blocks:
                    if name is not None:
                        yield self._digest_text(PartKind.RESULT, name, block)
                message = message | {key: [block if name is None else None for block, name in blocks]}
        default = PartKind.MESSAGE if "role" in message or "parts" in message else PartKind.REPLY
        yield self._digest_text(_KINDS_BY_ROLE.get(str(message.get("role")), default), "", message)

    def _digest_text(self, kind: PartKind, name: str, value: Json, place: str = "") -> RequestPart:
        """Digest something that the model reads, with `replay.masks` applied."""
        serialized = to_json(value)
        if reference := hidden_state.find_reference(value, serialized):
            raise _InDoubt(Doubt.HIDDEN_STATE, reference)
        if self._masks:
            serialized = to_json(apply_masks(value, self._masks))
        for text, placeholder in self._placeholders.items():
            serialized = serialized.replace(text.encode(), placeholder.encode())
        return _digest_bytes(kind, name, place.encode() + serialized)


def _digest_part(kind: PartKind, name: str, value: Json) -> RequestPart:
    return _digest_bytes(kind, name, to_json(value))


def _digest_bytes(kind: PartKind, name: str, data: bytes) -> RequestPart:
    digest = hashlib.sha256(to_json([kind.value, name]) + data).hexdigest()[:32]
    return RequestPart(PartName(kind, name if len(name) <= _MAX_NAME_LENGTH else ""), digest)


def _describe_shape(label: Json) -> Json:
    """Return what a provider may refuse in a label: its keys, its types, and the limits that it is past."""
    if isinstance(label, dict):
        return {key: _describe_shape(label[key]) for key in sorted(label)}
    if isinstance(label, str):
        return sum(len(label) > limit for limit in _LABEL_LIMITS)
    return type(label).__name__


def _describe_call_id(call_id: str, number: int) -> Json:
    """Return what stands for an id. One that a provider may refuse is not equal to one that it takes."""
    return [number, bool(_PORTABLE_CALL_ID.fullmatch(call_id))]


def _list_tools(tools: list[Json]) -> Iterator[Json]:
    """Yield each tool. Google's come in groups, and what is left of a group is yielded too."""
    for tool in tools:
        group = next((key for key in _TOOL_GROUPS if isinstance(tool, dict) and key in tool), None)
        if group and isinstance(tool[group], list):
            yield tool | {group: None}
            yield from tool[group]
        else:
            yield tool


def _find_tool_name(tool: Json) -> str:
    """Return the name in a tool's definition or call, which some formats put one level down."""
    if not isinstance(tool, dict):
        return ""
    holders = (tool, tool.get("function"), tool.get("custom"), tool.get("toolSpec"))
    names = (holder.get("name") or holder.get("tool_name") for holder in holders if isinstance(holder, dict))
    return next((name for name in names if isinstance(name, str)), "")


def _number_call(item: Json, known: _SplitConversation) -> tuple[Json, str | None]:
    """Return a message or block with its call id as a number and, if it is a result, the tool's name."""
    if not isinstance(item, dict):
        return item, None
    holder = next((key for key in (*_CALL_HOLDERS, *_RESULT_HOLDERS) if isinstance(item.get(key), dict)), "")
    fields = item[holder] if holder else item
    kind = str(item.get("type"))
    is_result = (
        holder in _RESULT_HOLDERS
        or item.get("role") in ("tool", "function")
        or kind.endswith(("_result", "_call_output"))
    )
    id_keys = (*_CALL_IDS, "id") if holder or kind in _CALL_TYPES or "function" in item else _CALL_IDS
    id_key = next((key for key in id_keys if isinstance(fields.get(key), str) and fields[key]), None)
    name = _find_tool_name(fields)
    # The id of a call that only the server remembers is all that ties the result to it, so it stays.
    if id_key and (not is_result or fields[id_key] in known.call_numbers):
        number = known.call_numbers.setdefault(fields[id_key], len(known.call_numbers))
        if not is_result:
            known.tool_names[number] = name
        name = name or known.tool_names.get(number, "")
        fields = fields | {id_key: _describe_call_id(fields[id_key], number)}
        item = item | {holder: fields} if holder else fields
    return item, name if is_result else None

"""The stored form of a tape: JSON in which each part stands once, however many requests repeat it."""

import re
from functools import cache
from typing import Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from agentgate import limits
from agentgate.records.spec import Count, spec
from agentgate.records.tape import PartKind, PartName, RequestPart, Tape, TapedCall

FORMAT = "agentgate-tape"
VERSION = 1
"""Raise it whenever requests are split or digested in another way. A tape of another version is not used."""
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+")


@spec
class _StoredCall:
    parts: tuple[Count, ...]
    reply: str
    content_type: str
    echoed: tuple[str, ...]
    ms: Count
    waited_ms: Count
    events_ms: tuple[Count, ...]
    headers: tuple[tuple[str, str], ...]
    key_variables: tuple[str, ...]


@spec
class _StoredTape:
    format: Literal["agentgate-tape"]
    version: int
    masks: str
    key_variables: tuple[str, ...]
    parts: tuple[tuple[PartKind, str, str], ...]
    turns: tuple[tuple[_StoredCall, ...], ...]


def encode_tape(tape: Tape) -> bytes:
    """Return the bytes to store. They compress well."""
    parts = {part.digest: part for calls in tape.turns for call in calls for part in call.parts}
    positions = {digest: position for position, digest in enumerate(parts)}
    turns = [
        [
            {
                "parts": [positions[part.digest] for part in call.parts],
                "reply": call.reply,
                "content_type": call.content_type,
                "echoed": call.echoed,
                "ms": call.ms,
                "waited_ms": call.waited_ms,
                "events_ms": call.events_ms,
                "headers": call.headers,
                "key_variables": call.key_variables,
            }
            for call in calls
        ]
        for calls in tape.turns
    ]
    return to_json(
        {
            "format": FORMAT,
            "version": VERSION,
            "masks": tape.masks,
            "key_variables": tape.key_variables,
            "parts": [(part.name.kind.value, part.name.name, part.digest) for part in parts.values()],
            "turns": turns,
        }
    )


def decode_tape(data: bytes) -> Tape:
    """Return the tape in these bytes. Raises `ValueError` if they are damaged or of another version."""
    if len(data) > limits.MAX_TAPE_BYTES * 4:
        raise ValueError("the tape is too large")
    stored = _build_adapter().validate_json(data)
    if stored.version != VERSION:
        raise ValueError(f"the tape has version {stored.version}")
    parts = [RequestPart(PartName(kind, name), digest) for kind, name, digest in stored.parts]
    turns = tuple(tuple(_restore_call(call, parts) for call in calls) for calls in stored.turns)
    if not any(turns):
        raise ValueError("the tape has no calls")
    return Tape(turns, stored.masks, stored.key_variables)


def is_valid_header(name: str, value: str) -> bool:
    """Return whether a header can be sent to an agent as it is."""
    return bool(_HEADER_NAME.fullmatch(name)) and value.isascii() and value.isprintable()


def _restore_call(call: _StoredCall, parts: list[RequestPart]) -> TapedCall:
    if not call.parts or max(call.parts) >= len(parts):
        raise ValueError("a call of the tape refers to a part that it does not have")
    if not all(is_valid_header(*header) for header in (("content-type", call.content_type), *call.headers)):
        raise ValueError("a call of the tape has a header that HTTP does not allow")
    own_parts = tuple(map(parts.__getitem__, call.parts))
    return TapedCall(
        own_parts,
        call.reply,
        call.content_type,
        call.echoed,
        call.ms,
        call.waited_ms,
        call.events_ms,
        call.headers,
        call.key_variables,
    )


@cache
def _build_adapter() -> TypeAdapter[_StoredTape]:
    return TypeAdapter(_StoredTape)

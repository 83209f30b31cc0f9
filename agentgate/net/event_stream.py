"""Reads and writes AWS's binary event stream, in which Bedrock streams its replies.

A message is two big-endian lengths and their CRC-32, typed headers, a payload, and a CRC-32 of it all.
botocore only reads the format, and an agent that is written in Node must be observable without it.

Each message becomes JSON, so that it can be read, redacted and stored. An event is `{its type: payload}`, as
boto3 shows it. The base64 `bytes` of a chunk become `json` or `text`. A failure is `{"error": {...}}`, with
the `code` that it would have had as an HTTP status.
"""

import base64
import struct
import zlib
from collections.abc import Iterator, Mapping

from agentgate import canonical
from agentgate.canonical import Json

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CHECKSUM_SIZE = 4
_BYTES_TYPE = 6
_STRING_TYPE = 7
_FIXED_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_STATUS_BY_EXCEPTION = {
    "validationexception": 400,
    "conflictexception": 400,
    "accessdeniedexception": 403,
    "resourcenotfoundexception": 404,
    # An agent's own Lambda function failed, which may well be the change under test.
    "dependencyfailedexception": 400,
    "throttlingexception": 429,
    "servicequotaexceededexception": 429,
    "modelnotreadyexception": 429,
    "serviceunavailableexception": 503,
}


def decode_events(data: bytes) -> list[tuple[dict[str, Json], int]]:
    """Return each whole message and the offset at which it ends. Raises `ValueError` for a corrupt one.

    A last message that was cut off is left out.
    """
    events = list(_decode_messages(data))
    _parse_chunks([event["chunk"] for event, _ in events if "chunk" in event])
    return events


def is_event(value: Json) -> bool:
    """Whether `encode_event` can write a value, which may have been edited by hand."""
    try:
        encode_event(value)
    except (AttributeError, LookupError, TypeError, ValueError, struct.error):
        return False
    return True


def encode_event(event: Mapping[str, Json]) -> bytes:
    """Return the message for an event that `decode_events` gave."""
    [(name, payload)] = event.items()
    headers = {":message-type": "event", ":event-type": name}
    if name == "error":
        headers = {":message-type": "exception", ":exception-type": payload["type"]}
        payload = {key: value for key, value in payload.items() if key not in ("type", "code")}
    elif name == "chunk":
        payload = _pack_chunk(payload)
    packed = b"".join(map(_encode_header, (headers | {":content-type": "application/json"}).items()))
    body = canonical.to_json(payload).encode()
    lengths = struct.pack(">II", _PRELUDE.size + len(packed) + len(body) + _CHECKSUM_SIZE, len(packed))
    message = lengths + zlib.crc32(lengths).to_bytes(_CHECKSUM_SIZE) + packed + body
    return message + zlib.crc32(message).to_bytes(_CHECKSUM_SIZE)


def _decode_messages(data: bytes) -> Iterator[tuple[dict[str, Json], int]]:
    start = 0
    while len(data) - start >= _PRELUDE.size:
        size, headers_size, checksum = _PRELUDE.unpack_from(data, start)
        payload_start = _PRELUDE.size + headers_size
        if checksum != zlib.crc32(data[start : start + 8]) or size < payload_start + _CHECKSUM_SIZE:
            raise ValueError("a message's lengths are corrupt")
        message = data[start : start + size]
        if len(message) < size:
            return
        if int.from_bytes(message[-_CHECKSUM_SIZE:]) != zlib.crc32(message[:-_CHECKSUM_SIZE]):
            raise ValueError("a message is corrupt")
        start += size
        headers = _decode_headers(message[_PRELUDE.size : payload_start])
        yield _to_event(headers, message[payload_start:-_CHECKSUM_SIZE]), start


def _decode_headers(data: bytes) -> dict[str, str]:
    """Return the headers that hold text. Bedrock's meaning is in no others."""
    headers = {}
    while data:
        name_end = 1 + data[0]
        if name_end >= len(data):
            raise ValueError("a header has no value")
        name = data[1:name_end].decode()
        value_type = data[name_end]
        data = data[name_end + 1 :]
        if value_type in (_BYTES_TYPE, _STRING_TYPE):
            size = 2 + int.from_bytes(data[:2])
        elif value_type in _FIXED_HEADER_SIZES:
            size = _FIXED_HEADER_SIZES[value_type]
        else:
            raise ValueError("a header has an unknown type")
        if value_type == _STRING_TYPE:
            headers[name] = data[2:size].decode()
        data = data[size:]
    return headers


def _encode_header(header: tuple[str, str]) -> bytes:
    name, value = (text.encode() for text in header)
    return bytes([len(name)]) + name + struct.pack(">BH", _STRING_TYPE, len(value)) + value


def _to_event(headers: Mapping[str, str], body: bytes) -> dict[str, Json]:
    payload = canonical.parse(body.decode() or "{}")
    if not isinstance(payload, dict):
        raise ValueError("a payload is not a JSON object")
    # Bedrock pads each event with text of a random length, which would make every recording differ.
    payload.pop("p", None)
    if headers.get(":message-type") != "event":
        name = headers.get(":exception-type") or headers.get(":error-code", "")
        status = _STATUS_BY_EXCEPTION.get(name.lower(), 500)
        message = headers.get(":error-message", name)
        return {"error": {"message": message} | payload | {"type": name, "code": status}}
    name = headers.get(":event-type", "")
    if name == "error":
        raise ValueError("an event has the name that is kept for failures")
    return {name: _unpack_chunk(payload) if name == "chunk" else payload}


def _unpack_chunk(chunk: dict[str, Json]) -> dict[str, Json]:
    if not isinstance(chunk.get("bytes"), str):
        return chunk
    text = base64.b64decode(chunk.pop("bytes")).decode()
    return chunk | {"text": text}


def _parse_chunks(chunks: list[dict[str, Json]]) -> None:
    """Parse a model's chunks in place, so that a secret that is split between two can be found.

    A Bedrock agent's chunks are pieces of its answer, which must be replayed to the letter even if it is
    JSON. Only a model sends several chunks that are each a whole JSON object.
    """
    try:
        contents = [canonical.parse(chunk["text"]) for chunk in chunks]
    except (KeyError, TypeError, ValueError):
        return
    if len(contents) > 1 and all(isinstance(content, dict) for content in contents):
        for chunk, content in zip(chunks, contents, strict=True):
            del chunk["text"]
            chunk["json"] = content


def _pack_chunk(chunk: Mapping[str, Json]) -> dict[str, Json]:
    rest = {key: value for key, value in chunk.items() if key not in ("json", "text")}
    text = canonical.to_json(chunk["json"]) if "json" in chunk else chunk.get("text")
    if text is None:
        return rest
    return rest | {"bytes": base64.b64encode(text.encode()).decode()}

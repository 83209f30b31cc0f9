"""The parts of AWS's protocol that the fake Bedrock needs: signatures, and binary event streams."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import quote

from tests.fakes.providers import clouds
from tests.fakes.providers.types import Stream

EVENT_STREAM = "application/vnd.amazon.eventstream"

_AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential={clouds.AWS_KEY_ID}/(?P<scope>\d{{8}}/[\w-]+/bedrock/aws4_request),"
    r" ?SignedHeaders=(?P<names>[^,]+), ?Signature=(?P<signature>\w+)"
)


def has_valid_signature(call):
    """Whether the call is signed, as it arrived, with the dummy secret key by Signature Version 4."""
    found = _AUTHORIZATION.fullmatch(call.headers.get("authorization", ""))
    if not found:
        return False
    path, _, query = f"/{call.provider}{call.path}".partition("?")
    names = found["names"].split(";")
    # HTTP/2 clients sign the host under this name.
    sent = {":authority": call.headers["host"], **call.headers}
    headers = "".join(f"{name}:{' '.join(sent.get(name, '').split())}\n" for name in names)
    sorted_query = "&".join(sorted(query.split("&")))
    request = ["POST", quote(path), sorted_query, headers, found["names"], _hash(call.raw_body)]
    text = [
        "AWS4-HMAC-SHA256",
        call.headers["x-amz-date"],
        found["scope"],
        _hash("\n".join(request).encode()),
    ]
    key = f"AWS4{clouds.AWS_SECRET}".encode()
    for part in (*found["scope"].split("/"), "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == found["signature"]


def event(name, payload):
    """Return one event of a binary stream."""
    return _frame({":event-type": name, ":message-type": "event"}, payload)


def chunk(content):
    """Return a `chunk` event that carries text, or else JSON."""
    text = content if isinstance(content, str) else json.dumps(content)
    return event("chunk", {"bytes": base64.b64encode(text.encode()).decode()})


def exception(name, message):
    """Return the frame that reports a failure in the middle of a stream, such as `throttlingException`."""
    return _frame({":exception-type": name, ":message-type": "exception"}, {"message": message})


def stream(frames, end="close"):
    return Stream(list(frames), EVENT_STREAM, end)


def _frame(headers, payload):
    packed = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(packed) + len(body), len(packed))
    frame += struct.pack(">I", zlib.crc32(frame)) + packed + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def _hash(data):
    return hashlib.sha256(data).hexdigest()

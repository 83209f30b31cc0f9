"""Reads a server's reply as a list of events, and recognises the failures that events report."""

import itertools
import re
from collections.abc import Iterable
from contextlib import suppress

from agentgate import canonical, limits
from agentgate.agents.base import AgentError, Crash, Outage
from agentgate.agents.envelope import decode_reply
from agentgate.canonical import Json
from agentgate.net import text_streams
from agentgate.net.errors import classify_exception_status
from agentgate.net.http import HttpResponse
from agentgate.record import record

DONE = "[DONE]"
"""The data of the event with which OpenAI's streams end, and many others."""

_LINE_TYPES = ("ndjson", "jsonl", "jsonlines", "json-lines")
_SSE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(?::|id:|retry:|event:)[^\r\n]*[\r\n]+){0,20}data:")
_TWO_JSON_LINES = re.compile(rb"\s*\{[^\r\n]*+(?<=\})\r?\n\s*\{")
_STATUS_KEYS = ("status", "status_code", "statusCode", "code", "type")
_STATUS_BY_CODE = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}


class UnfinishedStream(Crash):
    """The stream ended before its protocol says that the answer is whole."""

    def __init__(self, missing: str) -> None:
        super().__init__(f"the stream ended without {missing}, so the answer is not finished")


class ReportedCrash(Crash):
    """The server itself said that it failed."""


@record
class StreamEvent:
    """One server-sent event, or one line of NDJSON."""

    name: str
    text: str
    value: Json
    """The text as JSON, or None if it is not JSON."""


class EndMarkers:
    """Remembers how a server ends its streams, where the protocol leaves it a choice."""

    def __init__(self) -> None:
        self._usual: set[str] = set()

    def require_usual(self, found: Iterable[str]) -> None:
        """Raise `UnfinishedStream` if a stream lacks a marker that the server has sent before."""
        found = set(found)
        if missing := self._usual - found:
            raise UnfinishedStream(f"the {min(missing)} that ends the server's other streams")
        self._usual = found


def get_media_type(response: HttpResponse) -> str:
    return response.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_delimited(response: HttpResponse) -> bool:
    """Whether HTTP itself shows where the body ends. Otherwise a server that dies seems to have finished."""
    return "content-length" in response.headers or "chunked" in response.headers.get("transfer-encoding", "")


def read_events(response: HttpResponse, *, is_whole: bool = True) -> list[StreamEvent] | None:
    """Return the reply's events, or None if it is no stream. Raises `Crash`.

    Many servers stream under a general media type, so the start of the body counts too.
    """
    media_type, body = get_media_type(response), response.body
    is_sse = media_type == text_streams.SSE or bool(_SSE_START.match(body))
    if not (is_sse or media_type.endswith(_LINE_TYPES) or _starts_with_two_json_lines(body)):
        return None
    if is_whole:
        body = decode_reply(body).encode()
    frames = text_streams.split_frames(body, is_sse=is_sse, is_whole=is_whole)
    texts = [text for text, _ in itertools.islice(frames, limits.MAX_STREAM_EVENTS + 1)]
    if len(texts) > limits.MAX_STREAM_EVENTS:
        raise Crash(f"the stream has more than {limits.MAX_STREAM_EVENTS:,} events")
    if not is_sse:
        return [_parse_line(text) for text in texts if text.strip()]
    fields = (text_streams.read_sse_fields(text_streams.split_lines(text)) for text in texts)
    return [StreamEvent(name, data, _parse_or_none(data)) for name, data in fields if name or data]


def _starts_with_two_json_lines(body: bytes) -> bool:
    # Most replies are one long line, which the pattern takes longer to pass over than the parser does.
    return body.find(b"\n", 0, -1) >= 0 and bool(_TWO_JSON_LINES.match(body))


def list_objects(events: Iterable[StreamEvent]) -> Iterable[dict[str, Json]]:
    """Yield the events of a protocol that sends only JSON objects. Raises `AgentError` at a failure."""
    for event in events:
        if event.name == "error":
            raise classify_reported_error(event.value or event.text)
        if isinstance(event.value, dict):
            yield event.value
        elif event.text.strip() not in ("", DONE) and event.name != "ping":
            raise Crash("an event of the stream is not a JSON object")


def has_done_marker(events: Iterable[StreamEvent]) -> bool:
    return any(event.text.strip() == DONE for event in events)


def parse_json_reply(response: HttpResponse) -> Json:
    """Return a reply that is one JSON value. Raises `Crash`."""
    try:
        return canonical.parse(decode_reply(response.body))
    except ValueError as error:
        raise Crash(f"the reply is not JSON: {error}") from None


def classify_reported_error(error: Json) -> AgentError:
    """Return the crash or the outage that an error in a stream stands for.

    A stream's HTTP status is sent before anything can fail. So its error is an outage if it carries a status
    that would have made the whole reply one. Its wording decides nothing.
    """
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    details = error if isinstance(error, dict) else {"message": error}
    words = details.get("message") or details.get("error") or error
    message = f"the agent reported an error: {canonical.as_text(words)}"
    for code in (str(details.get(key)) for key in _STATUS_KEYS):
        status = int(code) if re.fullmatch(r"[0-9]{3}", code) else _STATUS_BY_CODE.get(code, 0)
        if kind := classify_exception_status(status, canonical.to_json(details), from_provider_sdk=False):
            return Outage(kind, message)
    return ReportedCrash(message)


def _parse_line(text: str) -> StreamEvent:
    value = _parse_or_none(text)
    if value is None and text.strip() != DONE:
        raise Crash("a line of the stream is not JSON")
    return StreamEvent("", text, value)


def _parse_or_none(text: str) -> Json:
    with suppress(ValueError):
        return canonical.parse(text)
    return None

"""Converts an HTTP response's bytes, streamed or not, into a form that can be stored, and back."""

import base64
import bisect
import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from agentgate import canonical, limits
from agentgate.capture.recording import RecordedEvent, RecordedResponse
from agentgate.net import event_stream
from agentgate.net.text_streams import NDJSON, SSE, read_sse_fields, split_frames, split_lines


@dataclass(slots=True)
class ResponseBuffer:
    """A response as far as it has been passed on."""

    status: int
    type: str
    headers: dict[str, str] = field(default_factory=dict)
    chunks: list[bytes] = field(default_factory=list)
    times_ms: list[int] = field(default_factory=list)
    size: int = 0
    end: Literal["", "broken", "open"] = "open"

    @property
    def oversized(self) -> bool:
        return self.size > limits.MAX_PROXIED_BYTES

    def add(self, chunk: bytes, ms: int) -> None:
        self.size += len(chunk)
        if not self.oversized:
            self.chunks.append(chunk)
            self.times_ms.append(ms)

    def read(self) -> tuple[RecordedResponse, tuple[int, ...]]:
        """Return the response, and when each of its events arrived."""
        data, status, kind = b"".join(self.chunks), self.status, self.type
        if kind.startswith((SSE, NDJSON)):
            # An agent that reads by lines may leave before the blank line that ends its last event.
            is_whole = not self.end or (self.end == "open" and data.endswith(b"\n"))
            frames = list(split_frames(data, is_sse=kind.startswith(SSE), is_whole=is_whole))
            events = tuple(_parse_event(frame, kind.startswith(SSE)) for frame, _ in frames)
            times = self._find_arrival_times([end for _, end in frames])
            return RecordedResponse(status=status, type=kind, events=events, end=self.end), times
        if kind.startswith(event_stream.CONTENT_TYPE):
            # A corrupt stream is kept as bytes, which no wire format reads.
            with suppress(ValueError):
                return self._read_event_stream(data)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            encoded = base64.b64encode(data).decode()
            return RecordedResponse(status=status, type=kind, base64=encoded, end=self.end), ()
        try:
            if isinstance(body := canonical.parse(text), dict | list):
                return RecordedResponse(status=status, type=kind, body=body), ()
        except ValueError:
            pass
        return RecordedResponse(status=status, type=kind, text=text, end=self.end), ()

    def _read_event_stream(self, data: bytes) -> tuple[RecordedResponse, tuple[int, ...]]:
        messages = event_stream.decode_events(data)
        events = tuple(RecordedEvent(data=event) for event, _ in messages)
        offsets = [offset for _, offset in messages]
        end = self.end
        if not end and max(offsets, default=0) < len(data):
            end = "broken"
        response = RecordedResponse(status=self.status, type=self.type, events=events, end=end)
        return response, self._find_arrival_times(offsets)

    def _find_arrival_times(self, offsets: Sequence[int]) -> tuple[int, ...]:
        """Return when the bytes up to each offset had arrived."""
        chunk_ends = list(itertools.accumulate(map(len, self.chunks)))
        return tuple(self.times_ms[bisect.bisect_left(chunk_ends, offset)] for offset in offsets)


def pieces(response: RecordedResponse) -> Sequence[bytes]:
    """Return the bytes to send: one piece for each event, or else one for the body."""
    if response.events is not None and response.type.startswith(event_stream.CONTENT_TYPE):
        return [event_stream.encode_event(event.data) for event in response.events]
    if response.events is not None:
        return [_format_event(event, response.type.startswith(SSE)).encode() for event in response.events]
    if response.base64 is not None:
        return [base64.b64decode(response.base64)]
    return [(canonical.to_json(response.body) if response.text is None else response.text).encode()]


def _parse_event(frame: str, is_sse: bool) -> RecordedEvent:
    name, text, lines = "", frame, split_lines(frame)
    if is_sse:
        name, text = read_sse_fields(lines)
    try:
        if isinstance(data := canonical.parse(text), dict):
            return RecordedEvent(event=name, data=data)
    except ValueError:
        pass
    return RecordedEvent(text="\n".join(lines))


def _format_event(event: RecordedEvent, is_sse: bool) -> str:
    end = "\n\n" if is_sse else "\n"
    if event.text is not None:
        return event.text + end
    front = (f"event: {event.event}\n" if event.event else "") + "data: " if is_sse else ""
    return front + canonical.to_json(event.data) + end

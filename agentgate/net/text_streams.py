"""Splits server-sent events and newline-delimited JSON into their frames."""

import re
from collections.abc import Iterator, Sequence

SSE = "text/event-stream"
NDJSON = "application/x-ndjson"

# On bytes, and on CR and LF alone: U+2028 is legal inside a JSON string.
_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2,}")
_LINE_END = re.compile(rb"[\r\n]+")


def split_frames(data: bytes, *, is_sse: bool, is_whole: bool) -> Iterator[tuple[str, int]]:
    """Yield each frame and where it ends. Half a frame, which may hold half a secret, is left out."""
    separator = _BLANK_LINE if is_sse else _LINE_END
    start = 0
    for found in separator.finditer(data):
        if frame := data[start : found.start()].strip(b"\r\n"):
            yield frame.decode(errors="replace"), found.start()
        start = found.end()
    if is_whole and data[start:].strip():
        yield data[start:].strip(b"\r\n").decode(errors="replace"), len(data)


def split_lines(frame: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", frame)


def read_sse_fields(lines: Sequence[str]) -> tuple[str, str]:
    """Return the name and the data of one server-sent event. Both are empty for a comment."""
    fields = [(key, value.removeprefix(" ")) for key, _, value in (line.partition(":") for line in lines)]
    name = next((value for key, value in reversed(fields) if key == "event"), "")
    return name, "\n".join(value for key, value in fields if key == "data")

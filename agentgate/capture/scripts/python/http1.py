"""Reads and writes HTTP/1.1 responses, for the libraries that are hooked at the level of bytes."""

from __future__ import annotations

from http import HTTPStatus

from .calls import Answer, Call, normalize_headers

_REASONS = {status.value: status.phrase for status in HTTPStatus}
_WITHOUT_BODY = (204, 304)


def write_response(answer: Answer) -> list[tuple[bytes, float]]:
    """Returns an answer as it would arrive on a connection: bytes, and the seconds to wait before them."""
    lines = [f"HTTP/1.1 {answer.status} {_REASONS.get(answer.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in answer.headers.items()]
    first_wait = answer.take_first_wait()
    if answer.is_immediate():
        body = b"".join(piece for piece, _ in answer.pieces)
        return [(_head([*lines, f"content-length: {len(body)}"]) + body, first_wait)]
    chunks = [(b"%x\r\n%b\r\n" % (len(piece), piece), wait) for piece, wait in answer.pieces if piece]
    last = [] if answer.end else [(b"0\r\n\r\n", 0.0)]
    return [(_head([*lines, "transfer-encoding: chunked"]), first_wait), *chunks, *last]


def _head(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1", "replace")


class ResponseParser:
    """Is fed the bytes of one response, in pieces of any size, and reports it."""

    def __init__(self, call: Call, method: str, *, wants_upgrade: bool = False) -> None:
        self.call, self._method, self._wants_upgrade = call, method, wants_upgrade
        self._line = bytearray()
        self._head: list[str] = []
        self.upgraded = False
        """Whether the connection has become a WebSocket, whose messages are reported elsewhere."""
        self._chunked = False
        self._remaining: float = 0
        """The bytes left of the body or of its current chunk. At 0, a line comes next."""

    def start_body(self, status: int, headers: list[tuple[str, str]]) -> None:
        """Reports the response's head. A library that has parsed the head itself feeds only what follows."""
        self.call.report_response(status, headers)
        named = normalize_headers(headers)
        length = named.get("content-length", "").partition(",")[0].strip()
        self._chunked = "chunked" in named.get("transfer-encoding", "").lower()
        if not self._chunked:
            self._remaining = int(length) if length.isdecimal() else float("inf")
        if self._method == "HEAD" or status in _WITHOUT_BODY or not (self._chunked or self._remaining):
            self.call.report_end("")

    def feed(self, data: bytes) -> None:
        start = 0
        while start < len(data) and not (self.call.over or self.upgraded):
            if self._remaining:
                piece = data[start : start + int(min(self._remaining, len(data)))]
                start += len(piece)
                self._remaining -= len(piece)
                self.call.report_data(piece)
                if not self._remaining and not self._chunked:
                    self.call.report_end("")
            else:
                stop = data.find(b"\n", start) + 1 or len(data)
                self._line += data[start:stop]
                start = stop
                if self._line.endswith(b"\n"):
                    line, self._line = self._line.decode("latin-1").strip(), bytearray()
                    self._read_line(line)

    def feed_eof(self, error: BaseException | None = None) -> None:
        """The other side closed the connection, which is how a body without a length ends."""
        if not self.call.responded:
            self.call.report_failure(error or ConnectionResetError())
        self.call.report_end("" if self._remaining == float("inf") and error is None else "broken")

    def _read_line(self, line: str) -> None:
        try:
            if not self.call.responded:
                self._read_head(line)
            elif line:
                self._remaining = max(int(line.partition(";")[0], 16), 0)
                if not self._remaining:
                    self.call.report_end("")
        except (ValueError, IndexError) as error:
            self.feed_eof(error)

    def _read_head(self, line: str) -> None:
        if line:
            self._head.append(line)
        elif self._head:
            (first, *rest), self._head = self._head, []
            status = int(first.split()[1])
            if status == 101:
                self.upgraded = self.call.responded = True
            elif status >= 400 and self._wants_upgrade:
                self.call.report_rejection(status)
            elif status >= 200:
                fields = (field.partition(":") for field in rest)
                self.start_body(status, [(name, value.strip()) for name, _, value in fields])

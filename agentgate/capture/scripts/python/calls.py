"""One outgoing call: asks agentgate what to do with it, and reports what comes back."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from . import context, link, sockets
from .hooks import Guard

MAX_BODY_BYTES = 32 << 20

# These describe how a body travelled, and an answer travels in its own way.
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "keep-alive")


class Answer:
    """What agentgate gives in place of the network: pieces of a body, or a socket's messages."""

    def __init__(self, reply: dict[str, Any], body: bytes) -> None:
        self.status: int = reply.get("status") or 200
        given = normalize_headers(dict(reply.get("headers") or {}).items())
        self.headers = {name: value for name, value in given.items() if name not in _FRAMING_HEADERS}
        self.end: str = reply.get("end") or ""
        self.pieces: list[tuple[bytes, float]] = []
        """Each piece, and the seconds to wait before it."""
        start = 0
        for length, wait_ms, *_ in reply.get("pieces") or ():
            self.pieces.append((body[start : start + length], wait_ms / 1000))
            start += length
        if start < len(body):
            self.pieces.append((body[start:], 0))

    def take_first_wait(self) -> float:
        """Returns the wait before the first piece, and removes it. A provider's headers come no sooner."""
        if not self.pieces:
            return 0
        piece, wait = self.pieces[0]
        self.pieces[0] = (piece, 0)
        return wait

    def is_immediate(self) -> bool:
        return not self.end and len(self.pieces) < 2 and not any(wait for _, wait in self.pieces)


def paced(pieces: Iterable[tuple[bytes, float]], end: str, timeout: float | None) -> Iterator[bytes]:
    """Yields each piece at its time. Raises `TimeoutError` where a read from the network would."""
    for piece, wait in pieces:
        if timeout is not None and wait > timeout:
            end = "open"
            break
        if wait:
            time.sleep(wait)
        yield piece
    while end == "open":
        time.sleep(3600 if timeout is None else timeout)
        if timeout is not None:
            raise TimeoutError("timed out")


class Call:
    """A request or a WebSocket that agentgate watches or answers."""

    def __init__(self, call_id: str, connection: link.Link, answer: Answer | None) -> None:
        self._id, self._link, self.answer = call_id, connection, answer
        self._decode: Any = None
        self._sender: dict[str, Any] = {}
        self.responded = False
        self.over = answer is not None

    def report_response(self, status: int, headers: Iterable[tuple[Any, Any]]) -> None:
        self.responded = True
        with Guard("read a response"):
            named = normalize_headers(headers)
            self._decode = _find_decoder(named.get("content-encoding", ""))
            if self._decode:
                del named["content-encoding"]
            self._tell("response", status=status, headers=named)

    def report_data(self, data: bytes) -> None:
        with Guard("read a response"):
            if data and not self.over:
                self._tell("data", self._decode(data) if self._decode else data)

    def report_end(self, end: str) -> None:
        """Reports that the response was whole (""), "broken" off, or still "open" when the client left."""
        self._tell("end", end=end)
        self.over = True

    def report_failure(self, error: BaseException) -> None:
        """Reports why there is no response. A cancellation or an interrupt is the client leaving."""
        if isinstance(error, Exception) and not self.responded:
            self._tell("failed", cause=type(error).__name__)
            self.over = True
        self.report_end("open")

    def report_rejection(self, status: int) -> None:
        """Reports that the server would not open a WebSocket."""
        self._tell("failed", cause=f"HTTP {status}")
        self.over = True

    def report_sent(self, message: bytes, *, binary: bool) -> None:
        """Reports a message that the agent sends on a WebSocket."""
        self._sender = context.attribution()
        self._tell("ws_send", message, binary=binary, **self._sender)

    def report_received(self, message: bytes, *, binary: bool) -> None:
        self._tell("ws_receive", message, binary=binary)

    def exchange_message(self, message: bytes, *, binary: bool) -> Answer:
        """Sends a message on an answered WebSocket, and returns the messages to deliver."""
        header = {"op": "ws_send", "id": self._id, "binary": binary, **self._sender}
        reply, body, _ = link.ask(header, message, self._link)
        return Answer({"end": "broken"} if reply.get("action") == "ignore" else reply, body)

    def report_closed(self) -> None:
        """Reports that the client closed an answered WebSocket."""
        link.tell({"op": "end", "id": self._id, "end": "open"}, link=self._link)

    def _tell(self, op: str, body: bytes = b"", **fields: Any) -> None:
        if not self.over:
            link.tell({"op": op, "id": self._id, **fields}, body, self._link)


def open_request(method: str, url: str, headers: Iterable[tuple[Any, Any]], body: Any) -> Call | None:
    """Reports a request, and returns None if agentgate ignores it. A body that is not bytes is omitted."""
    named = normalize_headers(headers)
    if "upgrade" in named:  # What follows the handshake is not HTTP, and this library does not show it.
        address = urlsplit(url)
        default_port = 443 if address.scheme in ("https", "wss") else 80
        sockets.report_connection(address.hostname or "", address.port or default_port, "http")
        return None
    omitted = not isinstance(body, (bytes, bytearray, memoryview)) or len(body) > MAX_BODY_BYTES
    message = {"op": "request", "method": method, "url": url, "headers": named, "body_omitted": omitted}
    return _open(message, b"" if omitted else bytes(body))


@contextmanager
def sending(call: Call | None) -> Iterator[None]:
    """Surrounds a library's own work on a call, and reports the error that ends it."""
    try:
        with context.hooked_library(call):
            yield
    except BaseException as error:
        if call:
            call.report_failure(error)
        raise


def open_websocket(url: str, headers: Iterable[tuple[Any, Any]]) -> Call | None:
    return _open({"op": "ws_open", "url": url, "headers": normalize_headers(headers)}, b"")


def socket_end(close_code: int | None) -> str:
    """How a WebSocket ended, given the code that the server closed it with. 1005 stands for no code."""
    return "" if close_code in (0, 1000, 1001, 1005) else "broken"


def _open(message: dict[str, Any], body: bytes) -> Call | None:
    call_id = link.new_id()
    reply, content, connection = link.ask({**message, "id": call_id, **context.attribution()}, body)
    if reply["action"] == "ignore":
        return None
    return Call(call_id, connection, Answer(reply, content) if reply["action"] == "answer" else None)


def is_for_proxy(url: str) -> bool:
    """Whether a request goes to agentgate's own proxy, which sees it anyway."""
    return bool(link.PROXY) and url.startswith(link.PROXY + "/")


def proxy_header(given: str | None) -> dict[str, str]:
    """The header that tells the proxy whose request this is, given the one that the agent set itself."""
    label, tool = given or context.current_trial() or "", context.current_tool()
    if "/" in label or not (label or tool):
        return {}
    return {context.TRIAL_HEADER: f"{label}/{tool or ''}"}


def normalize_headers(headers: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """Returns headers as text under lower-case names, with the values of a repeated name joined."""
    named: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name, value = _text(raw_name).lower(), _text(raw_value)
        named[name] = f"{named[name]}, {value}" if name in named else value
    return named


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, (bytes, bytearray)) else str(value)


def _find_decoder(encoding: str) -> Any:
    """A client that accepts Brotli or Zstandard has loaded a library for it, which agentgate may lack."""
    loaded = sys.modules
    if encoding == "br" and (brotli := loaded.get("brotli") or loaded.get("brotlicffi")):
        return brotli.Decompressor().process
    if encoding == "zstd" and (zstd := loaded.get("compression.zstd") or loaded.get("backports.zstd")):
        return zstd.ZstdDecompressor().decompress
    if encoding == "zstd" and (zstd := loaded.get("zstandard")):
        return zstd.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    return None

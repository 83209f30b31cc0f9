"""A listener's connection: frames of a JSON header and a raw body, on a non-blocking socket.

A listener does not wait for most of its messages to be read, so the agent's answer can overtake them. Unlike
asyncio's streams, this can be read on demand, which lets a turn end with all of its messages handled.
"""

import asyncio
import socket
import struct
from collections.abc import Callable

from pydantic_core import from_json, to_json

from agentgate import canonical, limits
from agentgate.canonical import Json

_LENGTHS = struct.Struct(">II")
_MAX_HEADER_BYTES = 1 << 20
_READ_BYTES = 1 << 16


class FrameConnection:
    """Calls `on_frame` with each header and body, and `on_close` once, with what was wrong or ""."""

    def __init__(
        self,
        connected: socket.socket,
        on_frame: Callable[[dict[str, Json], bytes], None],
        on_close: Callable[[str], None],
    ) -> None:
        self._socket = connected
        self._on_frame = on_frame
        self._on_close = on_close
        self._received = bytearray()
        self._unsent = bytearray()
        self._is_open = True
        self._loop = asyncio.get_running_loop()
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop.add_reader(connected.fileno(), self.read)

    def read(self) -> None:
        """Handle every frame that has arrived."""
        while self._is_open:
            try:
                data = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self.close()
                return
            self._received += data
            self._handle_frames()
            if len(data) < _READ_BYTES and not self._received:
                return

    def send(self, header: dict[str, Json], body: bytes = b"") -> None:
        encoded = to_json(header)
        was_waiting = bool(self._unsent)
        self._unsent += _LENGTHS.pack(len(encoded), len(body)) + encoded + body
        if not was_waiting and not self._flush():
            self._loop.add_writer(self._socket.fileno(), self._resume_sending)

    def close(self, problem: str = "") -> None:
        if self._is_open:
            self._is_open = False
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            self._on_close(problem)

    def _handle_frames(self) -> None:
        received = self._received
        while self._is_open and len(received) >= _LENGTHS.size:
            header_length, body_length = _LENGTHS.unpack_from(received)
            if header_length > _MAX_HEADER_BYTES or body_length > 2 * limits.MAX_PROXIED_BYTES:
                self.close("a message was too large")
                return
            body_start = _LENGTHS.size + header_length
            end = body_start + body_length
            if len(received) < end:
                return
            header = _parse_header(received[_LENGTHS.size : body_start])
            body = bytes(received[body_start:end])
            del received[:end]
            if isinstance(header, dict):
                self._on_frame(header, body)
            else:
                self.close("a message was not a JSON object")

    def _flush(self) -> bool:
        """Send as much as the socket takes, and return whether that was all."""
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The process has ended, which the next read finds out.
        return not self._unsent

    def _resume_sending(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._socket.fileno())


def _parse_header(data: bytearray) -> Json:
    try:
        return from_json(data)
    except ValueError:
        pass
    # The quick parser refuses half a surrogate pair, which a header or a file name may hold.
    try:
        return canonical.parse(data.decode(errors="replace"))
    except ValueError:
        return None

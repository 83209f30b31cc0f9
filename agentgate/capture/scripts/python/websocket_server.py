"""Serves an answered WebSocket from a thread, so that the agent's library works as it does on a network."""

from __future__ import annotations

import base64
import contextvars
import hashlib
import queue
import socket
import threading
from contextlib import suppress

from .calls import Answer, Call

# From RFC 6455.
_ACCEPT_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_CONTINUATION, _TEXT, _BINARY, _CLOSE, _PING, _PONG = 0, 1, 2, 8, 9, 10


def serve(call: Call) -> socket.socket:
    """Returns the client's end of a connection, without TLS, on which agentgate's answers arrive."""
    client_end, server_end = socket.socketpair()
    server_end.settimeout(None)
    server = _Server(call, server_end)
    for work in (server.read, server.deliver):
        contextvars.Context().run(threading.Thread(target=work, daemon=True).start)
    return client_end


class _Server:
    def __init__(self, call: Call, sock: socket.socket) -> None:
        self._call, self._socket, self._file = call, sock, sock.makefile("rb")
        self._answers: queue.Queue[Answer | None] = queue.Queue()
        self._writing, self._closed = threading.Lock(), threading.Event()

    def read(self) -> None:
        with suppress(OSError, EOFError, KeyError):
            self._accept()
            self._answers.put(self._call.answer)
            self._read_messages()
        self._call.report_closed()
        self._closed.set()
        self._answers.put(None)
        self._file.close()
        self._hang_up()

    def deliver(self) -> None:
        """Sends each answer's messages at their times, while `read` goes on answering pings."""
        with suppress(OSError):
            while answer := self._answers.get():
                for message, wait in answer.pieces:
                    if self._closed.wait(wait):
                        return
                    self._write(_TEXT if _is_text(message) else _BINARY, message)
                if answer.end == "broken":
                    self._hang_up()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        headers = {}
        while line := self._file.readline().strip():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value.strip()
        accept = base64.b64encode(hashlib.sha1(headers[b"sec-websocket-key"] + _ACCEPT_SUFFIX).digest())
        lines = [b"HTTP/1.1 101 Switching Protocols", b"Upgrade: websocket", b"Connection: Upgrade"]
        lines.append(b"Sec-WebSocket-Accept: " + accept)
        if protocols := headers.get(b"sec-websocket-protocol"):
            lines.append(b"Sec-WebSocket-Protocol: " + protocols.split(b",")[0])
        self._socket.sendall(b"\r\n".join([*lines, b"", b""]))

    def _read_messages(self) -> None:
        message, binary = b"", False
        while True:
            is_last, opcode, payload = self._read_frame()
            if opcode == _CLOSE:
                self._write(_CLOSE, payload[:2])
                return
            if opcode == _PING:
                self._write(_PONG, payload)
            elif opcode != _PONG:
                if opcode != _CONTINUATION:
                    message, binary = b"", opcode == _BINARY
                message += payload
                if is_last:
                    self._answers.put(self._call.exchange_message(message, binary=binary))

    def _read_frame(self) -> tuple[bool, int, bytes]:
        first, second = self._read(2)
        size = second & 0x7F
        if size > 125:
            size = int.from_bytes(self._read(2 if size == 126 else 8), "big")
        mask = (self._read(4) * (size // 4 + 1))[:size]  # A client masks every frame.
        payload = int.from_bytes(self._read(size), "big") ^ int.from_bytes(mask, "big")
        return bool(first & 0x80), first & 0x0F, payload.to_bytes(size, "big")

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _write(self, opcode: int, payload: bytes) -> None:
        size = len(payload)
        if size < 126:
            length = bytes([size])
        elif size < 1 << 16:
            length = b"\x7e" + size.to_bytes(2, "big")
        else:
            length = b"\x7f" + size.to_bytes(8, "big")
        with self._writing:
            self._socket.sendall(bytes([0x80 | opcode]) + length + payload)


def _is_text(message: bytes) -> bool:
    try:
        message.decode()
    except UnicodeDecodeError:
        return False
    return True

"""The connection to agentgate.

A frame is two big-endian 32-bit lengths, a JSON header and a body of raw bytes. Sending blocks, even in async
code, for a fraction of a millisecond, which keeps a process's messages in the order of its actions.
"""

from __future__ import annotations

import _socket
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OFFLINE = os.environ.get("AGENTGATE_OFFLINE") == "1"
PROXY = os.environ.get("AGENTGATE_PROXY", "")

_PORT, _, _CHANNEL = os.environ.get("AGENTGATE_LISTENER", "").partition("/")
_SPAWN_TOKEN = os.environ.get("AGENTGATE_SPAWN") or None
_CONNECT_TIMEOUT_S = 10
_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)


class _JsonOptions:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


# The `json` package takes ten milliseconds to import, and the accelerator under it takes none.
_json = __import__("_json")
_encode = _json.make_encoder(None, str, _json.encode_basestring_ascii, None, ":", ",", False, False, True)
_scan = _json.make_scanner(_JsonOptions)


def parse_json(text: str) -> Any:
    return _scan(text.lstrip(), 0)[0]


class Link:
    """One connection, shared by the threads of a process. It raises `OSError` once it is closed."""

    def __init__(self) -> None:
        self._socket = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM)
        self._inode = os.fstat(self._socket.fileno()).st_ino
        self._lock = _thread.RLock()  # type: ignore[attr-defined, unused-ignore]
        self._outbox: list[bytes] = []
        self._inbox = bytearray()
        self.user: int | None = None
        """The thread that is using the socket. A finalizer or a signal handler can interrupt it."""
        try:
            self._socket.settimeout(_CONNECT_TIMEOUT_S)
            self._socket.connect(("127.0.0.1", int(_PORT)))
            self._socket.settimeout(None)
            self._socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        except OSError:
            self.close()
            raise
        hello = {"op": "hello", "channel": _CHANNEL, "pid": os.getpid(), "runtime": "python"}
        self.send({**hello, "spawn": _SPAWN_TOKEN})

    def is_open(self) -> bool:
        """Checks the descriptor too, since a daemon closes all that it has and then reuses their numbers."""
        try:
            if os.fstat(self._socket.fileno()).st_ino == self._inode:
                return True
        except OSError:
            pass
        self._socket.detach()
        return False

    def close(self) -> None:
        if self.is_open():
            self._socket.close()

    def __del__(self) -> None:
        try:
            self.close()
        except Exception:
            pass  # The interpreter is shutting down.

    def send(self, header: dict[str, Any], body: bytes = b"", *, wants_reply: bool = False) -> Any:
        """Sends one frame, and returns the reply's header and body if one is wanted."""
        text = "".join(_encode(header, 0)).encode()
        frame = len(text).to_bytes(4, "big") + len(body).to_bytes(4, "big") + text + body
        if not self.is_open():  # Checked before the lock, which a fork may have copied while it was held.
            raise ConnectionError("the connection to agentgate is closed")
        with self._lock:
            self._outbox.append(frame)
            if self.user is not None:
                return None  # The code that this thread interrupted sends the frame when it resumes.
            self.user = _thread.get_ident()
            try:
                self._flush()
                reply = self._receive() if wants_reply else None
                self._flush()
            except BaseException:
                self.close()  # Half a frame may have been sent or read.
                raise
            finally:
                self.user = None
            return reply

    def _flush(self) -> None:
        while self._outbox:
            self._socket.sendall(self._outbox.pop(0), _NO_SIGPIPE)

    def _receive(self) -> tuple[dict[str, Any], bytes]:
        sizes = self._read(8)
        header = self._read(int.from_bytes(sizes[:4], "big"))
        return parse_json(header.decode()), self._read(int.from_bytes(sizes[4:], "big"))

    def _read(self, size: int) -> bytes:
        while len(self._inbox) < size:
            received = self._socket.recv(1 << 16)
            if not received:
                raise ConnectionError("agentgate closed the connection")
            self._inbox += received
        data = bytes(self._inbox[:size])
        del self._inbox[:size]
        return data


_shared: Link | None = None
_lost_a_message = False
_problems: set[str] = set()
_numbers = iter(range(1, sys.maxsize))


def new_id() -> str:
    return str(next(_numbers))


def connect() -> Link:
    """Returns a connection that this thread can use now, opening one if need be."""
    global _shared, _lost_a_message
    found = _shared
    if found is None or not found.is_open():
        found = _shared = Link()
    elif found.user == _thread.get_ident():
        found = Link()
    if _lost_a_message:
        _lost_a_message = False
        found.send({"op": "problem", "message": "the Python listener lost its connection for a while"})
    return found


def greet() -> None:
    """Says hello on a connection of this process's own, as it starts or right after a fork."""
    if _shared is not None:
        _shared.close()
    try:
        connect()
    except OSError:
        pass


def tell(header: dict[str, Any], body: bytes = b"", link: Link | None = None) -> None:
    """Sends a message that has no reply. A message about a call goes on the link that opened the call."""
    global _lost_a_message
    try:
        (link or connect()).send(header, body)
    except OSError:
        _lost_a_message = _lost_a_message or link is None


def ask(header: dict[str, Any], body: bytes = b"", link: Link | None = None) -> tuple[Any, bytes, Any]:
    """Returns agentgate's reply, its body and the link used. Raises if the call must not go ahead."""
    global _lost_a_message
    try:
        link = link or connect()
        reply, content = link.send(header, body, wants_reply=True)
    except (OSError, ValueError):
        _lost_a_message = True
        reply, content = {"action": "refuse" if OFFLINE else "ignore"}, b""
    if reply.get("action") == "refuse":
        raise ConnectionRefusedError("agentgate does not let this connection out during a replay")
    return reply, content, link


def report_problem(doing: str, error: BaseException | None = None) -> None:
    """Tells agentgate, once, that calls may be missed. An error's text is left out: it may hold a secret."""
    message = f"the Python listener could not {doing}"
    if error is not None:
        message += f" ({type(error).__name__})"
    if message not in _problems:
        _problems.add(message)
        tell({"op": "problem", "message": message})

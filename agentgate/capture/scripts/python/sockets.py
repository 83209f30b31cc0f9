"""Reports the connections that no hooked library made, once their first bytes show what they speak."""

from __future__ import annotations

import os
import socket
from typing import Any
from weakref import WeakKeyDictionary

from . import context, link
from .hooks import Guard, replace

_METHODS = (b"GET ", b"POST ", b"PUT ", b"PATCH ", b"DELETE ", b"HEAD ", b"OPTIONS ", b"CONNECT ", b"PRI ")
_TLS_HANDSHAKE = b"\x16\x03"
_SNIFFED_BYTES = 8192
_MAX_REMEMBERED = 4096
_PROXY_ADDRESS = link.PROXY.partition("://")[2].partition("/")[0]

# Connections that have sent nothing yet. A socket is known by its descriptor, which TLS takes over, and its
# inode, since descriptors are reused. TLS that runs in memory, as asyncio's does, is known by its object.
_silent: dict[int, tuple[int, str, int]] = {}
_silent_tls: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_host_names: dict[str, str] = {}
_ports: dict[str, int] = {}


def classify(data: bytes) -> str:
    """Names the protocol that begins with these bytes: "http", "other", or "unknown" for a tunnel."""
    line, newline, _ = data.lstrip(b"\r\n").partition(b"\n")
    if line.rstrip().rpartition(b" ")[2].startswith(b"HTTP/"):
        return "http"
    if not newline and any(method.startswith(line[: len(method)]) for method in _METHODS):
        return "http"
    is_socks5 = len(data) > 2 and data[0] == 5 and data[1] == len(data) - 2
    is_socks4 = len(data) > 8 and data.startswith(b"\x04\x01") and data.endswith(b"\0")
    return "unknown" if is_socks5 or is_socks4 or data.startswith(_TLS_HANDSHAKE) else "other"


def report_connection(host: str, port: int, protocol: str) -> None:
    """Reports a connection whose traffic cannot be read. Raises if agentgate refuses it."""
    if f"{host}:{port}" != _PROXY_ADDRESS:
        address = {"host": host, "port": port, "protocol": protocol}
        link.ask({"op": "connect", "id": link.new_id(), **address, **context.attribution()})


def report_first_bytes(host: str, port: int, data: Any) -> None:
    with Guard("read a connection's first bytes", before_sending=True):
        start = bytes(data)[:_SNIFFED_BYTES]
        is_tls_in_memory = _silent_tls and start.startswith(_TLS_HANDSHAKE)  # Its plain text comes later.
        if not is_tls_in_memory and not context.hooked_scope():
            report_connection(host, port, classify(start))


def take_silent(sock: Any) -> tuple[str, int] | None:
    """Returns the address of a socket that is still to be reported, which becomes the caller's job."""
    found = _silent.pop(sock.fileno(), None)
    return found[1:] if found and found[0] == os.fstat(sock.fileno()).st_ino else None


def remember_port(host: str, port: int) -> None:
    _remember(_ports, host, port)


def _remember(table: dict[str, Any], key: str, value: Any) -> None:
    if len(table) >= _MAX_REMEMBERED:
        table.clear()
    table[key] = value


def _note_connect(sock: Any, address: Any) -> None:
    if context.hooked_scope() or sock.type != socket.SOCK_STREAM or sock.fileno() < 0:
        return
    if isinstance(address, tuple) and len(address) > 1:
        host, port = _host_names.get(address[0], str(address[0])), address[1]
    elif isinstance(address, (str, bytes)):
        host, port = os.fsdecode(address), 0
    else:
        return
    remember_port(host, port)
    _silent[sock.fileno()] = (os.fstat(sock.fileno()).st_ino, host, port)


def _note_send(sock: Any, data: Any) -> None:
    descriptor = sock.fileno()
    found = _silent.get(descriptor)
    if found is None or not isinstance(data, (bytes, bytearray, memoryview)) or not data:
        return
    inode, host, port = found
    if os.fstat(descriptor).st_ino == inode:
        report_first_bytes(host, port, data)
    _silent.pop(descriptor, None)  # Not before: a refused connection stays refused.


def _hook_connect(kind: Any, name: str) -> None:
    connect = getattr(kind, name)

    @replace(kind, name)
    def _connect(sock: Any, address: Any) -> Any:
        with Guard("watch a socket"):
            _note_connect(sock, address)
        return connect(sock, address)


def _hook_send(kind: Any, name: str) -> None:
    send = getattr(kind, name)

    @replace(kind, name)
    def _send(sock: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _silent and args and sock.fileno() in _silent:
            if name == "sendmsg":
                args = (list(args[0]), *args[1:])
                _note_send(sock, b"".join(args[0]))
            else:
                _note_send(sock, args[0])
        return send(sock, *args, **kwargs)


def _hook_class(kind: Any) -> None:
    for name in ("connect", "connect_ex"):
        _hook_connect(kind, name)
    for name in ("send", "sendall", "sendto", "sendmsg", "write"):
        if hasattr(kind, name):
            _hook_send(kind, name)


def hook(module: Any) -> None:
    _hook_class(module.socket)
    getaddrinfo = module.getaddrinfo

    @replace(module, "getaddrinfo")
    def _getaddrinfo(host: Any, *args: Any, **kwargs: Any) -> Any:
        found = getaddrinfo(host, *args, **kwargs)
        with Guard("watch a name look-up"):
            for *_, address in found if host else ():
                _remember(_host_names, address[0], os.fsdecode(host))
        return found


def hook_ssl(ssl: Any) -> None:
    for name in ("send", "sendall", "write"):
        _hook_send(ssl.SSLSocket, name)
    wrap_bio, write = ssl.SSLContext.wrap_bio, ssl.SSLObject.write

    @replace(ssl.SSLContext, "wrap_bio")
    def _wrap_bio(*args: Any, **kwargs: Any) -> Any:
        tls = wrap_bio(*args, **kwargs)
        with Guard("watch a TLS connection"):
            if not tls.server_side and not context.hooked_scope():
                _silent_tls[tls] = tls.server_hostname or next(reversed(_ports), "")
        return tls

    @replace(ssl.SSLObject, "write")
    def _write(tls: Any, data: Any) -> Any:
        host = _silent_tls.get(tls) if _silent_tls else None
        if host is not None and data:
            report_first_bytes(host, _ports.get(host, 0), data)
            _silent_tls.pop(tls, None)
        return write(tls, data)


def hook_gevent(module: Any) -> None:
    _hook_class(module.SSLSocket if module.__name__ == "gevent.ssl" else module.socket)


def hook_pyopenssl(module: Any) -> None:
    for name in ("send", "sendall", "write"):
        _hook_send(module.Connection, name)

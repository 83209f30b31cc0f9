"""Reports the connections of clients that do their networking in compiled code, out of the sockets' sight."""

from __future__ import annotations

import asyncio
import os
from typing import Any
from urllib.parse import urlsplit

from . import context, sockets
from .hooks import replace


def _report_address(address: Any, protocol: str) -> None:
    """Reports a URL, or a gRPC target such as `host:443` or `dns:///host:443`."""
    text = os.fsdecode(address).rpartition(":///")[2]
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname or text, parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError:
        host, port = text.partition("?")[0].rpartition("@")[2], 0
    sockets.report_connection(host, port, protocol)


def hook_grpc(grpc: Any) -> None:
    """Reports each call and not the channel, which is usually opened before any trial and then shared."""
    if not hasattr(grpc, "insecure_channel"):
        return  # A module of the agent's own.
    for module in filter(None, (grpc, getattr(grpc, "aio", None))):
        for name in ("insecure_channel", "secure_channel"):
            _hook_channels(module, name)


def _hook_channels(module: Any, name: str) -> None:
    open_channel = getattr(module, name)

    @replace(module, name)
    def _open_channel(target: str, *args: Any, **kwargs: Any) -> Any:
        channel = open_channel(target, *args, **kwargs)
        for shape in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            setattr(channel, shape, _reporting_factory(getattr(channel, shape), target))
        return channel


def _reporting_factory(make_method: Any, target: str) -> Any:
    def make(*args: Any, **kwargs: Any) -> Any:
        method = make_method(*args, **kwargs)
        if not hasattr(type(method), "_agentgate_target"):
            type(method)._agentgate_target = None
            for name in ("__call__", "with_call", "future"):
                if hasattr(method, name):
                    _hook_grpc_call(type(method), name)
        method._agentgate_target = target
        return method

    return make


def _hook_grpc_call(kind: Any, name: str) -> None:
    call = getattr(kind, name)

    @replace(kind, name)
    def _call(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if method._agentgate_target:
            _report_address(method._agentgate_target, "http")
        return call(method, *args, **kwargs)


def hook_pycurl(pycurl: Any) -> None:
    # The methods of a compiled class cannot be replaced.
    pycurl.Curl = type("Curl", (pycurl.Curl,), {"__module__": "pycurl"})
    _hook_curl(pycurl.Curl, pycurl.URL)


def hook_curl_cffi(curl: Any) -> None:
    _hook_curl(curl.Curl, curl.CurlOpt.URL)


def _hook_curl(kind: Any, url_option: int) -> None:
    setopt = kind.setopt

    @replace(kind, "setopt")
    def _setopt(curl: Any, option: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if option == url_option and isinstance(value, (str, bytes)):
            _report_address(value, "http")
        return setopt(curl, option, value, *args, **kwargs)


def hook_awscrt(http: Any) -> None:
    """AWS's newer SDKs, such as the one for Bedrock's bidirectional streams, are built on it."""
    for kind in list(vars(http).values()):
        is_own_class = isinstance(kind, type) and kind.__module__ == http.__name__
        if is_own_class and "ClientConnection" in kind.__name__ and "new" in vars(kind):
            _hook_awscrt_connection(kind)


def _hook_awscrt_connection(kind: Any) -> None:
    new = kind.new.__func__

    def _new(cls: Any, host_name: str, port: int, *args: Any, **kwargs: Any) -> Any:
        sockets.report_connection(host_name, port, "http")
        return new(cls, host_name, port, *args, **kwargs)

    kind.new = classmethod(_new)


def hook_uvloop(uvloop: Any) -> None:
    """uvloop writes from compiled code, so an unhooked client gets a transport that shows its first bytes."""
    create_connection, start_tls = uvloop.Loop.create_connection, uvloop.Loop.start_tls

    @replace(uvloop.Loop, "create_connection")
    async def _create_connection(
        loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **kwargs: Any
    ) -> Any:
        address = sockets.take_silent(kwargs["sock"]) if kwargs.get("sock") else (str(host), port)
        if address is None or context.hooked_scope():
            return await create_connection(loop, protocol_factory, host, port, **kwargs)
        sockets.remember_port(kwargs.get("server_hostname") or address[0], address[1])
        if kwargs.get("ssl"):  # Its first bytes are seen as they are encrypted.
            return await create_connection(loop, protocol_factory, host, port, **kwargs)
        _, opener = await create_connection(
            loop, lambda: _Opener(protocol_factory(), address), host, port, **kwargs
        )
        return opener.transport, opener.protocol

    @replace(uvloop.Loop, "start_tls")
    async def _start_tls(loop: Any, transport: Any, *args: Any, **kwargs: Any) -> Any:
        real = transport.real if isinstance(transport, _SniffingTransport) else transport
        return await start_tls(loop, real, *args, **kwargs)


class _Opener(asyncio.Protocol):
    """Takes a new connection, and hands it to the client's protocol inside a `_SniffingTransport`."""

    def __init__(self, protocol: Any, address: tuple[str, int]) -> None:
        self.protocol, self._address = protocol, address

    def connection_made(self, transport: Any) -> None:
        self.transport = _SniffingTransport(transport, self._address)
        transport.set_protocol(self.protocol)
        self.protocol.connection_made(self.transport)


class _SniffingTransport:
    def __init__(self, real: Any, address: tuple[str, int]) -> None:
        self.real = real
        self._unreported: tuple[str, int] | None = address

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "real"), name)

    def write(self, data: Any) -> None:
        if self._unreported and data:
            sockets.report_first_bytes(*self._unreported, data)
            self._unreported = None
        self.real.write(data)

    def writelines(self, list_of_data: Any) -> None:
        self.write(b"".join(list_of_data))

"""Connects to a site in ways that no hooked library makes. Prints which ways got an HTTP response.

Before each way it starts a wrapped tool's scope, whose number tells the test whose report is whose.
"""

import asyncio
import contextlib
import json
import socket
import ssl
import sys

import grpc
import httpcore
import httpx
import uvloop

PORT, TLS_PORT, CERTIFICATE = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
TLS = ssl.create_default_context(cafile=CERTIFICATE)
HTTP = b"GET /whole HTTP/1.1\r\nhost: site\r\n\r\n"
REDIS = b"*1\r\n$4\r\nPING\r\n"


def with_socket(data, *, tls=False):
    sock = socket.create_connection(("127.0.0.1", TLS_PORT) if tls else ("localhost", PORT))
    with TLS.wrap_socket(sock, server_hostname="127.0.0.1") if tls else sock as sock:
        sock.sendall(data[:2] if data is HTTP else data)
        sock.sendall(data[2:] if data is HTTP else b"\r\n")
        return sock.recv(4) == b"HTTP"


async def with_streams(data, *, tls=False):
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", TLS_PORT if tls else PORT, ssl=TLS if tls else None
    )
    try:
        writer.write(data + b"\r\n")
        return await reader.read(4) == b"HTTP"
    finally:
        writer.transport.abort()


async def with_httpcore():
    async with httpcore.AsyncConnectionPool(ssl_context=TLS) as pool:
        with contextlib.suppress(httpcore.NetworkError, httpcore.ProtocolError):
            return (await pool.request("GET", f"https://127.0.0.1:{TLS_PORT}/whole")).status == 200


def with_grpc():
    with grpc.insecure_channel(f"127.0.0.1:{PORT}") as channel, contextlib.suppress(grpc.RpcError):
        channel.unary_unary("/shop/Ask")(b"", timeout=1)
    return True


async def with_async_grpc():
    async with grpc.aio.insecure_channel(f"127.0.0.1:{PORT}") as channel:
        with contextlib.suppress(grpc.RpcError):
            await channel.unary_unary("/shop/Ask")(b"", timeout=1)
    return True


async def in_process():
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        return (await client.post(f"http://127.0.0.1:{PORT}/v1/chat/completions")).is_success


def only_probe():
    socket.create_connection(("127.0.0.1", PORT)).close()
    return True


WAYS = {
    "http: socket": lambda: with_socket(HTTP),
    "http: TLS socket": lambda: with_socket(HTTP, tls=True),
    "other: socket": lambda: with_socket(REDIS),
    "other: TLS socket": lambda: with_socket(REDIS, tls=True),
    "http: grpc": with_grpc,
    "http: async grpc": lambda: asyncio.run(with_async_grpc()),
    "none: ASGI transport": lambda: asyncio.run(in_process()),
    "none: a probe of the port": only_probe,
}
for loop in (asyncio, uvloop):
    WAYS[f"http: httpcore on {loop.__name__}"] = lambda loop=loop: loop.run(with_httpcore())
    for protocol, first_bytes in (("http", HTTP), ("other", REDIS)):
        for secure in (False, True):
            WAYS[f"{protocol}: {loop.__name__}, TLS {secure}"] = (
                lambda loop=loop, data=first_bytes, tls=secure: loop.run(with_streams(data, tls=tls))
            )

outcomes = {}
for number, (name, way) in enumerate(WAYS.items()):
    with sys.modules["agentgate_listener.context"].tool_scope(number):
        try:
            outcomes[name] = bool(way())
        except ConnectionError:
            outcomes[name] = False
print(json.dumps(outcomes))

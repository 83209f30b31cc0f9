"""On loopback: a company's TLS gateway in front of the fake providers, and a CONNECT proxy to it."""

import asyncio
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.oracles import need_tool

HOST = "models.invalid"


def certificate_in(folder):
    """One file with its key, for the gateway and for its clients."""
    command = [need_tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", "/CN=test", "-addext", f"subjectAltName=IP:127.0.0.1,DNS:{HOST}"]
    subprocess.run([*command, "-out", "cert", "-keyout", "key"], cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "cert").read_text() + (folder / "key").read_text())
    return folder / "both.pem"


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()


async def _join(reader, writer, port):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


@contextmanager
def company(fake, certificate, *, wants_a_certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED if wants_a_certificate else ssl.CERT_NONE
    net, ready = SimpleNamespace(tunnels=[], connections=0, certificate=str(certificate)), threading.Event()

    async def tunnel(reader, writer):
        net.tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await _join(reader, writer, net.port)

    async def forward(reader, writer):
        net.connections += 1
        with suppress(asyncio.CancelledError):
            await _join(reader, writer, urlsplit(fake.url).port)

    async def serve():
        gateway = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
        proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
        net.port, net.proxy = (it.sockets[0].getsockname()[1] for it in (gateway, proxy))
        net.loop, net.over = asyncio.get_running_loop(), asyncio.Event()
        ready.set()
        await net.over.wait()
        gateway.close()
        proxy.close()

    (thread := threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)).start()
    assert ready.wait(60)
    try:
        yield net
    finally:
        net.loop.call_soon_threadsafe(net.over.set)
        thread.join()

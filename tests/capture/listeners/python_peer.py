"""Stands in for agentgate opposite the Python listener, and serves the loopback site that agents call."""

import asyncio
import gzip
import json
import os
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from aiohttp import WSMsgType, web

import agentgate.capture.scripts
from tests.oracles import need_clients

SCRIPTS = Path(agentgate.capture.scripts.__file__).parent
AGENTS = Path(__file__).with_name("python")

# For each path, the status, the pieces and the end of its answer. The site gives the same responses.
ANSWERS = {
    "/whole": (200, [b"one two"], ""),
    "/gzip": (200, [b"one two"], ""),
    "/stream": (200, [b"one ", b"two"], ""),
    "/busy": (429, [b"later"], ""),
    "/broken": (200, [b"one "], "broken"),
    "/stall": (200, [b"one "], "open"),
    "/redirect": (307, [], ""),
}


class Peer:
    """Keeps every message. With `answers`, it answers calls and refuses unread HTTP, as in a replay."""

    def __init__(self, *, answers=False):
        self.answers, self.messages = answers, []
        self._server = socket.create_server(("127.0.0.1", 0))
        self._readers = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def environment(self, **more):
        variables = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(SCRIPTS / "python" / "site"),
            "AGENTGATE_LISTENER": f"{self._server.getsockname()[1]}/test",
            "AGENTGATE_OFFLINE": "1" if self.answers else "",
        }
        return variables | more

    def run(self, script, *arguments, python=None, **variables):
        """Runs an agent to its end, and returns the JSON that it prints."""
        command = [python or need_clients(), str(AGENTS / script), *map(str, arguments)]
        env = self.environment(**variables)
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200, check=False)
        self.finish()
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    def finish(self):
        """Waits until all that the agent's processes sent has been read."""
        with socket.create_connection(self._server.getsockname()) as last:
            last.sendall(bytes(8))
            last.recv(1)
        for reader in self._readers:
            reader.join(60)
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def of(self, op):
        return [message for message in self.messages if message["op"] == op]

    def after(self, opening):
        """The later messages about a call."""
        key = (opening["pid"], opening["id"])
        return [it for it in self.messages if (it["pid"], it.get("id")) == key and it is not opening]

    def _accept(self):
        with suppress(OSError):
            while True:
                reader = threading.Thread(target=self._read, args=(self._server.accept()[0],), daemon=True)
                self._readers.append(reader)
                reader.start()

    def _read(self, connection):
        pid = None
        with connection, connection.makefile("rb") as file, suppress(ConnectionError):
            while (sizes := file.read(8)).strip(b"\0"):
                header_size, body_size = struct.unpack(">II", sizes)
                message = json.loads(file.read(header_size))
                pid = message.setdefault("pid", pid)
                message["body"] = file.read(body_size)
                self.messages.append(message)
                if reply := self._reply(message):
                    header, body = json.dumps({"id": message["id"], **reply[0]}).encode(), reply[1]
                    connection.sendall(struct.pack(">II", len(header), len(body)) + header + body)

    def _reply(self, message):
        match message["op"], self.answers:
            case "request" | "ws_open", False:
                return {"action": "watch"}, b""
            case "request", True:
                status, pieces, end = ANSWERS[urlsplit(message["url"]).path]
                paced = [[len(piece), 5 * index] for index, piece in enumerate(pieces)]
                headers = {"location": "/whole", "content-type": "text/plain"}
                answer = {"status": status, "headers": headers, "pieces": paced, "end": end}
                return {"action": "answer", **answer}, b"".join(pieces)
            case "ws_open", True:
                return {"action": "answer"}, b""
            case "ws_send", True:
                text = message["body"]
                if text == b"drop":
                    return {"pieces": [], "end": "broken"}, b""
                return {"pieces": [[len(text), 0], [4, 5]], "end": ""}, text + b"done"
            case "connect", _:
                refuses = self.answers and message["protocol"] != "other"
                return {"action": "refuse" if refuses else "ignore"}, b""
        return None


async def _respond(request):
    request.app[_LOG].append(
        (request.path, await request.read(), request.transport.get_extra_info("peername"))
    )
    if request.path == "/socket":
        return await _echo(request)
    status, pieces, end = ANSWERS[request.path]
    if request.path == "/gzip":
        return web.Response(body=gzip.compress(pieces[0]), headers={"content-encoding": "gzip"})
    if len(pieces) < 2 and not end:
        return web.Response(status=status, body=b"".join(pieces), headers={"location": "/whole"})
    response = web.StreamResponse(status=status)
    await response.prepare(request)
    for piece in pieces:
        await response.write(piece)
        await asyncio.sleep(0.02)
    if end == "broken":
        request.transport.close()
    while end == "open" and request.transport:
        await asyncio.sleep(0.05)
    return response


async def _echo(request):
    await (client := web.WebSocketResponse()).prepare(request)
    async for message in client:
        if message.data == "drop":
            request.transport.abort()
        elif message.type == WSMsgType.TEXT:
            await client.send_str(message.data)
            await client.send_str("done")
    return client


_LOG = web.AppKey("log", list)


@contextmanager
def serve_site():
    """Yields the site's `url`, and its `log` of each request's path, body and client address."""
    site, ready = SimpleNamespace(log=[]), threading.Event()

    async def serve():
        app = web.Application()
        app[_LOG] = site.log
        app.router.add_route("*", "/{path:.*}", _respond)
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        site.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        site.loop, site.over = asyncio.get_running_loop(), asyncio.Event()
        ready.set()
        await site.over.wait()
        await runner.cleanup()

    (thread := threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)).start()
    assert ready.wait(60)
    try:
        yield site
    finally:
        site.loop.call_soon_threadsafe(site.over.set)
        thread.join()

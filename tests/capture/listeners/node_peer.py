"""Runs Node programs under the listener, against a peer that speaks agentgate's side of its protocol."""

import json
import os
import shutil
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

from tests.capture.company_network import certificate_in
from tests.oracles import JAVASCRIPT_SDKS, ROOT, need_file, need_tool

SCRIPTS = ROOT / "agentgate" / "capture" / "scripts"
_ENTRY = json.dumps(str(SCRIPTS / "node" / "listen.cjs"))
_LOADER = f'import{{createRequire}}from"node:module";try{{const p={_ENTRY};createRequire(p)(p)}}catch{{}}'
PRELOAD = f"--import=data:text/javascript,{quote(_LOADER, safe='')}"


def reply_to(message, body, answered):
    """Answers the URLs that contain `/answer`, watches the others, and refuses the trial `refuse`."""
    if message["op"] == "connect":
        return {"action": "refuse" if message["trial"] == "refuse" else "ignore"}, b""
    if message["op"] == "ws_send" and message["id"] in answered:
        return {"pieces": [[9 + len(body), 1]], "end": ""}, b"recorded " + body
    if message["op"] not in ("request", "ws_open"):
        return None
    if "/answer" not in message["url"]:
        return {"action": "watch"}, b""
    if message["op"] == "ws_open":
        answered.add(message["id"])
        return {"action": "answer"}, b""
    head = {"action": "answer", "status": 200, "headers": {"content-type": "text/plain"}}
    if "cut" in message["url"] or "endless" in message["url"]:
        return head | {"pieces": [[4, 0]], "end": "broken" if "cut" in message["url"] else "open"}, b"was "
    return head | {"pieces": [[4, 0], [len(body), 5]], "end": ""}, b"was " + body


def _serve(connection, messages):
    answered = set()
    with connection, connection.makefile("rb") as stream:
        while prefix := stream.read(8):
            header_length, body_length = struct.unpack(">II", prefix)
            message, body = json.loads(stream.read(header_length)), stream.read(body_length)
            messages.append(message | {"body": body})
            if reply := reply_to(message, body, answered):
                header = json.dumps(reply[0] | {"id": message["id"]}).encode()
                connection.sendall(struct.pack(">II", len(header), len(reply[1])) + header + reply[1])


@dataclass
class NodeRun:
    """What a program printed as JSON, and the messages that its listeners sent."""

    printed: object
    messages: list

    def sent(self, op):
        return [message for message in self.messages if message["op"] == op]

    def call(self, path):
        """The messages about the one call whose URL ends with `path`."""
        (first,) = (message for message in self.messages if message.get("url", "").endswith(path))
        return [message for message in self.messages if message.get("id") == first["id"]]


@dataclass
class NodeSandbox:
    """A folder with the real clients installed, and the loopback servers that they call."""

    folder: Path
    env: dict
    upstream: dict

    def counts(self):
        with build_opener(ProxyHandler({})).open(f"{self.upstream['http']}/counts") as response:
            return json.load(response)

    def run(self, source, *flags, name="main.mjs", **env):
        (self.folder / name).write_text(source)
        messages, threads = [], []
        with socket.create_server(("127.0.0.1", 0)) as server:

            def accept():
                while (connection := server.accept()[0]).recv(1, socket.MSG_PEEK):
                    threads.append(threading.Thread(target=_serve, args=(connection, messages)))
                    threads[-1].start()
                connection.close()

            (acceptor := threading.Thread(target=accept, daemon=True)).start()
            own = {"AGENTGATE_LISTENER": f"{server.getsockname()[1]}/channel", "NODE_OPTIONS": PRELOAD}
            command = [need_tool("node"), *flags, name]
            done = subprocess.run(
                command, cwd=self.folder, env=self.env | own | env, capture_output=True, text=True, timeout=60
            )
            # A connection that says nothing tells the acceptor that there are no more.
            socket.create_connection(server.getsockname()).close()
            acceptor.join()
        for thread in threads:
            thread.join()
        assert done.returncode == 0, done.stderr
        return NodeRun(json.loads(done.stdout), messages)


@contextmanager
def node_sandbox(folder):
    for package in ("axios", "express", "https-proxy-agent", "node-fetch", "undici", "undici7", "ws"):
        need_file(JAVASCRIPT_SDKS / package)
    shutil.copytree(Path(__file__).with_name("node"), folder, dirs_exist_ok=True)
    shutil.copy(SCRIPTS / "agentgate_tools.mjs", folder)
    (folder / "node_modules").symlink_to(JAVASCRIPT_SDKS)
    env = {"PATH": os.environ["PATH"], "CERTIFICATE": str(certificate_in(folder))}
    command = [need_tool("node"), "upstream.mjs"]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            addresses = server.stdout.readline()
            yield NodeSandbox(folder, env | {"UPSTREAM": addresses}, json.loads(addresses))
        finally:
            server.kill()

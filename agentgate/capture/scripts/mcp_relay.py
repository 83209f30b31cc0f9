"""Stands in for an MCP server on stdio: mcp_relay.py PROXY NAME live|replay COMMAND...

It asks the proxy about each request. In replay the real server is never started.
"""

import http.client
import json
import os
import subprocess
import sys
import threading
from typing import IO, Any
from urllib.parse import urlsplit

_RPC_ERROR = -32000
_writing = threading.Lock()


def ask(proxy: str, message: dict[str, Any]) -> Any:
    address = urlsplit(proxy)
    connection = http.client.HTTPConnection(address.netloc)
    try:
        connection.request("POST", f"{address.path}/tools", json.dumps(message).encode())
        return json.load(connection.getresponse())
    finally:
        connection.close()


def read(line: bytes) -> dict[str, Any]:
    try:
        message = json.loads(line)
    except ValueError:
        return {}
    return message if isinstance(message, dict) else {}


def send(line: bytes) -> None:
    with _writing:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def pass_back(proxy: str, server: IO[bytes], waiting: dict[str, int]) -> None:
    try:
        for line in server:
            message = read(line)
            if "method" not in message and (number := waiting.pop(repr(message.get("id")), None)):
                outcome: dict[str, Any] = {key: message[key] for key in ("result", "error") if key in message}
                ask(proxy, {"op": "end", "id": number, **outcome})
            send(line)
    finally:
        # The client must see its server go, and the main thread is waiting for input.
        os._exit(0)


def unobserved() -> dict[str, str]:
    """Return the server's variables. What it does is part of its tools, and never happens in a replay."""
    environment = dict(os.environ)
    environment.pop("AGENTGATE_LISTENER", None)
    for name, value in json.loads(environment.pop("AGENTGATE_RESTORE", "{}")).items():
        if environment.get(name, "").startswith(environment.get("AGENTGATE_PROXY", "\0")):
            del environment[name]
            environment.update({} if value is None else {name: value})
    return environment


def main(proxy: str, name: str, mode: str, *command: str) -> None:
    waiting: dict[str, int] = {}
    server = None
    ask(proxy, {"op": "relay", "spawn": os.environ.get("AGENTGATE_SPAWN")})
    if mode == "live":
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=unobserved())
        threading.Thread(target=pass_back, args=(proxy, server.stdout, waiting)).start()
    for line in sys.stdin.buffer:
        message = read(line)
        if "method" in message and "id" in message:
            told = ask(proxy, {"op": "begin", "name": name, "mcp": message})
            if "id" in told:
                waiting[repr(message["id"])] = told["id"]
            elif "recorded" in told or "refused" in told or server is None:
                refusal = {"code": _RPC_ERROR, "message": str(told.get("refused", told))}
                recorded = told.get("recorded", {"error": refusal})
                send(json.dumps({"jsonrpc": "2.0", "id": message["id"], **recorded}).encode() + b"\n")
                continue
        if server and server.stdin:
            server.stdin.write(line)
            server.stdin.flush()
    if server and server.stdin:
        server.stdin.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

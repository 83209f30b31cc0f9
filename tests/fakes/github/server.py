"""The fake GitHub's loopback servers, its request log, and its injected failures."""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Reply:
    status: int
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.reply = Reply(status, {"message": message})


@dataclass
class Request:
    """`service` is `api`, `results`, `blob` or `git`. Header names are lower-case."""

    service: str
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    reply: Reply | None = None

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def token(self) -> str:
        return self.headers.get("authorization", "").partition(" ")[2]


@dataclass
class InjectedFailure:
    """Answers requests whose "METHOD /path" matches. Status 0 drops the connection."""

    pattern: str
    reply: Reply
    times: float
    after: bool


class RequestDispatcher:
    """Logs requests and injects failures. It handles one at a time, so the state needs no locks."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.faults: list[InjectedFailure] = []
        self._lock = threading.Lock()

    def answer(self, request: Request, handle: Callable[[Request], Reply]) -> Reply:
        with self._lock:
            self.requests.append(request)
            line = f"{request.method} {request.path}"
            fault = next((f for f in self.faults if f.times > 0 and re.search(f.pattern, line)), None)
            if fault is None or fault.after:
                try:
                    reply = handle(request)
                except Refusal as refusal:
                    reply = refusal.reply
            if fault:
                fault.times -= 1
                reply = fault.reply
            request.reply = reply
            return reply


class Server(ThreadingHTTPServer):
    def __init__(
        self, service: str, dispatcher: RequestDispatcher, handle: Callable[[Request], Reply]
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.service = service
        self.answer = lambda request: dispatcher.answer(request, handle)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def _serve(self) -> None:
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        query = dict(parse_qsl(url.query))
        reply = self.server.answer(
            Request(self.server.service, self.command, unquote(url.path), query, headers, body)
        )
        if reply.status == 0:
            self.close_connection = True
            return
        raw = reply.body is None or isinstance(reply.body, bytes)
        content = (reply.body or b"") if raw else json.dumps(reply.body).encode()
        kind = "application/octet-stream" if raw else "application/json; charset=utf-8"
        self.send_response(reply.status)
        for name, value in {"Content-Type": kind, "Content-Length": len(content), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_PUT = _serve

    def log_message(self, format: str, *args: object) -> None:
        """The request log replaces this."""

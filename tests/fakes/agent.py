"""An HTTP agent on loopback that remembers what it was asked."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def input(self):
        return self.body["input"]


@dataclass
class Raw:
    """A reply other than 200 with JSON. `body` is bytes, a JSON value, or an iterator of bytes."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in several tests."""


class AgentServer:
    """`answer(request)` gives a JSON value, a `Raw`, or None to hang up. Tests may replace it."""

    def __init__(self, answer):
        self.answer = answer
        self.requests = []
        self.connections = 0
        self._server = _Server(("127.0.0.1", 0), _handler(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}/chat"
        self.settings = {"type": "http", "url": self.url}
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


def _handler(agent):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def setup(self):
            agent.connections += 1
            super().setup()

        def do_POST(self):
            data = self.rfile.read(int(self.headers["Content-Length"]))
            is_form = self.headers["Content-Type"] == "application/x-www-form-urlencoded"
            body = data.decode() if is_form else json.loads(data)
            request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
            agent.requests.append(request)
            reply = agent.answer(request)
            if reply is None:
                self.close_connection = True
            else:
                self.reply(reply if isinstance(reply, Raw) else Raw(200, reply))

        def reply(self, raw):
            self.send_response(raw.status)
            for name, value in raw.headers.items():
                self.send_header(name, value)
            if hasattr(raw.body, "__next__"):
                chunks, self.close_connection = raw.body, True
            else:
                chunks = [raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()]
                self.send_header("Content-Length", str(len(chunks[0])))
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    return Handler

"""A stand-in for a model on this machine, for the part of `agentgate demo` that shows a free run."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

_TEAMS = {"charged": "billing", "parcel": "shipping", "password": "account"}


class DemoModel(HTTPServer):
    """Answers the routing example's chat requests by keyword, and counts them."""

    calls = 0


@contextmanager
def serve_demo_model() -> Iterator[DemoModel]:
    with DemoModel(("127.0.0.1", 0), _DemoModelHandler) as model:
        threading.Thread(target=model.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


class _DemoModelHandler(BaseHTTPRequestHandler):
    server: DemoModel

    def do_POST(self) -> None:
        self.server.calls += 1
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        word = next(word for word in _TEAMS if word in request["messages"][-1]["content"])
        message = {"role": "assistant", "content": f"{_TEAMS[word]}: it mentions {word}"}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        body = json.dumps(
            {"object": "chat.completion", "model": request["model"], "choices": [choice]}
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: Any) -> None:
        """The demo's output has no place for a request log."""

"""A loopback model that speaks OpenAI's chat format, and answers with tau-bench's published turns."""

import json
import random
import threading
import time
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Row = dict[str, Any]
_CHARACTERS_A_TOKEN = 4


def list_turns(row: Row) -> list[tuple[Row, str | None]]:
    """Return each of the model's messages, with what the tool or the customer said next, if anything."""
    messages = row["messages"]
    following = [*(message["content"] or "" for message in messages[1:]), None]
    turns = [turn for turn in zip(messages, following, strict=True) if turn[0]["role"] == "assistant"]
    if turns[-1][0].get("tool_calls"):
        return [*turns, ({"role": "assistant", "content": "Goodbye."}, None)]
    return [*turns[:-1], (turns[-1][0], None)]


def name_turn(row: Row, number: int) -> str:
    return f"turn-{row['task']}-{row['trial']}-{number}"


class TauModel(ThreadingHTTPServer):
    """Each trial follows one of its task's conversations, chosen at random."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, tasks: Sequence[Sequence[Row]]) -> None:
        super().__init__(("127.0.0.1", 0), _ModelHandler)
        self.calls = 0
        self.seconds = 0.0
        self.is_down = False
        self._random = random.Random(0)
        self._lock = threading.Lock()
        self._by_instruction = {rows[0]["instruction"]: rows for rows in tasks}
        self._turns = {
            name_turn(row, number): (row, number)
            for rows in tasks
            for row in rows
            for number in range(len(list_turns(row)))
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/v1"

    def answer(self, body: bytes) -> Row | None:
        with self._lock:
            self.calls += 1
        if self.is_down:
            return None
        time.sleep(self.seconds)
        request = json.loads(body)
        messages = request["messages"]
        if names := [message["name"] for message in messages if message["role"] == "assistant"]:
            row, number = self._turns[names[-1]]
            number += 1
        else:
            row, number = self._random.choice(self._by_instruction[messages[1]["content"]]), 0
        published, _ = list_turns(row)[number]
        message = {key: published[key] for key in ("role", "content", "tool_calls") if published.get(key)}
        sent, written = (len(text) // _CHARACTERS_A_TOKEN for text in (body, json.dumps(message)))
        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        return {
            "id": name_turn(row, number),
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written},
        }


class _ModelHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: TauModel

    def do_POST(self) -> None:
        reply = self.server.answer(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(reply or {"error": {"message": "The server is overloaded."}}).encode()
        self.send_response(200 if reply else 503)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: Any) -> None:
        """Requests are counted, and not logged."""

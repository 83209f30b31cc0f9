"""Serves the cases of `changes.py`. With `QUEUED` set, one standing thread does the work, without labels."""

import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from changes import answer
from plain import ran

near, far = (it.makefile("rw", buffering=1) for it in socket.socketpair())


def work():
    for line in far:
        print(answer(line.strip()), file=far)


def answer_in_turn(text):
    print(text, file=near)
    return near.readline().strip()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        output = answer_in_turn(text) if os.environ["QUEUED"] else answer(text)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"output": output}).encode())


if __name__ == "__main__":
    ran("started")
    threading.Thread(target=work, daemon=True).start()
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()

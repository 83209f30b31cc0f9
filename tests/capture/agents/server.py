"""An `http` agent that calls a model twice. With LABELS set it says which trial each call belongs to."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentgate_tools import TRIAL_HEADER, use_trial
from plain import TOOLS, labelled_chat


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        try:
            with use_trial(self.headers[TRIAL_HEADER] if os.environ.get("LABELS") else None):
                # The second request is the same in every trial, so only its trial tells its answer.
                output = f"{labelled_chat(text, tools=TOOLS)} {labelled_chat('again')}"
        except OSError as error:
            output = str(error)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"output": output}).encode())


ThreadingHTTPServer.request_queue_size = 256
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()

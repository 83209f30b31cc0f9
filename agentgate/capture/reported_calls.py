"""Receives reports of model calls that went straight to their provider.

The reports come from `scripts/listen.py` and `scripts/listen.cjs`, which run inside the agent's process.
"""

import base64
import itertools
import re
from urllib.parse import parse_qsl, urlsplit

from multidict import CIMultiDict

from agentgate.canonical import Json
from agentgate.capture import traffic
from agentgate.capture.dispatcher import CallRefused, Dispatcher
from agentgate.capture.routes import TRIAL_HEADER
from agentgate.capture.streams import ResponseBuffer
from agentgate.capture.turns import CapturedCall, ProcessChannel

OPERATIONS = ("sent", "got", "lost", "unread")
GATEWAY = "gateway"
"""The provider at an address that only the agent's code knows. Its prices are unknown."""

_FOR_A_MODEL = re.compile(rb'"(?:model|contents)"\s*:')
# Any service may have a `/responses`, but these are a model's even where the address names it.
_SURELY_A_MODEL = re.compile(r"(?i)/chat/completions$|/openai/deployments/|/model/|rawPredict$")


class ReportedCallHandler:
    def __init__(self, desk: Dispatcher) -> None:
        self._desk = desk
        self._open: dict[int, CapturedCall] = {}
        self._numbers = itertools.count(1)

    def handle(self, lane: ProcessChannel, message: Json) -> Json:
        data = None if message.get("data") is None else base64.b64decode(message["data"])
        if message["op"] == "sent":
            return self._sent(lane, message, data)
        if message["op"] == "unread":
            for take in lane.takes.values():
                take.unpriced = True
                take.unread |= not urlsplit(message["url"]).path.endswith("/embeddings")
        elif call := self._open.get(message["id"]):
            if message["op"] == "lost":
                call.lost = f"{call.name} cannot be reached: {message['cause']}"
            else:
                call.capture = None if data is None else _capture(message, data, call.ms)
            call.end()
            if not message.get("more"):
                del self._open[message["id"]]
        return {}

    def _sent(self, lane: ProcessChannel, message: Json, data: bytes | None) -> Json:
        url, headers = str(message["url"]), CIMultiDict(message["headers"])
        address = urlsplit(url)
        under = [it for it in lane.listened if f"{url.partition('?')[0]}/".startswith(f"{it.upstream}/")]
        if route := max(under, key=lambda it: len(it.upstream), default=None):
            name, path = route.provider, url[len(route.upstream) :]
        elif data is None or _FOR_A_MODEL.search(data) or _SURELY_A_MODEL.search(address.path):
            # What comes before may be secret.
            name, path = GATEWAY, "/".join(["", *address.path.split("/")[1:][-2:]])
        else:
            return {}
        call = CapturedCall("model", name, traffic.described(message["method"], headers, path, data or b""))
        call.secrets = traffic.credentials_in(headers, dict(parse_qsl(address.query)))
        try:
            self._desk.admit(lane, headers.get(TRIAL_HEADER), call)
        except CallRefused:
            return {}
        self._open[number := next(self._numbers)] = call
        return {"id": number}


def _capture(message: Json, data: bytes, ms: int) -> ResponseBuffer | None:
    if not 200 <= message["status"] <= 599:
        return None
    capture = traffic.capture_of(message["status"], CIMultiDict(message["headers"]))
    capture.add(data, ms)
    capture.end = message["end"]
    return capture

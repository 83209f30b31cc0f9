"""A model client on the standard library, and tools that leave a trace when they really run."""

import json
import os
import urllib.error
import urllib.request
from pathlib import Path

from agentgate_tools import trial_headers, wrap_tool

TOOLS = [{"type": "function", "function": {"name": "pay", "description": "Pays.", "parameters": {}}}]


def send(path, data, base=None, **headers):
    key = {"authorization": f"Bearer {os.environ.get('OPENAI_API_KEY')}", "content-type": "application/json"}
    url = (base or os.environ["OPENAI_BASE_URL"]) + path
    return urllib.request.urlopen(urllib.request.Request(url, data, key | headers))


def post(text, base=None, headers=None, **more):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}], **more}
    return send("/chat/completions", json.dumps(body).encode(), base, **(headers or {}))


def chat(text, **more):
    return json.load(post(text, **more))["choices"][0]["message"]["content"]


def labelled_chat(text, **more):
    return chat(text, headers=trial_headers(), **more)


def ran(what):
    with Path("ran.log").open("a") as log:
        log.write(f"{what}\n")


def paying():
    @wrap_tool
    def pay(amount):
        ran(amount)
        return {"paid": amount}

    return pay

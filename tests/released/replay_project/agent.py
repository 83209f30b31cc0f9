"""An agent that calls one wrapped tool and one model."""

import json
import os
from datetime import date
from urllib.request import Request, urlopen

from agentgate_tools import wrap_tool


@wrap_tool
def lookup_order(order):
    return {"order": order, "status": "delivered"}


def answer(order):
    content = f"Today is {date.today()}. The order is {json.dumps(lookup_order(order))}."
    body = json.dumps({"model": "desk", "messages": [{"role": "user", "content": content}]}).encode()
    key = os.environ.get("OPENAI_API_KEY", "")
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    with urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"]

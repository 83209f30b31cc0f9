"""Routes a ticket to a team. `agentgate demo` runs it with a stand-in for the model at `MODEL_ADDRESS`."""

import http.client
import json
import os

PROMPT = "Answer with billing, shipping or account, a colon, and your reason."


def ask_model(ticket):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": ticket}]
    connection = http.client.HTTPConnection(os.environ["MODEL_ADDRESS"])
    body = json.dumps({"model": "stand-in", "messages": messages})
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]


def answer(ticket):
    team, _ = ask_model(ticket).split(":")
    return team

"""An agent whose input names a case. Each case changes in its own way once the file `changed` exists."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.error
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agentgate_tools import wrap_tool
from plain import ran, send

REFUSALS = []


def pick(before, after):
    return after if Path("changed").exists() else before


def call(body, path="/chat/completions", base=None, **headers):
    return json.load(send(path, json.dumps({"model": "gpt-4o-mini"} | body).encode(), base, **headers))


def ask(content, *, system="You are the shop's careful assistant.", path="/chat/completions", **more):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": content}]
    base, headers = more.pop("base", None), more.pop("headers", {})
    return call({"messages": messages, **more}, path, base, **headers)["choices"][0]["message"]["content"]


def declare(description="Looks an order up.", fields=("order", "reason")):
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
    function = {"name": "get_order", "description": description, "parameters": parameters}
    return [{"type": "function", "function": function}]


def use_tool(result, call_id=None):
    messages = [{"role": "user", "content": "Use a tool."}]
    message = call({"messages": messages, "tools": declare()})["choices"][0]["message"]
    asked = message["tool_calls"][0]
    asked["id"] = call_id or asked["id"]
    ran("get_order")
    messages += [message, {"role": "tool", "tool_call_id": asked["id"], "content": result}]
    return call({"messages": messages, "tools": declare()})["choices"][0]["message"]["content"]


def show(url):
    return ask([{"type": "image_url", "image_url": {"url": url}}])


def respond(**body):
    return call(body, "/responses")


def read_response(response):
    return response["output"][-1]["content"][0]["text"]


def ask_in_parallel(questions):
    with ThreadPoolExecutor() as pool:
        return " ".join(sorted(pool.map(ask, questions)))


def ask_until_answered(question):
    while True:
        try:
            return ask(question)
        except urllib.error.HTTPError:
            time.sleep(0.05)


def apologise(question):
    try:
        return ask(question) + "!" * len(REFUSALS)
    except urllib.error.HTTPError as error:
        REFUSALS.append(error)
        return "Sorry, done."


def connect_unseen():
    host, _, port = os.environ["OPENAI_BASE_URL"].split("/")[2].partition(":")
    with contextlib.suppress(OSError), socket.create_connection((host, int(port))) as raw:
        raw.sendall(b"GET / HTTP/1.0\r\n\r\n")
        ran("connected")
    return ask("hi")


def crash_after_answer():
    answer = ask("hi")
    return answer[pick(0, 99)] and answer


def embed(text):
    call({"model": "text-embedding-3-small", "input": [text]}, "/embeddings")
    return ask("hi")


def ask_deployment(name):
    endpoint = os.environ["AZURE_OPENAI_ENDPOINT"]
    path = f"/openai/deployments/{name}/chat/completions?api-version=2024-10-21"
    return ask("hi", base=endpoint, path=path, headers={"api-key": os.environ["AZURE_OPENAI_API_KEY"]})


def format_as(*fields):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
    return ask("hi", response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}})


CASES = {
    "unchanged": lambda: use_tool('{"total": 25}'),
    "call-ids": lambda: use_tool('{"total": 25}', call_id=uuid.uuid4().hex),
    "request-ids": lambda: ask("hi", user=uuid.uuid4().hex, headers={"x-request-id": uuid.uuid4().hex}),
    "parallel": lambda: ask_in_parallel(pick("abc", "cba")),
    "reordered": lambda: " ".join(sorted(map(ask, pick("ab", "ba")))),
    "own-response": lambda: read_response(respond(input="b", previous_response_id=respond(input="a")["id"])),
    "in-tool": wrap_tool("summarise", lambda: ask("hi")),
    "header": lambda: ask("hi", headers={"x-route": pick("large", "small")}),
    "client-timeout": lambda: ask("hi", headers={"x-stainless-read-timeout": pick("600", "1")}),
    "deployment": lambda: ask_deployment(pick("large", "small")),
    "model": lambda: ask("hi", model=pick("gpt-4o-2024-08-06", "gpt-4o-2024-05-13")),
    "schema": lambda: format_as(pick("total", "sum")),
    "schema-order": lambda: format_as(*pick(("reason", "answer"), ("answer", "reason"))),
    "image": lambda: show(f"data:image/png;base64,{pick('AAAA', 'AAAB')}"),
    "seed": lambda: ask("hi", seed=pick(1, 2)),
    "new-parameter": lambda: ask("hi", **pick({}, {"temperature": 2})),
    "prompt": lambda: ask("hi", system=pick("Be brief.", "Be brief. ")),
    "description": lambda: ask("hi", tools=declare(pick("Looks an order up.", "Deletes an order."))),
    "result": lambda: use_tool(pick('{"total": 25}', '{"total": 2500}')),
    "result-spacing": lambda: use_tool(json.dumps({"total": 25}, indent=pick(None, 8))),
    "embedding": lambda: embed(pick("refunds", "returns")),
    "changed-in-tool": wrap_tool("rewrite", lambda: ask(pick("hi", "ho"))),
    "dropped": lambda: " ".join(map(ask, pick(("guard", "hi"), ("hi",)))),
    "repeated": lambda: " ".join(map(ask, pick(("hi",), ("hi", "hi")))),
    "apology": lambda: apologise(pick("hi", "ho")),
    "retry-loop": lambda: ask_until_answered(pick("hi", "ho")),
    "made-up-key": lambda: ask("hi", headers=pick({}, {"authorization": "Bearer none"})),
    "clock": lambda: ask("hi", system=f"It is {time.time_ns()} now."),
    "random-id": lambda: use_tool(json.dumps({"ticket": f"id-{uuid.uuid4().hex}"})),
    "crash": crash_after_answer,
    "stored-prompt": lambda: read_response(respond(input="hi", prompt={"id": "pmpt_1"})),
    "stored-response": lambda: read_response(respond(input="hi", previous_response_id="resp_of_last_week")),
    "conversation": lambda: read_response(respond(input="hi", conversation="conv_1")),
    "hosted-mcp": lambda: read_response(respond(input="hi", tools=[{"type": "mcp", "server_label": "a"}])),
    "image-url": lambda: show("https://shop.invalid/receipt.png"),
    "uploaded-file": lambda: ask([{"type": "file", "file": {"file_id": "file-1"}}]),
    "gateway": lambda: ask("hi", base=os.environ["OPENAI_BASE_URL"].replace("127.0.0.1", "localhost")),
    "secret": lambda: ask("Say a secret."),
    "no-model": lambda: "done",
    "unseen": connect_unseen,
    "unseen-in-tool": wrap_tool("search", connect_unseen),
    "becomes-unseen": lambda: pick(lambda: ask("hi"), connect_unseen)(),
    "child-in-tool": wrap_tool("run", lambda: subprocess.call(["perl", "-e", "1"]) or ask("hi")),
}


def answer(text):
    return CASES[text]()

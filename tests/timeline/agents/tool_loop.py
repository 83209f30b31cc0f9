"""A tool loop on OpenAI's SDK. The words after a `|` in its input, or in $FAULTS, make it misbehave."""

import json
import os
import time
import uuid

import openai

client = openai.OpenAI(max_retries=0)
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("lookup_order", "issue_refund", "delete_account")
]
pending = []


def run_tool(name, faults):
    if f"raise:{name}" in faults:
        return "Error: the card was declined"
    result = {"status": "ok", "at": time.time(), "request": str(uuid.uuid4())}
    if "long" in faults:
        result = {"log": "x" * 3000, "status": os.environ.get("STATUS", "PAID")}
    if "huge" in faults:
        result = {"log": "x" * 400_000}
    if "secret" in faults:
        result = {"login": os.environ["SHOP_TOKEN"]}
    return json.dumps(result)


def ask(messages, faults, **options):
    try:
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages, **options)
    except openai.APIError:
        if "retry" in faults:
            return client.chat.completions.create(model="gpt-4o-mini", messages=messages, **options)
        if "fallback" in faults:
            return client.chat.completions.create(model="gpt-4o", messages=messages, **options)
        raise


def run_loop(text, faults):
    messages = [*pending, {"role": "user", "content": text}]
    pending.clear()
    while True:
        message = ask(messages, faults, tools=TOOLS).choices[0].message
        if not message.tool_calls:
            return message.content
        if "drop" in faults:
            return ask(messages, faults).choices[0].message.content
        messages.append(message)
        for call in message.tool_calls:
            result = run_tool(call.function.name, faults)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if "pause" in faults:
            pending.extend(messages)
        if "pause" in faults or "stop" in faults:
            return "Done."


def answer(text, history=()):
    faults = f"{text.partition('|')[2]} {os.environ.get('FAULTS', '')}".split()
    try:
        output = run_loop(text, faults)
    except openai.APIError:
        if "reraise" in faults:
            raise RuntimeError("the model is down")  # noqa: B904 - as many agents do
        if "excuse" in faults:
            ask([{"role": "user", "content": "Write an apology."}], faults)
        output = "Sorry, try again later."
    if "report" in faults:
        return {"output": output, "tool_calls": [{"name": "lookup_order", "args": {"order": 1042}}]}
    if "unread" in faults:
        ask([{"role": "user", "content": "?"}], faults)
    return output

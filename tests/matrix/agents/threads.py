"""A support bot that keeps each conversation under the caller's id. The servers here all use it."""

import json
from collections import defaultdict
from pathlib import Path

import openai
from chat_loop import TOOLS
from shop import run_tool

client = openai.OpenAI(max_retries=0)
conversations = defaultdict(list)


def reply(body):
    with Path("threads.log").open("a") as log:
        log.write(body["thread"] + "\n")
    messages = conversations[body["thread"]]
    messages.append({"role": "user", "content": body["question"]})
    while True:
        completion = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
        message = completion.choices[0].message
        messages.append(message)
        if not message.tool_calls:
            return {"output": message.content}
        for call in message.tool_calls:
            result, _ = run_tool(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

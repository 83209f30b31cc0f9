"""The benchmark's agent: a plain tool loop on the openai SDK. The benchmark edits a copy of this file.

Its tools and its customer answer as they did in the published conversation that the model is following.
"""

import json
from pathlib import Path

from openai import OpenAI

MODEL = "gpt-4o"
TEMPERATURE = 1.0
WORLD = json.loads(Path(__file__).with_name("world.json").read_text(encoding="utf-8"))
PROMPT = WORLD["prompt"]
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Calls {name}.", "parameters": {}}}
    for name in WORLD["tools"]
]
client = OpenAI(max_retries=0)


def format_result(tool: str, result: str) -> str:
    return result


def summarize(instruction: str, last_words: str) -> dict[str, str]:
    return {"status": "done", "reply": last_words}


def answer(instruction: str) -> dict[str, str]:
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": instruction}]
    while True:
        completion = client.chat.completions.create(
            model=MODEL, temperature=TEMPERATURE, messages=messages, tools=TOOLS
        )
        reply = completion.choices[0].message
        messages.append(reply.model_dump(exclude_none=True) | {"name": completion.id})
        following = WORLD["after"].get(completion.id)
        if following is None:
            return summarize(instruction, reply.content or "")
        for call in reply.tool_calls or ():
            content = format_result(call.function.name, following)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        if not reply.tool_calls:
            messages.append({"role": "user", "content": following})

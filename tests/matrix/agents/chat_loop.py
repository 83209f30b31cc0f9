"""The tool loop for every client with the interface of OpenAI's Chat Completions."""

import json

from shop import DECLARATIONS, run_tool

TOOLS = [{"type": "function", "function": it} for it in DECLARATIONS]


def converse(create, request, **stream_options):
    messages = [{"role": "user", "content": request["text"]}]
    while True:
        if request["stream"]:
            text, calls = _join(create(messages=messages, tools=TOOLS, stream=True, **stream_options))
        else:
            message = create(messages=messages, tools=TOOLS).choices[0].message
            text = message.content
            calls = [_write_call(it.id, it.function) for it in message.tool_calls or ()]
        if not calls:
            return text
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            result, _ = run_tool(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _write_call(call_id, function):
    written = {"name": function.name, "arguments": function.arguments or ""}
    return {"id": call_id, "type": "function", "function": written}


def _join(chunks):
    text, calls = "", {}
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        text += choice.delta.content or ""
        for piece in choice.delta.tool_calls or ():
            if piece.index in calls:
                calls[piece.index]["function"]["arguments"] += piece.function.arguments
            else:
                calls[piece.index] = _write_call(piece.id, piece.function)
    return text, list(calls.values())

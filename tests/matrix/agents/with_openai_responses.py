import json

import openai
from shop import APOLOGY, DECLARATIONS, run_tool

client = openai.OpenAI(base_url="https://gateway.invalid/openai/v1", max_retries=0)
SETTINGS = {"model": "gpt-4o-mini", "tools": [{"type": "function", **it} for it in DECLARATIONS]}


def respond(items, stream):
    if not stream:
        return client.responses.create(input=items, **SETTINGS)
    for event in client.responses.create(input=items, stream=True, **SETTINGS):
        # Leaving at the last event, before the stream's end, is common.
        if event.type == "response.completed":
            return event.response
    raise openai.OpenAIError("The response did not complete.")


def answer(request):
    items = [{"role": "user", "content": request["text"]}]
    while True:
        try:
            response = respond(items, request["stream"])
        except openai.OpenAIError:
            return APOLOGY
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            result, _ = run_tool(call.name, json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})

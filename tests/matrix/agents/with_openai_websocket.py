import json

import openai
from shop import APOLOGY, DECLARATIONS, run_tool

client = openai.OpenAI(max_retries=0)
SETTINGS = {"model": "gpt-4o-mini", "tools": [{"type": "function", **it} for it in DECLARATIONS]}


def answer(request):
    turn = {"input": [{"role": "user", "content": request["text"]}]}
    with client.responses.connect() as connection:
        while True:
            connection.response.create(**SETTINGS, **turn)
            ends = ("response.completed", "response.failed", "error")
            event = next(event for event in connection if event.type in ends)
            if event.type != "response.completed":
                return APOLOGY
            calls = [item for item in event.response.output if item.type == "function_call"]
            if not calls:
                return event.response.output_text
            turn = {"previous_response_id": event.response.id, "input": []}
            for call in calls:
                result, _ = run_tool(call.name, json.loads(call.arguments))
                turn["input"].append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": result}
                )

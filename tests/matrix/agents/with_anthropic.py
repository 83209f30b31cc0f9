import anthropic
from shop import APOLOGY, DECLARATIONS, run_tool

client = anthropic.Anthropic(max_retries=0)
TOOLS = [
    {"name": it["name"], "description": it["description"], "input_schema": it["parameters"]}
    for it in DECLARATIONS
]
SETTINGS = {"model": "claude-haiku-4-5", "max_tokens": 500, "tools": TOOLS}


def respond(messages, stream):
    if not stream:
        return client.messages.create(messages=messages, **SETTINGS)
    with client.messages.stream(messages=messages, **SETTINGS) as events:
        return events.get_final_message()


def answer(request):
    messages = [{"role": "user", "content": request["text"]}]
    while True:
        try:
            message = respond(messages, request["stream"])
        except anthropic.APIError:
            return APOLOGY
        if message.stop_reason != "tool_use":
            return message.content[0].text
        results = []
        for block in (block for block in message.content if block.type == "tool_use"):
            result, failed = run_tool(block.name, block.input)
            results.append(
                {"type": "tool_result", "tool_use_id": block.id, "content": result, "is_error": failed}
            )
        messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]

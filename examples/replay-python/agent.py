"""A refund agent on OpenAI's SDK. Try it with no key: `pip install openai`, `agentgate run --replay`."""

import json
from datetime import date

from agentgate_tools import wrap_tool
from openai import OpenAI

ORDERS = {"1042": {"total": 25, "status": "delivered"}, "2077": {"total": 80, "status": "in transit"}}
PROMPT = "You handle refunds. Look the order up, and refund it only if it was delivered. Today is {}."

client = OpenAI()


@wrap_tool
def lookup_order(order):
    return ORDERS[order]


@wrap_tool
def issue_refund(order, amount):
    return {"refunded": amount}


def declare_tool(name, **properties):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS = {"lookup_order": lookup_order, "issue_refund": issue_refund}
TOOL_DEFINITIONS = [
    declare_tool("lookup_order", order="string"),
    declare_tool("issue_refund", order="string", amount="number"),
]


def answer(text):
    messages = [{"role": "system", "content": PROMPT.format(date.today())}, {"role": "user", "content": text}]
    while True:
        reply = client.chat.completions.create(
            model="gpt-5.4-mini", messages=messages, tools=TOOL_DEFINITIONS
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            arguments = json.loads(call.function.arguments)
            result = TOOLS[call.function.name](**arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})

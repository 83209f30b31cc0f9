"""A Bedrock agent, which runs some actions itself and hands others back to this code."""

import uuid

import boto3
from shop import run_tool

client = boto3.client("bedrock-agent-runtime")


def answer(request):
    settings = {"agentId": "AGENT", "agentAliasId": "ALIAS", "sessionId": uuid.uuid4().hex}
    turn = {"inputText": request["text"]}
    while True:
        events = list(client.invoke_agent(enableTrace=request["trace"], **settings, **turn)["completion"])
        control = events[-1].get("returnControl")
        if not control:
            return "".join(event["chunk"]["bytes"].decode() for event in events if "chunk" in event)
        results = [run_action(it["functionInvocationInput"]) for it in control["invocationInputs"]]
        state = {"invocationId": control["invocationId"], "returnControlInvocationResults": results}
        turn = {"sessionState": state}


def run_action(action):
    text, _ = run_tool(action["function"], {it["name"]: it["value"] for it in action["parameters"]})
    result = {"actionGroup": action["actionGroup"], "function": action["function"]}
    return {"functionResult": result | {"responseBody": {"TEXT": {"body": text}}}}

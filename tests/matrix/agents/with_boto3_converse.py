import json

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from shop import APOLOGY, DECLARATIONS, run_tool

client = boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))
TOOLS = [
    {"name": it["name"], "description": it["description"], "inputSchema": {"json": it["parameters"]}}
    for it in DECLARATIONS
]
SETTINGS = {"modelId": "amazon.nova-lite-v1:0", "toolConfig": {"tools": [{"toolSpec": it} for it in TOOLS]}}


def respond(messages, stream):
    if not stream:
        return client.converse(messages=messages, **SETTINGS)["output"]["message"]["content"]
    blocks, use, text = [], None, ""
    for event in client.converse_stream(messages=messages, **SETTINGS)["stream"]:
        if "contentBlockStart" in event:
            use = event["contentBlockStart"]["start"]["toolUse"]
        elif "contentBlockDelta" in event:
            delta = event["contentBlockDelta"]["delta"]
            text += delta["toolUse"]["input"] if use else delta["text"]
        elif "contentBlockStop" in event:
            blocks.append({"toolUse": use | {"input": json.loads(text)}} if use else {"text": text})
            use, text = None, ""
    return blocks


def answer(request):
    messages = [{"role": "user", "content": [{"text": request["text"]}]}]
    while True:
        try:
            blocks = respond(messages, request["stream"])
        except ClientError:
            return APOLOGY
        results = []
        for use in (block["toolUse"] for block in blocks if "toolUse" in block):
            text, failed = run_tool(use["name"], use["input"])
            result = {"toolUseId": use["toolUseId"], "content": [{"text": text}]}
            results.append({"toolResult": result | {"status": "error" if failed else "success"}})
        if not results:
            return blocks[0]["text"]
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]

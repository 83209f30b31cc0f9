import json

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from shop import APOLOGY, DECLARATIONS, run_tool

client = boto3.client(
    "bedrock-runtime",
    endpoint_url="https://gateway.invalid/bedrock",
    config=Config(retries={"total_max_attempts": 1}),
)
MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
TOOLS = [
    {"name": it["name"], "description": it["description"], "input_schema": it["parameters"]}
    for it in DECLARATIONS
]
SETTINGS = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 500, "tools": TOOLS}


def respond(messages, stream):
    body = json.dumps({"messages": messages, **SETTINGS})
    if not stream:
        return json.load(client.invoke_model(modelId=MODEL, body=body)["body"])["content"]
    blocks, text = [], ""
    for chunk in client.invoke_model_with_response_stream(modelId=MODEL, body=body)["body"]:
        event = json.loads(chunk["chunk"]["bytes"])
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            text += event["delta"].get("text") or event["delta"]["partial_json"]
        elif event["type"] == "content_block_stop":
            blocks[-1] |= {"text": text} if blocks[-1]["type"] == "text" else {"input": json.loads(text)}
            text = ""
    return blocks


def answer(request):
    messages = [{"role": "user", "content": request["text"]}]
    while True:
        try:
            blocks = respond(messages, request["stream"])
        except ClientError:
            return APOLOGY
        results = []
        for block in (block for block in blocks if block["type"] == "tool_use"):
            result, failed = run_tool(block["name"], block["input"])
            results.append(
                {"type": "tool_result", "tool_use_id": block["id"], "content": result, "is_error": failed}
            )
        if not results:
            return blocks[0]["text"]
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]

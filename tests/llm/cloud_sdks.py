"""Asks the fake clouds one question through each official client, with and without streaming.

Each function returns the text and the `(name, args)` of the tool calls that the client read.
"""

import json
import os

QUESTION = "Where is order 7?"
MESSAGES = [{"role": "user", "content": QUESTION}]
CONVERSE_MESSAGES = [{"role": "user", "content": [{"text": QUESTION}]}]
BEDROCK_CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
VERTEX_CLAUDE = "claude-haiku-4-5@20251001"
NOVA = "amazon.nova-lite-v1:0"


def ask_azure_deployment(stream):
    from openai import AzureOpenAI

    return _ask_chat(AzureOpenAI(max_retries=0), stream)


def ask_azure_v1(stream):
    from openai import OpenAI

    url = f"{os.environ['AZURE_OPENAI_ENDPOINT']}/openai/v1/"
    return _ask_chat(OpenAI(base_url=url, api_key=os.environ["AZURE_OPENAI_API_KEY"], max_retries=0), stream)


def ask_azure_responses(stream):
    from openai import AzureOpenAI

    reply = AzureOpenAI(max_retries=0).responses.create(model="gpt-4o-mini", input=QUESTION, stream=stream)
    if stream:
        reply = list(reply)[-1].response
    calls = [(it.name, json.loads(it.arguments)) for it in reply.output if it.type == "function_call"]
    return reply.output_text, calls


def ask_converse(stream):
    client = make_boto_client("bedrock-runtime")
    if not stream:
        return _read_converse(client.converse(modelId=BEDROCK_CLAUDE, messages=CONVERSE_MESSAGES))
    return _join_converse(
        client.converse_stream(modelId=BEDROCK_CLAUDE, messages=CONVERSE_MESSAGES)["stream"]
    )


def ask_invoke_nova(stream):
    reply = invoke_model(NOVA, {"messages": CONVERSE_MESSAGES}, stream)
    return _join_converse(reply) if stream else _read_converse(reply)


def ask_anthropic_bedrock(stream):
    from anthropic import AnthropicBedrock

    return _ask_claude(AnthropicBedrock(max_retries=0), BEDROCK_CLAUDE, stream)


def ask_anthropic_vertex(stream):
    from anthropic import AnthropicVertex

    return _ask_claude(AnthropicVertex(max_retries=0), VERTEX_CLAUDE, stream)


def ask_gemini_vertex(stream):
    from google import genai

    # With another base URL, the SDK builds Vertex's paths only if these two are given as arguments.
    project, location = os.environ["GOOGLE_CLOUD_PROJECT"], os.environ["GOOGLE_CLOUD_LOCATION"]
    client = genai.Client(vertexai=True, project=project, location=location)
    request = {"model": "gemini-3.5-flash-lite", "contents": QUESTION}
    if stream:
        replies = list(client.models.generate_content_stream(**request))
    else:
        replies = [client.models.generate_content(**request)]
    parts = [part for reply in replies for part in reply.candidates[0].content.parts]
    calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
    return "".join(part.text or "" for part in parts), calls


CLIENTS = {
    ask_azure_deployment: "azure",
    ask_azure_v1: "azure",
    ask_azure_responses: "azure",
    ask_converse: "bedrock",
    ask_invoke_nova: "bedrock",
    ask_anthropic_bedrock: "bedrock",
    ask_anthropic_vertex: "vertex",
    ask_gemini_vertex: "vertex",
}


def make_boto_client(service):
    import boto3
    from botocore.config import Config

    return boto3.Session().client(service, config=Config(retries={"total_max_attempts": 1}))


def invoke_model(model, body, stream):
    """Return InvokeModel's reply, or the list of its chunks."""
    client = make_boto_client("bedrock-runtime")
    if not stream:
        return json.load(client.invoke_model(modelId=model, body=json.dumps(body))["body"])
    events = client.invoke_model_with_response_stream(modelId=model, body=json.dumps(body))["body"]
    return [json.loads(event["chunk"]["bytes"]) for event in events]


def invoke_agent(session="session-1", **request):
    """Return the events of a Bedrock agent's answer."""
    client = make_boto_client("bedrock-agent-runtime")
    reply = client.invoke_agent(agentId="AGENT", agentAliasId="ALIAS", sessionId=session, **request)
    return list(reply["completion"])


def _ask_chat(client, stream):
    if stream:
        with client.chat.completions.stream(model="gpt-4o-mini", messages=MESSAGES) as events:
            reply = events.get_final_completion()
    else:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=MESSAGES)
    message = reply.choices[0].message
    calls = [(it.function.name, json.loads(it.function.arguments)) for it in message.tool_calls or ()]
    return message.content, calls


def _ask_claude(client, model, stream):
    if stream:
        with client.messages.stream(model=model, max_tokens=99, messages=MESSAGES) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(model=model, max_tokens=99, messages=MESSAGES)
    text = "".join(block.text for block in reply.content if block.type == "text")
    return text, [(block.name, block.input) for block in reply.content if block.type == "tool_use"]


def _read_converse(reply):
    blocks = reply["output"]["message"]["content"]
    calls = [(block["toolUse"]["name"], block["toolUse"]["input"]) for block in blocks if "toolUse" in block]
    return "".join(block.get("text", "") for block in blocks), calls


def _join_converse(events):
    text, calls = "", []
    for event in events:
        if "contentBlockStart" in event:
            calls.append([event["contentBlockStart"]["start"]["toolUse"]["name"], ""])
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        text += delta.get("text", "")
        if "toolUse" in delta:
            calls[-1][1] += delta["toolUse"]["input"]
    return text, [(name, json.loads(arguments)) for name, arguments in calls]

"""Calls to the clouds are recorded, and replayed by someone who has no account with any of them."""

import shutil

from tests.capture.support import record
from tests.fakes.providers import AgentSay, Say, clouds
from tests.llm import cloud_sdks

AGENT = """
import cloud_sdks, uuid

def ask_azure_signed_in(stream):
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider
    from openai import AzureOpenAI

    tokens = get_bearer_token_provider(DefaultAzureCredential(), "https://cognitiveservices.azure.com/.default")
    return cloud_sdks._ask_chat(AzureOpenAI(azure_ad_token_provider=tokens, max_retries=0), stream)

def ask_agent(stream):
    events = cloud_sdks.invoke_agent(uuid.uuid4().hex, inputText="Hello", enableTrace=True)
    return [b"".join(event["chunk"]["bytes"] for event in events if "chunk" in event).decode()]

def answer(name):
    ask = globals().get(name) or getattr(cloud_sdks, name)
    return ask(stream=True)[0]
"""
CLIENTS = [*(ask.__name__ for ask in cloud_sdks.CLIENTS), "ask_azure_signed_in", "ask_agent"]


def test_a_replay_needs_no_address_or_credentials_and_still_sees_every_call(project, fake):
    def answer(call):
        if call.path.startswith("/agents/"):
            return AgentSay("It has shipped.", ran=[("lookup", {"id": 7}, "Shipped")])
        return Say("It has shipped.", [("lookup", {"id": 7})])

    def configure(*checks):
        cases = [
            {"id": name, "input": name, "checks": [{"contains": "shipped"}, *checks]} for name in CLIENTS
        ]
        project.config(cases, concurrency=1)

    fake.answer = answer
    shutil.copy(cloud_sdks.__file__, project.folder)
    project.write("agent.py", AGENT)
    configure()
    # No SDK may look for a metadata service, even if a replay fails to set its own variables.
    project.env |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "HOME": str(project.folder)}
    project.env["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"
    record(project, fake, **fake.cloud_env)
    written = project.written()
    private = (*fake.tokens, clouds.AZURE_KEY, clouds.AWS_SECRET, clouds.GOOGLE_PROJECT, fake.url)
    assert [text for text in private if text in written] == []

    sent = (len(fake.calls), len(fake.tokens))
    healthy = project.run("--replay", AZURE_OPENAI_API_KEY="another-dummy-key")
    assert healthy.code == 0, healthy.text
    configure({"tools": {"never": ["lookup"]}})
    forbidden = project.run("--replay", AZURE_OPENAI_API_KEY="another-dummy-key")
    assert forbidden.code == 1, forbidden.text
    assert {name: case["passes"] for name, case in forbidden.cases.items()} == dict.fromkeys(CLIENTS, 0)
    assert (len(fake.calls), len(fake.tokens)) == sent


GUARDED_AGENT = """
import boto3, json, os

def answer(text):
    guardrail = {"guardrailIdentifier": "abc123", "guardrailVersion": "1"} if os.environ["GUARDED"] else {}
    messages = [{"role": "user", "content": text}]
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": messages})
    model = "anthropic.claude-haiku-4-5-20251001-v1:0"
    reply = boto3.client("bedrock-runtime").invoke_model(modelId=model, body=body, **guardrail)
    return json.load(reply["body"])["content"][0]["text"]
"""


def test_a_recording_is_stale_once_its_bedrock_guardrail_is_dropped(project, fake):
    project.write("agent.py", GUARDED_AGENT)
    project.config([{"id": "one", "input": "hi", "expected": "ok"}])
    project.env |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(project.folder)}
    record(project, fake, GUARDED="yes", **fake.cloud_env)
    assert project.run("--replay", GUARDED="yes").code == 0
    dropped = project.run("--replay", GUARDED="")
    assert (dropped.code, "stale" in dropped.text) == (4, True), dropped.text

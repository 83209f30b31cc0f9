"""The official clients of Azure OpenAI, Bedrock and Vertex accept the fakes that other tests rely on."""

import httpx
import pytest
from botocore.exceptions import ClientError, EventStreamError

from tests.fakes.providers import AgentSay, Refuse, Say, aws, clouds
from tests.llm import cloud_sdks

pytestmark = pytest.mark.usefixtures("cloud_env")

CALLS = [("lookup", {"id": 7}), ("refund", {"reason": "läte", "full": True})]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", cloud_sdks.CLIENTS)
def test_each_client_reads_the_scripted_answer(fake, ask, stream):
    fake.script(Say("Let me look that up.", CALLS))
    assert ask(stream) == ("Let me look that up.", CALLS)
    [call] = fake.calls
    assert (call.provider, call.text) == (cloud_sdks.CLIENTS[ask], cloud_sdks.QUESTION)


def test_bedrock_checks_the_signature(fake, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy-secret")
    with pytest.raises(ClientError, match="UnrecognizedClientException"):
        cloud_sdks.ask_converse(stream=False)


def test_boto3_raises_the_scripted_failures(fake):
    fake.script(Refuse("rate_limited"), aws.stream([aws.exception("throttlingException", "Slow down.")]))
    with pytest.raises(ClientError, match="ThrottlingException"):
        cloud_sdks.ask_converse(stream=False)
    with pytest.raises(EventStreamError, match="Slow down"):
        cloud_sdks.ask_converse(stream=True)


def test_a_bedrock_agent_shows_its_own_actions_only_in_a_trace(fake):
    fake.script(AgentSay(tool_calls=CALLS, ran=[("close_account", {"id": 7}, "closed")]))
    [plain] = cloud_sdks.invoke_agent(inputText="Hello")
    inputs = plain["returnControl"]["invocationInputs"]
    assert [it["functionInvocationInput"]["function"] for it in inputs] == ["lookup", "refund"]
    assert "close_account" in str(cloud_sdks.invoke_agent(inputText="Hello", enableTrace=True))


def test_bedrock_is_also_served_over_http2(fake):
    fake.script("x" * 200_000)
    with httpx.Client(http1=False, http2=True, trust_env=False) as client:
        reply = client.post(
            f"{fake.http2_url}/bedrock/model/m/converse",
            json={"messages": cloud_sdks.CONVERSE_MESSAGES},
            headers={"authorization": f"Bearer {clouds.BEDROCK_KEY}"},
        )
    assert reply.http_version == "HTTP/2"
    assert reply.json()["output"]["message"]["content"] == [{"text": "x" * 200_000}]

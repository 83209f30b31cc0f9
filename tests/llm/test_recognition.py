"""A URL tells which provider an agent calls, under a path that is the same on every machine."""

import pytest

from agentgate.llm.providers.recognition import CallRecognizer, answer_token_request, is_token_request

BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com"
NOVA = "amazon.nova-lite-v1:0"
GEMINI = "/publishers/google/models/gemini-3.5-flash:streamGenerateContent"
CLAUDE = "/publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict"
ENVIRONMENT = {
    "OPENAI_BASE_URL": "http://localhost:4000/",
    "ANTHROPIC_BASE_URL": "http://localhost:4000",
    "OPENROUTER_BASE_URL": "not an address",
    "GROQ_BASE_URL": "https://gateway.test/secret%20path",
    "AZURE_OPENAI_ENDPOINT": "https://gateway.test/team",
}
SAME_CALLS = {
    ("azure", "/deployments/mine/chat/completions", "mine"): [
        "https://a.openai.azure.com/openai/deployments/mine/chat/completions?api-version=2024-10-21",
        "https://b.cognitiveservices.azure.us//openai/deployments/mine/chat/completions?api-key=k",
        "http://127.0.0.1:9/azure/openai/deployments/mine/chat/completions?api-version=1",
        "http://localhost:4000/openai/deployments/mine/chat/completions",
    ],
    ("azure", "/responses", ""): [
        "https://a.services.ai.azure.com/api/projects/p/openai/v1/responses",
        "wss://a.openai.azure.com/openai/v1/responses",
        "https://gateway.test/team/openai/v1/responses",
        "https://other.test/openai/responses?api-version=2025-04-01-preview",
    ],
    ("azure", "/v1/messages", ""): ["https://a.services.ai.azure.com/anthropic/v1/messages"],
    ("bedrock", f"/model/{NOVA}/converse", NOVA): [
        f"{BEDROCK}/model/amazon.nova-lite-v1%3A0/converse",
        f"{BEDROCK}/model/{NOVA}/converse?X-Amz-Signature=abc",
        f"{BEDROCK}/model/arn%3Aaws%3Abedrock%3Aeu-west-1%3A%3Afoundation-model%2F{NOVA}/converse",
        f"http://127.0.0.1:9/bedrock/model/arn:aws:bedrock:us-east-1:123:inference-profile/{NOVA}/converse",
    ],
    ("bedrock", "/agents/A/agentAliases/B/text", "A"): [
        "https://bedrock-agent-runtime.us-east-1.amazonaws.com/agents/A/agentAliases/B/sessions/1/text",
        "http://127.0.0.1:9/agents/A/agentAliases/B/sessions/other/text",
    ],
    ("bedrock", "/openai/v1/responses", ""): [
        "https://bedrock-mantle.us-west-2.api.aws/openai/v1/responses",
        "https://vpce-1-a.bedrock-runtime.us-east-1.vpce.amazonaws.com/openai/v1/responses",
    ],
    ("vertex", f"{GEMINI}?alt=sse", "gemini-3.5-flash"): [
        f"https://us-east5-aiplatform.googleapis.com/v1beta1/projects/a/locations/us-east5{GEMINI}?alt=sse",
        f"https://aiplatform.googleapis.com/v1{GEMINI}?key=k&alt=sse",
        f"http://127.0.0.1:9/vertex/v1/projects/b/locations/global{GEMINI}?alt=sse",
    ],
    ("vertex", CLAUDE, "claude-haiku-4-5@20251001"): [
        f"https://aiplatform.eu.rep.googleapis.com/v1/projects/a/locations/eu{CLAUDE}",
        f"https://gateway.test/v1/projects/a/locations/eu{CLAUDE.replace('@', '%40')}",
    ],
    ("vertex", "/v1/interactions", ""): [
        "https://aiplatform.googleapis.com/v1beta1/projects/a/locations/global/interactions"
    ],
    ("openai", "/chat/completions", ""): [
        "https://api.openai.com:443/v1/chat/completions",
        "http://127.0.0.1:4000//chat/completions",
    ],
    ("anthropic", "/v1/messages?beta=true", ""): [
        "https://api.anthropic.com/v1/messages?beta=true",
        "http://localhost:4000/v1/messages?beta=true",
    ],
    ("groq", "/openai/v1/chat/completions", ""): [
        "https://api.groq.com/openai/v1/chat/completions",
        "https://gateway.test/secret%20path/openai/v1/chat/completions",
    ],
    ("gemini", "/v1/models/gemini-3.5-flash:generateContent", "gemini-3.5-flash"): [
        "https://generativelanguage.googleapis.com/v1/models/gemini-3.5-flash:generateContent"
    ],
    ("ollama", "/api/chat", ""): ["http://localhost:11434/api/chat"],
}


@pytest.mark.parametrize(("expected", "urls"), SAME_CALLS.items())
def test_the_name_and_path_do_not_depend_on_the_address(expected, urls):
    calls = map(CallRecognizer(ENVIRONMENT).recognize, urls)
    assert {call and (call.provider, call.path, call.model) for call in calls} == {expected}


@pytest.mark.parametrize(
    "url",
    [
        "https://s3.eu-west-1.amazonaws.com/bucket/model/file",
        "https://bedrock.us-east-1.amazonaws.com/foundation-models",
        "https://a.cognitiveservices.azure.com/documentintelligence/documentModels/invoice:analyze",
        "https://gateway.test/secret%20paths/orders",
        "https://api.openai.com.example.test/v1/orders",
        "https://storage.googleapis.com/bucket",
        "http://[broken",
        "http://host:port/",
    ],
)
def test_other_services_are_no_providers(url):
    assert CallRecognizer(ENVIRONMENT).recognize(url) is None
    assert not is_token_request(url)
    assert answer_token_request(url) is None


def test_openais_base_url_keeps_its_name_at_a_clouds_host():
    url = "https://a.openai.azure.com/openai/deployments/mine"
    call = CallRecognizer({"OPENAI_BASE_URL": url}).recognize(f"{url}/chat/completions")
    assert (call.provider, call.path) == ("openai", "/chat/completions")


@pytest.mark.parametrize(
    "url",
    [
        "https://oauth2.googleapis.com/token",
        "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/a:generateAccessToken",
        "https://login.microsoftonline.com/tenant/oauth2/v2.0/token",
        "https://sts.amazonaws.com/",
        "https://sts.eu-west-1.amazonaws.com/",
        "https://portal.sso.us-east-1.amazonaws.com/federation/credentials",
    ],
)
def test_signing_in_is_no_model_call(url):
    assert is_token_request(url)
    assert CallRecognizer({}).recognize(url) is None

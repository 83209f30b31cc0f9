"""The official SDKs accept the fake's replies and errors, and send the same requests that we do."""

import json

import anthropic
import groq
import ollama
import openai
import pytest
from google import genai
from google.genai import errors as google_errors

from agentgate.llm.wires.anthropic import to_anthropic_schema
from agentgate.llm.wires.responses import to_strict_schema
from agentgate.records.llm_settings import Sampling
from tests.fakes.providers import PROVIDERS, Refuse, Say, Usage
from tests.llm.conftest import HELLO, LOOKUP, ORDER, VERDICT

SAY = Say("Hi", [("lookup", {"id": 7})], usage=Usage(30, 12, cached=4, reasoning=5), thinking="hm")
FUNCTION = {"name": "lookup", "description": "Finds an order.", "parameters": ORDER}
TOOLS = [{"type": "function", "function": FUNCTION}]
WITH_SYSTEM = [{"role": "system", "content": "S"}, *HELLO]
STRICT = {"name": "answer", "schema": to_strict_schema(VERDICT)[0], "strict": True}


@pytest.fixture
def sdk(fake, monkeypatch):
    """Builds a provider's client from the fake's variables alone, and checks that they took effect."""
    for name in ("GOOGLE_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_GENAI_USE_VERTEXAI", "OLLAMA_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (fake.env | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    clients = []

    def build(provider):
        if provider == "gemini":
            client = genai.Client(vertexai=False)
            url = client._api_client._http_options.base_url
        elif provider == "ollama":
            client = ollama.Client()
            url = client._client.base_url
        else:
            kind = {"openai": openai.OpenAI, "groq": groq.Groq, "anthropic": anthropic.Anthropic}[provider]
            client = kind(max_retries=0, _strict_response_validation=True)
            url = client.base_url
        assert str(url).startswith(fake.url)
        clients.append(client)
        return client

    return build


def hello(client, provider, **more):
    if provider == "gemini":
        return client.models.generate_content(model="m", contents="Hello", **more)
    if provider == "anthropic":
        return client.messages.create(model="m", messages=HELLO, max_tokens=9, **more)
    create = client.chat if provider == "ollama" else client.chat.completions.create
    return create(model="m", messages=HELLO, **more)


def ours(fake, llm, model, **sampling):
    llm.ask(model, system="S", tools=[LOOKUP], schema=VERDICT, sampling=Sampling(max_tokens=9, **sampling))
    return fake.calls[-1]


@pytest.mark.parametrize("provider", ["openai", "groq"])
def test_chat_completions_requests_match_the_sdks(fake, llm, sdk, provider):
    fake.script(SAY)
    sampling = {"temperature": 0.5, "top_p": 0.9, "seed": 1, "reasoning_effort": "low"}
    reply = sdk(provider).chat.completions.create(
        model="m",
        messages=WITH_SYSTEM,
        tools=TOOLS,
        response_format={"type": "json_schema", "json_schema": STRICT},
        max_completion_tokens=9,
        **sampling,
    )
    message = reply.choices[0].message
    assert (message.content, json.loads(message.tool_calls[0].function.arguments)) == ("Hi", {"id": 7})
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (30, 4)
    mine, theirs = ours(fake, llm, f"{provider}:m", **sampling), fake.calls[0]
    assert (mine.path, mine.body) == (theirs.path, theirs.body)


def test_responses_requests_match_the_sdks(fake, llm, sdk):
    fake.script(SAY)
    reply = sdk("openai").responses.create(
        model="gpt-6",
        input=WITH_SYSTEM,
        tools=[{"type": "function", **FUNCTION, "strict": False}],
        text={"format": {"type": "json_schema", **STRICT}},
        max_output_tokens=9,
        reasoning={"effort": "low"},
        store=False,
    )
    assert (reply.output_text, reply.output[-1].name, reply.usage.input_tokens) == ("Hi", "lookup", 30)
    assert ours(fake, llm, "openai:gpt-6", reasoning_effort="low").body == fake.calls[0].body


def test_anthropic_requests_match_the_sdks(fake, llm, sdk):
    fake.script(SAY)
    schema = to_anthropic_schema(VERDICT)
    assert anthropic.transform_schema(schema) == schema
    reply = hello(
        sdk("anthropic"),
        "anthropic",
        system="S",
        tools=[{"name": "lookup", "description": "Finds an order.", "input_schema": ORDER}],
        output_config={"effort": "low", "format": {"type": "json_schema", "schema": schema}},
    )
    assert [block.type for block in reply.content] == ["thinking", "text", "tool_use"]
    assert (reply.stop_reason, reply.usage.input_tokens) == ("tool_use", 26)
    mine, theirs = ours(fake, llm, "anthropic:m", reasoning_effort="low"), fake.calls[0]
    assert (mine.path, mine.body) == (theirs.path, theirs.body)
    assert mine.headers["anthropic-version"] == theirs.headers["anthropic-version"]


def test_gemini_requests_match_the_sdks(fake, llm, sdk):
    fake.script(SAY)
    function = {"name": "lookup", "description": "Finds an order.", "parameters_json_schema": ORDER}
    sampling = {"temperature": 0.5, "top_p": 0.9, "seed": 1}
    config = sampling | {
        "system_instruction": "S",
        "tools": [{"function_declarations": [function]}],
        "response_mime_type": "application/json",
        "response_json_schema": VERDICT,
        "max_output_tokens": 9,
        "thinking_config": {"thinking_level": "LOW"},
    }
    reply = hello(sdk("gemini"), "gemini", config=config)
    assert (reply.text, reply.function_calls[0].args) == ("Hi", {"id": 7})
    assert (reply.usage_metadata.candidates_token_count, reply.usage_metadata.thoughts_token_count) == (7, 5)
    # Google reads either spelling, and ignores the role of a system instruction.
    sent = json.dumps(fake.calls[0].body).replace("parameters_json_schema", "parametersJsonSchema")
    theirs = json.loads(sent.replace("thinking_level", "thinkingLevel"))
    theirs["systemInstruction"].pop("role", None)
    assert ours(fake, llm, "gemini:m", reasoning_effort="low", **sampling).body == theirs


def test_ollama_requests_match_the_sdks(fake, llm, sdk):
    fake.script(SAY)
    sampling = {"temperature": 0.5, "top_p": 0.9, "seed": 1}
    client, options = sdk("ollama"), sampling | {"num_predict": 9}
    reply = client.chat("m", WITH_SYSTEM, tools=TOOLS, format=VERDICT, think="low", options=options)
    assert (reply.message.content, reply.message.tool_calls[0].function.arguments) == ("Hi", {"id": 7})
    assert (reply.prompt_eval_count, reply.eval_count, reply.done_reason) == (30, 12, "stop")
    assert ours(fake, llm, "ollama:m", reasoning_effort="low", **sampling).body == fake.calls[0].body
    assert [chunk.done for chunk in hello(client, "ollama", stream=True)] == [False, True]


def test_embeddings_requests_match_the_sdks(fake, llm, sdk):
    fake.embed = lambda text: [0.5, 2.0]
    assert sdk("openai").embeddings.create(model="e", input=["a"], encoding_format="float").data[0].embedding
    assert sdk("gemini").models.embed_content(model="e", contents=["a"]).embeddings[0].values == [0.5, 2.0]
    assert sdk("ollama").embed("e", ["a"], truncate=False).embeddings == [[0.5, 2.0]]
    for theirs in fake.calls[:]:
        llm.embed(f"{theirs.provider}:e", ["a"])
        for request in theirs.body.get("requests", ()):
            request["content"].pop("role", None)
        assert fake.calls[-1].body == theirs.body
    packed = openai.OpenAI(base_url=fake.env["OPENAI_BASE_URL"]).embeddings.create(model="e", input="a")
    assert packed.data[0].embedding == [0.5, 2.0]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_errors_arrive_as_the_sdks_own_exceptions(fake, sdk, provider):
    client = sdk(provider)
    for kind, name in {
        "rate_limited": "RateLimitError",
        "quota": "RateLimitError",
        "unavailable": "OverloadedError" if provider == "anthropic" else "InternalServerError",
        "auth": "AuthenticationError",
        "no_such_model": "NotFoundError",
        "bad_request": "BadRequestError",
    }.items():
        if provider == "gemini":
            expected = google_errors.ServerError if kind == "unavailable" else google_errors.ClientError
        else:
            module = {"openai": openai, "groq": groq, "anthropic": anthropic, "ollama": ollama}[provider]
            expected = getattr(module, "ResponseError" if provider == "ollama" else name)
        fake.script(Refuse(kind, "the words"))
        with pytest.raises(expected, match="the words"):
            hello(client, provider)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "groq"])
def test_a_wrong_key_is_refused(fake, sdk, provider):
    client = sdk(provider)
    fake.keys[provider] = "another"
    with pytest.raises(Exception, match=r"(?i)api.key"):
        hello(client, provider)


@pytest.mark.parametrize(
    ("provider", "extra"),
    [
        ("openai", {"top_k": 1}),
        ("openai", {"response_format": {"type": "json_schema", "json_schema": STRICT | {"schema": VERDICT}}}),
        ("openai", {"messages": [{"role": "tool", "content": "42"}]}),
        ("groq", {"logit_bias": {}}),
        ("anthropic", {"temperature": 0}),
        ("anthropic", {"messages": WITH_SYSTEM}),
        ("anthropic", {"output_config": {"format": {"type": "json_schema", "schema": VERDICT}}}),
    ],
)
def test_the_fake_refuses_what_the_provider_refuses(sdk, provider, extra):
    with pytest.raises((openai.BadRequestError, groq.BadRequestError, anthropic.BadRequestError)):
        hello(sdk(provider), provider, extra_body=extra)

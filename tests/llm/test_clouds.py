"""Azure OpenAI, Bedrock and Vertex as the providers of judges and `prompt` agents."""

import asyncio
import json
import sys
import threading

import pytest
from botocore.session import Session
from botocore.validate import validate_parameters

from agentgate.errors import MissingSecret, UsageError
from agentgate.llm.prices import PriceTable
from agentgate.llm.providers.registry import ProviderDirectory
from agentgate.llm.providers.vertex import GoogleCredentials
from agentgate.llm.types import FinishReason, Prompt
from agentgate.net.errors import ErrorKind
from agentgate.records.llm_settings import ProviderSettings, Sampling
from tests.fakes.providers import Raw, Refuse, Say, Usage, clouds
from tests.llm.cloud_sdks import BEDROCK_CLAUDE, NOVA, VERTEX_CLAUDE
from tests.llm.conftest import HELLO, LOOKUP, VERDICT

AZURE = "azure:gpt-5.4-mini"
BEDROCK = f"bedrock:{BEDROCK_CLAUDE}"
GEMINI = "vertex:gemini-3.5-flash-lite"
CLAUDE = f"vertex:{VERTEX_CLAUDE}"
MODELS = [AZURE, BEDROCK, GEMINI, CLAUDE]


@pytest.fixture(autouse=True)
def use_the_fake_clouds(llm, cloud_env):
    llm.env = dict(cloud_env)


@pytest.mark.parametrize(
    ("model", "dollars"), [(AZURE, 0.00093), (BEDROCK, 0.001254), (GEMINI, 0.000442), (CLAUDE, 0.00114)]
)
def test_a_model_calls_tools_and_is_priced(fake, llm, model, dollars):
    fake.script(Say("Looking.", [("lookup", {"id": 7})], usage=Usage(1000, 100, cached=400)))
    reply = llm.ask(model, system="Be brief.", tools=[LOOKUP])
    assert (reply.text, reply.finish) == ("Looking.", FinishReason.STOP)
    assert [(call.name, call.args) for call in reply.tool_calls] == [("lookup", {"id": 7})]
    assert (reply.tokens.input, reply.tokens.output, reply.tokens.cached) == (1000, 100, 400)
    assert PriceTable({}).compute_cost(reply.tokens) == pytest.approx(dollars)
    [call] = fake.calls
    assert (call.model, call.system, call.messages) == (model.partition(":")[2], "Be brief.", HELLO)
    assert call.tools[0]["parameters"] == LOOKUP.parameters


@pytest.mark.parametrize("model", MODELS)
def test_a_schema_is_enforced_by_the_provider(fake, llm, model):
    llm.ask(model, schema=VERDICT)
    assert set(fake.calls[0].schema["properties"]) == {"reason", "score"}


def test_a_bedrock_model_that_takes_no_schema_is_asked_in_words(fake, llm):
    llm.ask(f"bedrock:{NOVA}", schema=VERDICT)
    llm.ask(f"bedrock:{NOVA}", schema=VERDICT)
    assert [call.status for call in fake.calls] == [400, 200, 200]
    assert '"score"' in fake.calls[-1].system


def test_a_converse_request_is_valid_by_botocores_own_model(fake, llm):
    sampling = Sampling(temperature=0, top_p=1, max_tokens=9, reasoning_effort="low")
    llm.ask(BEDROCK, HELLO * 2, system="Be brief.", tools=[LOOKUP], schema=VERDICT, sampling=sampling)
    shape = Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape
    validate_parameters(fake.calls[0].body | {"modelId": "m"}, shape)
    assert len(fake.calls[0].body["messages"]) == 1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("refusal", ["auth", "no_such_model", "bad_request", "rate_limited", "unavailable"])
def test_a_refusal_is_classified(fake, llm, model, refusal):
    fake.script(Refuse(refusal))
    assert llm.error(model).kind is ErrorKind(refusal)


@pytest.mark.parametrize(
    "model",
    ["azure:text-embedding-3-small", "bedrock:amazon.titan-embed-text-v2:0", "vertex:gemini-embedding-001"],
)
def test_embeddings_come_in_order_and_are_priced(fake, llm, model):
    vectors, tokens = llm.embed(model, ["one two", "three"])
    assert vectors == [fake.embed("one two"), fake.embed("three")]
    assert tokens.input == 3
    assert PriceTable({}).compute_cost(tokens) > 0


@pytest.mark.parametrize(
    ("version", "query", "path"),
    [
        ("", {}, "/openai/v1/chat/completions"),
        ("2024-10-21", {}, "/openai/deployments/mine/chat/completions?api-version=2024-10-21"),
        ("2024-10-21", {"api-version": "preview"}, "/openai/v1/chat/completions?api-version=preview"),
        (
            "",
            {"api-version": "2025-01-01"},
            "/openai/deployments/mine/chat/completions?api-version=2025-01-01",
        ),
    ],
)
def test_azure_uses_the_v1_api_unless_a_dated_version_is_set(fake, llm, version, query, path):
    llm.env |= {"OPENAI_API_VERSION": version, "AZURE_OPENAI_ENDPOINT": f"{fake.url}/azure/openai/v1/"}
    llm.providers = {"azure": ProviderSettings(query=query)}
    llm.ask("azure:mine")
    assert fake.calls[0].path == path


@pytest.mark.parametrize(
    ("model", "variable", "value"),
    [
        (AZURE, "AZURE_OPENAI_AD_TOKEN", clouds.ACCESS_TOKEN),
        (BEDROCK, "AWS_BEARER_TOKEN_BEDROCK", clouds.BEDROCK_KEY),
        (GEMINI, "GOOGLE_VERTEX_API_KEY", clouds.VERTEX_KEY),
        (CLAUDE, "GOOGLE_OAUTH_ACCESS_TOKEN", clouds.ACCESS_TOKEN),
    ],
)
def test_a_key_or_a_token_needs_no_library(fake, llm, monkeypatch, model, variable, value):
    for module in ("azure.identity", "botocore", "google.auth"):
        monkeypatch.setitem(sys.modules, module, None)
    llm.env[variable] = value
    assert llm.ask(model).text == "ok"
    assert value in str(fake.calls[0].headers)
    assert value in llm.models.list_secrets()


@pytest.mark.parametrize(
    ("model", "module"), [(AZURE, "azure.identity"), (BEDROCK, "botocore"), (GEMINI, "google.auth")]
)
def test_a_missing_library_is_named_with_its_extra(llm, monkeypatch, model, module):
    monkeypatch.setitem(sys.modules, module, None)
    del llm.env["AZURE_OPENAI_API_KEY"]
    with pytest.raises(UsageError, match=f"`{model.partition(':')[0]}` extra.* {module} is not installed"):
        llm.models.require(model)


@pytest.mark.parametrize("model", [AZURE, GEMINI])
def test_a_token_is_shared_then_renewed_and_never_shown(fake, llm, model):
    del llm.env["AZURE_OPENAI_API_KEY"]
    fake.token_seconds = 100

    async def ask_at_once():
        await asyncio.gather(*(llm.models.complete(model, Prompt(HELLO)) for _ in range(5)))

    llm.run(ask_at_once())
    assert {call.headers["authorization"] for call in fake.calls} == {f"Bearer {fake.tokens[1]}"}
    fake.token_seconds = 3600
    fake.answer = lambda call: f"Your token is {fake.tokens[-1]}"
    assert [llm.ask(model).text for _ in range(2)] == ["Your token is [masked]"] * 2
    assert len(fake.tokens) == 3
    assert fake.calls[-1].headers["authorization"] == f"Bearer {fake.tokens[2]}"
    fake.answer = lambda call: Raw(400, {"error": {"message": f"Old token {fake.tokens[1]}"}})
    assert llm.error(model).message.endswith("Old token [masked]")


def test_an_emulators_placeholder_keys_are_left_in_the_answer(fake, llm, monkeypatch):
    monkeypatch.setattr(clouds, "AWS_SECRET", "test")
    llm.env["AWS_SECRET_ACCESS_KEY"] = "test"
    fake.script("The latest test")
    assert llm.ask(BEDROCK).text == "The latest test"


def test_signing_in_happens_off_the_event_loop(llm, monkeypatch):
    threads = []
    fetch = GoogleCredentials.fetch

    def note_thread(credentials):
        threads.append(threading.current_thread())
        return fetch(credentials)

    monkeypatch.setattr(GoogleCredentials, "fetch", note_thread)
    llm.ask(GEMINI)
    assert len(threads) == 1
    assert threading.current_thread() not in threads


def test_vertex_takes_the_project_from_the_credentials(fake, llm, monkeypatch):
    for name in ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"):
        del llm.env[name]
        monkeypatch.delenv(name)
    llm.ask(GEMINI)
    assert fake.calls[0].path.startswith("/v1/projects/fake-project/locations/us-central1/publishers/")


def test_bedrock_signs_with_a_profiles_keys_and_region(fake, llm, monkeypatch, tmp_path):
    profile = tmp_path / "config"
    keys = f"aws_access_key_id={clouds.AWS_KEY_ID}\naws_secret_access_key={clouds.AWS_SECRET}"
    profile.write_text(f"[profile ci]\nregion=eu-west-3\n{keys}\naws_session_token=dummy-session-token\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(profile))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_DEFAULT_REGION"):
        del llm.env[name]
        monkeypatch.delenv(name)
    llm.env["AWS_PROFILE"] = "ci"
    llm.providers = {"bedrock": ProviderSettings(query={"team": "a b/c"})}
    fake.script("dummy-session-token")
    assert (
        llm.ask("bedrock:arn:aws:bedrock:eu-west-3:1:inference-profile/eu.amazon.nova-lite-v1:0").text
        == "[masked]"
    )
    assert "/eu-west-3/bedrock/" in fake.calls[0].headers["authorization"]
    assert fake.calls[0].headers["x-amz-security-token"] == "dummy-session-token"


@pytest.mark.parametrize("model", [AZURE, BEDROCK, GEMINI])
def test_without_credentials_nothing_is_sent_and_the_remedy_is_named(fake, llm, monkeypatch, model):
    for name in ("AZURE_OPENAI_API_KEY", "AWS_ACCESS_KEY_ID", "GOOGLE_APPLICATION_CREDENTIALS"):
        del llm.env[name]
        monkeypatch.delenv(name)
    # This keeps azure-identity from looking for a metadata service.
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    error = llm.error(model)
    assert (error.kind, fake.calls) == (ErrorKind.AUTH, [])
    assert error.message.startswith("cannot sign in to ")
    assert error.hint.startswith("Set ")


@pytest.mark.parametrize(
    ("name", "environment", "url"),
    [
        ("bedrock", {"AWS_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex", {}, "https://aiplatform.googleapis.com/v1"),
        ("vertex", {"GOOGLE_CLOUD_LOCATION": "eu"}, "https://aiplatform.eu.rep.googleapis.com/v1"),
        ("vertex", {"CLOUD_ML_REGION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
    ],
)
def test_the_address_follows_the_region(name, environment, url):
    assert ProviderDirectory(environment, {}, False).resolve_endpoint(name).url == url


@pytest.mark.parametrize(
    ("name", "environment", "variable"),
    [
        ("azure", {}, "AZURE_OPENAI_ENDPOINT"),
        ("bedrock", {"AWS_REGION": "us east"}, "AWS_REGION"),
        ("vertex", {"GOOGLE_CLOUD_LOCATION": "us/east"}, "GOOGLE_CLOUD_LOCATION"),
    ],
)
def test_a_missing_address_is_reported_before_any_call(name, environment, variable):
    with pytest.raises(MissingSecret, match=variable):
        ProviderDirectory(environment, {}, False).resolve_endpoint(name)


@pytest.mark.parametrize("name", ["azure", "bedrock", "vertex"])
def test_a_compatible_server_may_have_a_clouds_name(fake, llm, name):
    llm.providers = {name: ProviderSettings(base_url=fake.custom_url)}
    assert llm.ask(f"{name}:model").text == "ok"
    assert fake.calls[0].provider == "custom"
    assert "authorization" not in fake.calls[0].headers


def test_headers_and_query_are_filled_in_and_masked(fake, llm):
    llm.env |= {"GATEWAY_ID": "gateway-1234", "OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"]}
    llm.env["TENANT"] = fake.keys["openai"]
    headers = {"X-Gateway": "id=${GATEWAY_ID}", "Authorization": "Bearer ${TENANT}"}
    llm.providers = {
        "openai": ProviderSettings(headers=headers),
        "azure": ProviderSettings(query={"code": "literal&value", "api-version": "2024-10-21"}),
        "unused": ProviderSettings(base_url=fake.custom_url, headers={"x-key": "${NOT_SET}"}),
    }
    fake.answer = lambda call: Raw(400, {"error": {"message": json.dumps([call.path, dict(call.headers)])}})
    assert "gateway-1234" not in llm.error("openai:gpt-6-luna").message
    assert fake.calls[0].headers["x-gateway"] == "id=gateway-1234"
    assert "?code=[masked]&api-version=2024-10-21" in llm.error(AZURE).message
    assert "?code=literal%26value&" in fake.calls[1].path
    with pytest.raises(MissingSecret, match="NOT_SET"):
        llm.models.require("unused:model")

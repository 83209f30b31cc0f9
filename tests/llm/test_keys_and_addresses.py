"""How providers' keys and addresses are found. Default addresses are only resolved, never called."""

import subprocess
import sys

import pytest

from agentgate.errors import UsageError
from agentgate.llm.client import ModelClient
from agentgate.llm.providers.registry import ProviderDirectory
from agentgate.records.llm_settings import ProviderSettings
from tests.fakes.providers import PROVIDERS


def get_usage_error(model, env=None, providers=None, *, in_action=False, embeddings=False):
    with pytest.raises(UsageError) as raised:
        ModelClient(env or {}, providers or {}, in_action=in_action).require(model, embeddings=embeddings)
    return str(raised.value)


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini", "groq", "openrouter"])
def test_a_missing_key_says_how_to_set_it(provider):
    variable = f"{provider.upper()}_API_KEY"
    assert get_usage_error(f"{provider}:m").endswith(f"is not set\nSet it with:\n  export {variable}=...")
    said = get_usage_error(f"{provider}:m", {variable: " "}, in_action=True)
    assert f"{variable} is empty" in said
    assert said.endswith(f"  env:\n    {variable}: ${{{{ secrets.{variable} }}}}")


@pytest.mark.parametrize(
    ("model", "embeddings", "words"),
    [
        ("antropic:m", False, "Did you mean anthropic?"),
        ("OpenAI:m", False, "Did you mean openai?"),
        ("gpt-4o", False, "expected provider:model"),
        ("anthropic:m", True, "anthropic has no embeddings"),
        ("groq:m", True, "groq has no embeddings"),
        ("local:a/b", False, "can only make embeddings"),
    ],
)
def test_a_model_that_cannot_work_is_refused_before_any_call(model, embeddings, words):
    assert words in get_usage_error(model, embeddings=embeddings)


@pytest.mark.parametrize("url", [None, "host/v1", "ftp://h", "http://u:pw@h", "http://h?key=k", "http://h:x"])
def test_a_bad_address_is_refused_without_being_repeated(url):
    said = get_usage_error("mine:m", providers={"mine": ProviderSettings(base_url=url)})
    assert said.startswith("providers.mine.base_url must be")
    assert not url or url not in said


def test_a_key_with_a_line_break_is_refused_without_being_shown():
    said = get_usage_error("openai:m", {"OPENAI_API_KEY": "first\nsecond"})
    assert "line break" in said
    assert "first" not in said


@pytest.mark.parametrize(
    ("provider", "env", "url"),
    [
        ("openai", {"OPENAI_BASE_URL": ""}, "https://api.openai.com/v1"),
        ("groq", {}, "https://api.groq.com/openai/v1"),
        ("groq", {"GROQ_BASE_URL": "http://h/openai/v1/"}, "http://h/openai/v1"),
        ("gemini", {}, "https://generativelanguage.googleapis.com/v1beta"),
        ("gemini", {"GOOGLE_GEMINI_BASE_URL": "http://h/", "GOOGLE_GENAI_API_VERSION": "v1"}, "http://h/v1"),
    ],
)
def test_a_base_url_gets_its_default_and_its_suffix(provider, env, url):
    assert (
        ProviderDirectory(env | {f"{provider.upper()}_API_KEY": "k"}, {}, False)
        .resolve_endpoint(provider)
        .url
        == url
    )


@pytest.mark.parametrize("host", ["", "box", "box:1", ":2", "[::1]", "box/p", "https://box:3/p/"])
def test_ollama_host_is_read_as_its_sdk_reads_it(host):
    from ollama._client import _parse_host

    assert ProviderDirectory({"OLLAMA_HOST": host}, {}, False).resolve_endpoint("ollama").url == _parse_host(
        host
    )


def test_a_key_goes_only_to_its_own_provider_and_only_in_a_header(fake, llm):
    for provider in (*PROVIDERS, "openrouter", "custom"):
        llm.ask(f"{provider}:m")
    for call in fake.calls:
        assert {name for name, key in fake.keys.items() if key in str(call.headers)} == (
            {call.provider} & fake.keys.keys()
        )
        assert not any(key in f"{call.path} {call.body}" for key in fake.keys.values())
    assert sorted(llm.models.list_secrets()) == sorted(fake.keys.values())


def test_the_official_sdks_other_variables_are_honoured(fake, llm):
    llm.env["ANTHROPIC_AUTH_TOKEN"] = llm.env.pop("ANTHROPIC_API_KEY")
    llm.env |= {"GOOGLE_API_KEY": fake.keys["gemini"], "GEMINI_API_KEY": "loses", "OPENAI_ORG_ID": "org-1"}
    for provider in ("anthropic", "gemini", "openai"):
        llm.ask(f"{provider}:m")
    assert fake.calls[-1].headers["openai-organization"] == "org-1"


def test_the_config_names_a_key_and_beats_the_environment(fake, llm):
    fake.keys["custom"] = llm.env["MINE"] = "mine-" + "1" * 8
    llm.providers = dict.fromkeys(
        ("vllm", "openai"), ProviderSettings(base_url=fake.custom_url, key_env="MINE")
    )
    llm.ask("vllm:m")
    llm.ask("openai:m")
    assert [call.provider for call in fake.calls] == ["custom", "custom"]
    assert llm.env["MINE"] in llm.models.list_secrets()
    assert "export MINE=" in get_usage_error("vllm:m", providers=llm.providers)


def test_ollama_alone_needs_no_key_and_no_other_host(fake):
    program = """
import asyncio, sys
from agentgate.llm.client import ModelClient
from agentgate.llm.prices import PriceTable
from agentgate.llm.types import Prompt
from agentgate.records.reply import TokenCounts

def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = args[1] if event == "socket.connect" else args
        assert address[0] == "127.0.0.1", address
        print(address[1])

sys.addaudithook(watch)
models = ModelClient({"OLLAMA_HOST": sys.argv[1]}, {})
models.require("ollama:m")
assert not {"httpx", "aiohttp", "genai_prices", "onnxruntime"} & sys.modules.keys()
answer = asyncio.run(models.complete("ollama:m", Prompt([{"role": "user", "content": "Hi"}])))
assert PriceTable({}).compute_cost(answer.tokens) is None
assert PriceTable({}).compute_cost(TokenCounts("openai:gpt-4o", 1, 1))
"""
    command = [sys.executable, "-c", program, fake.env["OLLAMA_HOST"]]
    done = subprocess.run(command, env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {fake.url.rpartition(":")[2]}
    assert "authorization" not in fake.calls[0].headers


def test_calling_a_model_does_not_load_the_http_agents_library():
    code = "import sys, agentgate.llm.connection; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

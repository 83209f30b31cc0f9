"""Prompts, tools, schemas, token counts and embeddings, in every provider's wire format."""

import pytest

from agentgate.llm.types import FinishReason, ToolSpec
from agentgate.net.errors import ErrorKind
from agentgate.records.llm_settings import Sampling
from agentgate.records.reply import TokenCounts, ToolCall
from tests.fakes.providers import PROVIDERS, Raw, Refuse, Say, Usage
from tests.llm.conftest import LOOKUP, ORDER, VERDICT

every_provider = pytest.mark.parametrize("provider", [*PROVIDERS, "openrouter", "custom"])


def chat(message, finish="stop", **rest):
    return Raw(200, {"choices": [{"message": message, "finish_reason": finish}], **rest})


@every_provider
def test_a_conversation_gets_its_answer_without_the_thinking(fake, llm, provider):
    fake.script(Say("Grüße\u2028☃", thinking="hm", usage=Usage(30, 12, reasoning=5)))
    turns = [{"role": role, "content": role.upper()} for role in ("user", "assistant", "user")]
    answer = llm.ask(f"{provider}:m", turns, system="Be brief.")
    assert (answer.text, answer.finish, answer.model_version) == ("Grüße\u2028☃", FinishReason.STOP, "m")
    assert answer.tokens == TokenCounts(f"{provider}:m", 30, 12)
    [call] = fake.calls
    assert (call.provider, call.model, call.system, call.messages) == (provider, "m", "Be brief.", turns)


@every_provider
def test_a_history_with_every_role_and_an_empty_answer_is_accepted(fake, llm, provider):
    history = [("system", "Rule."), ("user", "Hi"), ("assistant", ""), ("tool", "42"), ("user", "So?")]
    llm.ask(f"{provider}:m", [{"role": role, "content": text} for role, text in history], system="First.")
    assert fake.calls[0].system == "First.\n\nRule."
    assert fake.calls[0].messages[-2] == {"role": "user", "content": "Tool result:\n42"}


@every_provider
def test_tools_go_out_and_calls_come_back(fake, llm, provider):
    fake.script(Say(tool_calls=[("lookup", {"id": 7}), ("ping", {})]))
    answer = llm.ask(f"{provider}:m", tools=[LOOKUP, ToolSpec("ping")])
    assert answer.tool_calls == (ToolCall("lookup", {"id": 7}), ToolCall("ping", {}))
    assert (answer.text, answer.finish) == ("", FinishReason.STOP)
    assert fake.calls[0].tools[0] == {"name": "lookup", "description": "Finds an order.", "parameters": ORDER}


@every_provider
def test_a_plain_schema_is_sent_natively_in_its_own_order(fake, llm, provider):
    fake.script({"score": 1})
    assert llm.ask(f"{provider}:m", schema=VERDICT).text == '{"score": 1}'
    [call] = fake.calls
    assert list(call.schema["properties"]) == ["reason", "score"]
    assert "additionalProperties" not in VERDICT


@every_provider
@pytest.mark.parametrize("finish", ["length", "refused", "bad_tool_call"])
def test_an_incomplete_answer_has_its_finish_reason(fake, llm, provider, finish):
    fake.script(Say("partial", finish=finish))
    special = {("ollama", "refused"): "stop", ("anthropic", "bad_tool_call"): "bad_format"}
    assert llm.ask(f"{provider}:m").finish == special.get((provider, finish), finish)
    assert len(fake.calls) == 1


@pytest.mark.parametrize("finish", [None, "something_new"])
def test_an_unknown_finish_is_not_a_complete_answer(fake, llm, finish):
    fake.script(chat({"content": "x"}, finish))
    assert llm.ask("custom:m").finish is FinishReason.OTHER


def test_a_blocked_gemini_prompt_is_a_refusal(fake, llm):
    fake.script(Raw(200, {"promptFeedback": {"blockReason": "SAFETY"}}))
    assert llm.ask("google:models/m").finish is FinishReason.REFUSED


@pytest.mark.parametrize("content", ["<think>no\n</think>\nyes", [{"type": "text", "text": "yes"}]])
def test_text_is_read_in_the_other_forms_that_compatible_servers_use(fake, llm, content):
    fake.script(chat({"content": content}))
    assert llm.ask("custom:m").text == "yes"


@every_provider
def test_missing_usage_is_unknown(fake, llm, provider):
    fake.script(Say("x", usage=None))
    assert llm.ask(f"{provider}:m").tokens is None


@pytest.mark.parametrize("counts", [(0, 0), (5, None), ("5", 1), (5, -1), (True, 1)])
def test_usage_that_makes_no_sense_is_unknown(fake, llm, counts):
    fake.script(chat({"content": "x"}, usage={"prompt_tokens": counts[0], "completion_tokens": counts[1]}))
    assert llm.ask("custom:m").tokens is None


@every_provider
def test_no_sampling_parameter_is_sent_unasked(fake, llm, provider):
    llm.ask(f"{provider}:gpt-5")
    required = {"gemini": {"contents"}, "anthropic": {"max_tokens"}, "ollama": {"stream"}}
    assert fake.calls[0].body.keys() - {"model", "messages"} == required.get(provider, set())


def test_a_refused_parameter_is_reported_and_not_dropped(fake, llm):
    error = llm.error("openai:gpt-5", sampling=Sampling(temperature=0))
    assert (error.kind, len(fake.calls)) == (ErrorKind.BAD_REQUEST, 1)
    assert "temperature" in error.message


def test_cached_tokens_are_counted_once(fake, llm):
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 5}}
    fake.script(chat({"content": "x"}, usage=usage))
    assert llm.ask("openai:m").tokens == TokenCounts("openai:m", 10, 1, cached=5)
    usage = {"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 5}
    fake.script(Raw(200, {"content": [], "stop_reason": "end_turn", "usage": usage}))
    assert llm.ask("anthropic:m").tokens == TokenCounts("anthropic:m", 15, 1, cached=5)


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini", "groq"])
def test_token_counts_agree_with_the_price_library(fake, llm, provider):
    from genai_prices import extract_usage

    from tests.fakes.providers.server import _FORMATS

    model = {"anthropic": "claude-haiku-4-5", "gemini": "gemini-2.5-flash", "groq": "llama-3.1-8b-instant"}
    say = Say("x", usage=Usage(100, 40, cached=30, reasoning=25))
    fake.script(say)
    ours = llm.ask(f"{provider}:{model.get(provider, 'gpt-4o')}").tokens
    flavor = "chat" if provider == "openai" else "default"
    theirs = extract_usage(
        _FORMATS[provider].say(fake.calls[0], say), provider_id=provider, api_flavor=flavor
    )
    assert (ours.input, ours.output, ours.cached) == (100, 40, 30)
    assert (theirs.usage.input_tokens, theirs.usage.output_tokens) == (100, 40)


def test_extra_is_merged_at_depth(fake, llm):
    llm.ask("gemini:m", sampling=Sampling(seed=0, extra={"generationConfig": {"topK": 3}}))
    assert fake.calls[0].body["generationConfig"] == {"seed": 0, "topK": 3}


def test_anthropic_gets_a_temperature_under_the_version_that_has_one(fake, llm):
    llm.ask("anthropic:m", sampling=Sampling(temperature=0))
    assert fake.calls[0].body["temperature"] == 0


def test_tools_move_to_responses_when_chat_refuses_them(fake, llm):
    fake.script(Say("On it", [("lookup", {"id": 7})], usage=Usage(50, 9, cached=10)))
    for _ in range(2):
        answer = llm.ask("openai:gpt-6", system="S", tools=[LOOKUP], schema=VERDICT)
        assert (answer.text, answer.tool_calls) == ("On it", (ToolCall("lookup", {"id": 7}),))
        assert answer.tokens == TokenCounts("openai:gpt-6", 50, 9, cached=10)
    assert [call.path for call in fake.calls] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert fake.calls[-1].body["store"] is False
    for finish in ("length", "refused", "bad_tool_call"):
        fake.script(Say("x", finish=finish))
        assert llm.ask("openai:gpt-6", tools=[LOOKUP]).finish == finish


def test_a_model_without_schemas_gets_json_mode_and_the_schema_in_the_prompt(fake, llm):
    for _ in range(2):
        llm.ask("groq:llama-3.3-70b-versatile", schema=VERDICT)
    formats = [call.body["response_format"]["type"] for call in fake.calls]
    assert formats == ["json_schema", "json_object", "json_object"]
    assert '"score"' in fake.calls[-1].system


@pytest.mark.parametrize(
    "name", ["response_format", "response_schema", "responseSchema", "Structured output"]
)
def test_a_server_without_json_mode_gets_the_schema_only_in_the_prompt(fake, llm, name):
    refusal = Refuse("bad_request", f"{name} is not supported")
    fake.answer = lambda call: refusal if "response_format" in call.body else "{}"
    assert llm.ask("custom:m", schema=VERDICT).text == "{}"
    fake.script(refusal)
    assert llm.error("custom:m", schema=VERDICT).kind is ErrorKind.BAD_REQUEST


def test_ollama_is_given_a_larger_context_for_a_long_prompt(fake, llm):
    long = "START " + "word " * 10_000
    llm.ask("ollama:qwen3:8b", [{"role": "user", "content": long}])
    assert (fake.calls[0].model, fake.calls[0].text) == ("qwen3:8b", long)


@pytest.mark.parametrize("provider", ["openai", "gemini", "ollama", "openrouter", "custom"])
def test_embeddings_come_back_in_order_across_batches(fake, llm, provider):
    fake.embed = lambda text: [float(text), 1.0]
    vectors, tokens = llm.embed(f"{provider}:e", [str(n) for n in range(150)])
    assert vectors == [[n, 1.0] for n in range(150)]
    assert tokens == (None if provider == "gemini" else TokenCounts(f"{provider}:e", 150, 0))


@pytest.mark.parametrize(
    "vectors", [[[1.0]], [[1.0], [1.0, 2.0]], [[1.0], [0.0]], [[], []], [[1.0], [float("nan")]], ["a", "b"]]
)
def test_unusable_vectors_are_an_error(fake, llm, vectors):
    fake.embed = lambda text: Raw(200, {"embeddings": vectors})
    with pytest.raises(Exception, match="not of its API"):
        llm.embed("ollama:e", ["a", "b"])

import pytest

from tests.fakes.providers.types import Raw, Refuse, Say, Usage
from tests.models.names import EVERY_PROVIDER, OPENAI, verdict
from tests.project import echo_cases

REFUND = {"name": "refund", "parameters": {"type": "object", "properties": {"amount": {"type": "number"}}}}


@pytest.mark.parametrize("model", EVERY_PROVIDER)
def test_a_prompt_change_is_gated_with_no_code_on_every_provider(project, fake, model):
    fake.answer = lambda call: Say("Done", [("refund", {"amount": 2500 if "cents" in call.system else 25})])
    project.write("prompt.md", "Refund in dollars.\n")
    project.write(
        "tools.json", b'[{"type": "function", "function": {"name": "look", "description": "Finds"}}]'
    )
    agent = {
        "type": "prompt",
        "model": model,
        "prompt": "prompt.md",
        "tools": [REFUND],
        "tools_file": "tools.json",
    }
    check = {"tools": {"calls": [{"name": "refund", "args": {"amount": 25}}]}}
    project.config([{"input": "Refund me", "checks": [check]}], agent=agent)
    project.baseline()
    assert (fake.calls[0].system, [tool["name"] for tool in fake.calls[0].tools]) == (
        "Refund in dollars.",
        ["refund", "look"],
    )
    project.write("prompt.md", "Refund in cents.\n")
    result = project.cli("run")
    assert result.code == 1
    assert "`refund.amount` is now `2500`, was `25`" in result.out


def test_a_conversation_carries_the_models_own_replies(project, fake):
    fake.answer = lambda call: f"reply {len(call.messages)}"
    case = {
        "history": [{"role": "system", "content": "Be brief."}],
        "conversation": [{"input": "one"}, {"input": "two", "expected": "reply 3"}],
    }
    project.config([case], agent={"type": "prompt", "model": OPENAI})
    assert project.run().code == 0
    assert (fake.calls[1].system, [m["content"] for m in fake.calls[1].messages]) == (
        "Be brief.",
        ["one", "reply 1", "two"],
    )


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Refuse("auth"), 3),
        (Refuse("no_such_model"), 3),
        (Raw(307), 3),
        (Refuse("bad_request"), 1),
        (Say("\n"), 1),
    ],
)
def test_a_provider_failure_is_an_error_and_a_bad_prompt_is_a_crash(project, fake, answer, code):
    fake.script(answer)
    project.config(
        [{"input": "?", "checks": [{"not_contains": "x"}]}], agent={"type": "prompt", "model": OPENAI}
    )
    assert project.run("--runs", "1").code == code


def test_a_cases_system_message_does_not_switch_off_the_prompt_under_test(project, fake):
    project.write("prompt.md", "Be kind.")
    case = {"history": [{"role": "system", "content": "Signed in."}], "input": "?", "expected": "ok"}
    project.config([case], agent={"type": "prompt", "model": OPENAI, "prompt": "prompt.md"})
    project.run()
    assert fake.calls[0].system == "Be kind.\n\nSigned in."


def test_validate_finds_an_unknown_provider_without_any_key(project):
    project.config(echo_cases(1), agent={"type": "prompt", "model": "opnai:gpt-4o-mini"})
    result = project.cli("validate")
    assert (result.code, "Did you mean openai?" in result.err) == (2, True)


def test_cached_input_counts_in_an_agents_own_usage(project, serve):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 5000, "output_tokens": 10}
    server = serve(lambda request: {"output": "ok", "usage": usage})
    project.config([{"input": "?", "checks": [{"max_tokens": 100}]}], agent=server.settings)
    assert "`5020`, over `100`" in project.run().out


def test_both_sides_are_priced_from_todays_table(project, fake):
    def configure(price):
        prices = {"ollama:m": {"input": price, "output": price}}
        project.config(echo_cases(10), agent={"type": "prompt", "model": "ollama:m"}, prices=prices)

    fake.answer = lambda call: call.text
    configure(1)
    project.baseline()
    configure(5)
    result = project.run()
    assert (result.code, result.json["cost_usd"]) == (0, pytest.approx(10 * 120 * 5e-6))
    assert project.cli("compare", "--json").json == result.json
    fake.answer = lambda call: Say(call.text, usage=Usage(300, 20))
    assert "cost_rise" in project.run().causes
    configure(0.1)
    assert "weakened" in project.run().causes


def test_a_cap_stops_the_run_and_an_unknown_cost_is_never_zero(project, fake):
    fake.answer = lambda call: Say(call.text, usage=Usage(1_000_000, 0))
    project.config(echo_cases(20), agent={"type": "prompt", "model": OPENAI}, gate={"max_cost_usd": 0.5})
    capped = project.run()
    assert (capped.code, capped.json["agent_calls"]) == (4, 4)
    assert sum(case["passes"] for case in capped.cases.values()) == 4
    unpriced = project.run("--model", "openai:never-heard-of-it")
    assert (unpriced.code, unpriced.json["agent_calls"], unpriced.json["cost_usd"]) == (4, 1, None)
    project.config(echo_cases(2), agent={"type": "prompt", "model": "ollama:m"})
    assert "cost unknown" in project.cli("run").out
    project.config(
        echo_cases(2),
        agent={"type": "prompt", "model": "ollama:m"},
        suite={"limits": {"cost_per_call_usd": 9}},
    )
    assert project.run().code == 4


def test_ollama_alone_needs_no_key_and_nothing_else_is_contacted(project, fake, serve):
    watcher = serve(lambda request: None)
    proxy = watcher.url.removesuffix("/chat")
    project.env = {k: v for k, v in project.env.items() if "KEY" not in k} | {
        "HTTPS_PROXY": proxy,
        "HTTP_PROXY": proxy,
    }
    fake.answer = lambda call: verdict(1) if call.schema else "hi"
    checks = [{"judge": "It greets."}, {"similar": "hi"}]
    agent = {"type": "prompt", "model": "ollama:a"}
    project.config([{"input": "?", "checks": checks}], agent=agent, judge="ollama:b", embeddings="ollama:c")
    assert project.run().code == 0
    assert [call.provider for call in fake.calls] == ["ollama"] * 3
    assert watcher.connections == 0


def test_a_server_of_ones_own_gets_its_key_and_the_key_is_masked(project, fake):
    fake.keys["custom"] = key = "plain-" + "value-1234"
    fake.answer = lambda call: f"my key is {key}"
    providers = {"lab": {"base_url": fake.custom_url, "key_env": "LAB"}}
    project.config(echo_cases(1), agent={"type": "prompt", "model": "lab:m"}, providers=providers)
    result = project.run("--runs", "1", LAB=key)
    assert (result.code, fake.calls[0].status) == (1, 200)
    assert key not in result.text + str(project.stored())


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"model": "gpt-4o-mini"}, 0.15),
        ({"model": "claude-haiku-4-5"}, 1),
        ({"model": "lab:tuned"}, 7),
        ({"model": "gpt-4o-mini", "cost_usd": 3}, 3),
        ({"model": "our-own"}, None),
    ],
)
def test_an_agent_that_names_its_model_is_priced(project, serve, reported, cost):
    usage = {"input_tokens": 1_000_000, "output_tokens": 0}
    server = serve(lambda request: {"output": request.input, "usage": usage, **reported})
    project.config(echo_cases(1), agent=server.settings, prices={"lab:tuned": {"input": 7, "output": 7}})
    assert project.run().json["cost_usd"] == pytest.approx(cost)

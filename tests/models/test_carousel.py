import pytest

from tests.fakes.providers.types import Refuse
from tests.models.names import EVERY_PROVIDER, OPENAI
from tests.project import echo_cases

ANTHROPIC, _, GEMINI, GROQ, OLLAMA = EVERY_PROVIDER
WRONG_BELOW = {"anthropic": 0, "openai": 1, "gemini": 2, "groq": 30, "ollama": 3}


@pytest.fixture
def carousel(project, fake):
    fake.answer = lambda call: call.text if int(call.text[1:]) >= WRONG_BELOW[call.provider] else "wrong"
    cheap = {GROQ: {"input": 0.001, "output": 0.001}}
    project.config(echo_cases(60), agent={"type": "prompt", "model": OPENAI}, prices=cheap)
    return lambda *flags, **env: project.cli("carousel", "--models", ",".join(EVERY_PROVIDER), *flags, **env)


def test_carousel_ranks_five_providers_and_names_the_cheapest_that_is_no_worse(project, fake, carousel):
    fake.delay = 0.05
    result = carousel("--json", "--out", "runs")
    ranking = result.json["ranking"]
    assert (result.code, [row["model"] for row in ranking]) == (0, [ANTHROPIC, OPENAI, GEMINI, OLLAMA, GROQ])
    assert [row["worse_than_best"] for row in ranking] == [False] * 4 + [True]
    assert (result.json["cheapest_no_worse"], ranking[3]["cost_usd"]) == (OPENAI, None)
    assert ranking[4]["pass_rate"]["low"] < 0.5 < ranking[4]["pass_rate"]["high"]
    assert fake.most_in_flight > 8
    assert len(list((project / "runs").iterdir())) == 5


def test_carousel_says_in_words_who_cannot_be_told_apart(carousel):
    text = carousel().out
    assert f"{OPENAI} cannot be told apart from {ANTHROPIC}" in text
    assert f"{GROQ} cannot be told" not in text
    assert f"{OPENAI} (the cost of {OLLAMA} is unknown)" in text


def test_a_model_that_could_not_be_run_is_not_ranked_last(fake, carousel):
    answer = fake.answer
    fake.answer = lambda call: Refuse("quota") if call.provider == "anthropic" else answer(call)
    result = carousel("--json")
    assert (result.code, list(result.json["unranked"]), len(result.json["ranking"])) == (3, [ANTHROPIC], 4)


def test_one_missing_key_stops_it_before_any_call(fake, carousel):
    assert (carousel(GROQ_API_KEY="").code, fake.calls) == (2, [])


def test_carousel_needs_an_agent_whose_model_it_can_change(project, carousel):
    project.config(echo_cases(1))
    assert carousel().code == 2


def test_a_model_that_rejects_every_request_is_not_ranked_at_zero(fake, carousel):
    answer = fake.answer
    fake.answer = lambda call: Refuse("bad_request", "too hot") if call.provider == "groq" else answer(call)
    result = carousel("--json")
    assert (result.code, "too hot" in result.json["unranked"][GROQ]) == (3, True)

"""What tokens cost, and when the cost is unknown."""

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from agentgate.llm.prices import PriceTable
from agentgate.records.llm_settings import Price
from agentgate.records.reply import TokenCounts


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google", "groq", "openrouter"])
def test_every_listed_model_costs_what_the_library_says(provider):
    prices, priced = PriceTable({}), 0
    models = next(it.models for it in providers if it.id == provider)
    for model in models[:: 10 if provider == "openrouter" else 1]:
        for size in (1000, 200_000, 200_001, 900_000):
            ours = prices.compute_cost(TokenCounts(f"{provider}:{model.id}", size, 70, 300, 100))
            if ours is not None:
                usage = Usage(
                    input_tokens=size, output_tokens=70, cache_read_tokens=300, cache_write_tokens=100
                )
                theirs = calc_price(usage, model.id, provider_id=provider).total_price
                assert ours == pytest.approx(float(theirs)), model.id
                priced += 1
    assert priced > 20


@pytest.mark.parametrize(
    "model", ["openai:nonesuch", "ollama:deepseek-r1", "mine:gpt-4o", "deepseek:deepseek-chat", "gpt-4o"]
)
def test_an_unpriced_model_is_unknown_and_never_zero(model):
    assert PriceTable({}).compute_cost(TokenCounts(model, 1000, 1000)) is None


def test_cached_tokens_are_billed_once_at_their_own_price():
    prices = PriceTable(
        {"google:m": Price(input=2, output=10, cached_input=0.5), "a:m": Price(input=2, output=10)}
    )
    assert prices.compute_cost(TokenCounts("gemini:m", 10, 1, cached=4)) == pytest.approx(24e-6)
    assert prices.compute_cost(TokenCounts("a:m", 10, 1, cached=4)) == pytest.approx(30e-6)
    assert prices.compute_cost(TokenCounts("openai:gpt-4o", 10, 0, cached=5)) < prices.compute_cost(
        TokenCounts("openai:gpt-4o", 10, 0)
    )


def test_the_config_beats_the_table_and_may_say_free():
    assert (
        PriceTable({"openai:gpt-4o": Price(input=0, output=0)}).compute_cost(
            TokenCounts("openai:gpt-4o", 9, 9)
        )
        == 0
    )


def test_embeddings_and_prefixed_names_are_priced():
    prices = PriceTable({})
    assert prices.compute_cost(TokenCounts("local:a/b", 9, 0)) == 0
    assert prices.compute_cost(TokenCounts("openai:text-embedding-3-small", 9, 0)) > 0
    assert prices.compute_cost(TokenCounts("gemini:models/gemini-2.5-flash", 9, 9)) > 0


def test_counts_that_contradict_each_other_are_unknown():
    assert PriceTable({}).compute_cost(TokenCounts("openai:gpt-4o", 5, 1, cached=9)) is None


def test_a_cache_write_that_lasts_an_hour_costs_more():
    def cost(model, for_an_hour):
        return PriceTable({}).compute_cost(TokenCounts(model, 200_000, 0, 0, 200_000, for_an_hour))

    assert cost("anthropic:claude-haiku-4-5", 0) == pytest.approx(0.25)
    assert cost("anthropic:claude-haiku-4-5", 200_000) == pytest.approx(0.40)
    assert cost("anthropic:claude-haiku-4-5", 200_001) is None
    assert cost("openai:gpt-6-luna", 200_000) is None

"""A trial's model calls are stored added up, and still cost what they cost one by one."""

import random
import re

import pytest
from genai_prices.data import providers

from agentgate.llm.prices import TIER_STARTS, PriceTable, merge_token_counts
from agentgate.records.reply import TokenCounts, Usage
from agentgate.runner.pricing import Pricing

MODELS = ("openai:gpt-4o", "google:gemini-2.5-pro", "anthropic:claude-sonnet-4-5")


def test_every_tier_of_the_bundled_table_is_known():
    prices = repr([model.prices for provider in providers for model in provider.models])
    starts = {int(start) for start in re.findall(r"Tier\(start=(\d+)", prices)}
    assert {200_000} <= starts <= set(TIER_STARTS)


def test_added_up_calls_cost_the_same_on_both_sides_of_a_tier():
    rng, table = random.Random(1), PriceTable({})
    for _ in range(200):
        sizes = [rng.choice([rng.randrange(300_000), 200_000, 200_001, 900]) for _ in range(35)]
        calls = [TokenCounts(rng.choice(MODELS), size, 50, rng.randrange(size + 1)) for size in sizes]
        usage = Pricing({}).add_cost(Usage(billed=tuple(calls)))
        assert len(usage.billed) < len(calls) == sum(tokens.calls for tokens in usage.billed)
        assert usage.cost_usd == pytest.approx(sum(map(table.compute_cost, calls)))
        assert Pricing({}).add_cost(usage) == usage


def test_a_call_with_impossible_counts_is_not_hidden_in_a_sum():
    calls = [TokenCounts(MODELS[0], 1000, 1)] * 5 + [TokenCounts(MODELS[0], 10, 1, cached=20)]
    assert len(merge_token_counts(calls)) == 2
    assert Pricing({}).add_cost(Usage(billed=tuple(calls))).cost_usd is None

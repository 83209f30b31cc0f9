"""Turns token counts into dollars, with one price table for all the runs that are compared."""

from collections.abc import Mapping
from dataclasses import replace

from agentgate.llm.prices import PriceTable, merge_token_counts
from agentgate.llm.providers.registry import list_model_makers
from agentgate.records.llm_settings import Price
from agentgate.records.reply import TokenCounts, Usage
from agentgate.records.run import Run

# Only these providers serve their own models, so a model's name alone is enough to find its price.
_FIRST_PARTY_PROVIDERS = list_model_makers()
# With dozens of model calls a trial, their counts would be most of what the gate reads and prices.
_MAX_SEPARATE_CALLS = 3


def merge_billed_calls(usage: Usage) -> Usage:
    """Return `usage` with its model calls added up as far as prices allow, if there are many."""
    if len(usage.billed) <= _MAX_SEPARATE_CALLS:
        return usage
    return replace(usage, billed=merge_token_counts(usage.billed))


class Pricing:
    """The built-in prices, with the config's `prices` taking precedence."""

    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._prices = PriceTable(overrides)

    def add_cost(self, usage: Usage) -> Usage:
        """Return `usage` with the cost of its tokens. One model without a price leaves the cost unknown."""
        if not usage.billed:
            return usage
        usage = merge_billed_calls(usage)
        cost = 0.0
        savings = 0.0
        for tokens in usage.billed:
            paid = self._compute_cost(tokens)
            if paid is None:
                return replace(usage, cost_usd=None, cache_savings_usd=0.0)
            cost += paid
            if tokens.cached or tokens.cache_written:
                uncached = TokenCounts(
                    tokens.model, tokens.input, tokens.output, priced_as=tokens.priced_as, calls=tokens.calls
                )
                savings += (self._compute_cost(uncached) or paid) - paid
        return replace(usage, cost_usd=cost, cache_savings_usd=savings)

    def reprice(self, run: Run) -> None:
        """Recompute a stored run's costs in place. A price change is not the pull request's doing."""
        for case in run.cases:
            for index, trial in enumerate(case.trials):
                if trial.usage.billed:
                    case.trials[index] = replace(trial, usage=self.add_cost(trial.usage))

    def _compute_cost(self, tokens: TokenCounts) -> float | None:
        if ":" in tokens.model:
            return self._prices.compute_cost(tokens)
        # An agent that reports its model seldom names the provider too.
        for provider in _FIRST_PARTY_PROVIDERS:
            cost = self._prices.compute_cost(replace(tokens, model=f"{provider}:{tokens.model}"))
            if cost is not None:
                return cost
        return None

"""Turning tokens into dollars, from one table for everything that is compared."""

from collections.abc import Mapping
from dataclasses import replace

from agentgate.llm.prices import PriceTable
from agentgate.llm.providers.registry import list_model_makers
from agentgate.records.llm_settings import Price
from agentgate.records.reply import TokenCounts, Usage
from agentgate.records.run import Run

# Those whose models have one price, because only they serve them.
_MAKERS = list_model_makers()


class Pricing:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._prices = PriceTable(overrides)

    def add_cost(self, usage: Usage) -> Usage:
        """One model without a price leaves the whole cost unknown."""
        if not usage.billed:
            return usage
        costs = [self._cost(tokens) for tokens in usage.billed]
        known = [cost for cost in costs if cost is not None]
        return replace(usage, cost_usd=sum(known) if len(known) == len(costs) else None)

    def _cost(self, tokens: TokenCounts) -> float | None:
        """An agent that reports its model seldom names the provider too."""
        names = [tokens.model] if ":" in tokens.model else [f"{maker}:{tokens.model}" for maker in _MAKERS]
        costs = (self._prices.compute_cost(replace(tokens, model=name)) for name in names)
        return next((cost for cost in costs if cost is not None), None)

    def reprice(self, run: Run) -> None:
        """A price that changed since the baseline is not the pull request's doing."""
        for case in run.cases:
            for position, trial in enumerate(case.trials):
                if trial.usage.billed:
                    case.trials[position] = replace(trial, usage=self.add_cost(trial.usage))

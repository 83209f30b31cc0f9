"""What tokens cost, from the config's prices or the table that genai-prices ships. Never online."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from agentgate.llm.providers import LOCAL_PROVIDER, PROVIDERS, split_model_name
from agentgate.records.llm_settings import Price
from agentgate.records.reply import TokenCounts

if TYPE_CHECKING:
    from genai_prices.types import TieredPrices

_Tariff = Callable[[TokenCounts], float | None]
_Tiers = list[tuple[int, float]]
"""Dollars for a million tokens once the input exceeds a size, the largest size first."""


class PriceTable:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = {split_model_name(model): price for model, price in overrides.items()}
        # Some prices change by the date or the hour; both sides of a comparison get the same ones.
        self._moment = datetime.now(UTC)
        self._tariffs: dict[str, _Tariff] = {}

    def compute_cost(self, tokens: TokenCounts) -> float | None:
        """In US dollars. None is unknown, never zero."""
        if tokens.cached + tokens.cache_written > tokens.input:
            return None
        if tokens.model not in self._tariffs:
            self._tariffs[tokens.model] = self._tariff(*split_model_name(tokens.model))
        return self._tariffs[tokens.model](tokens)

    def _tariff(self, provider: str, model: str) -> _Tariff:
        if price := self._overrides.get((provider, model)):
            return lambda tokens: _at(price, tokens)
        if provider == LOCAL_PROVIDER:
            return lambda tokens: 0.0
        if not is_listed(provider):
            return lambda tokens: None
        return _listed(provider, model.removeprefix("models/"), self._moment)


def is_listed(provider: str) -> bool:
    """A user's own server must not get the price of a hosted model with the same name."""
    return provider in PROVIDERS and provider != "ollama"


def preload_prices() -> None:
    """Spend now the tenth of a second that the first listed price would take."""
    import_module("genai_prices.data")


def _at(price: Price, tokens: TokenCounts) -> float:
    cached = price.input if price.cached_input is None else price.cached_input
    fresh = tokens.input - tokens.cached
    return (fresh * price.input + tokens.cached * cached + tokens.output * price.output) / 1e6


def _listed(provider: str, model: str, moment: datetime) -> _Tariff:
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(Usage(), model, provider_id=provider, genai_request_timestamp=moment)
    except LookupError:
        return lambda tokens: None
    # The library's own arithmetic is too slow for every trial of a large run, so only its rates are used.
    price = found.model_price
    read = _tiers(price.input_mtok)
    rates = (
        read,
        _tiers(price.cache_read_mtok) or read,
        _tiers(price.cache_write_mtok) or read,
        _tiers(price.output_mtok),
    )
    fee = _tiers(price.requests_kcount)
    return partial(_by_tiers, rates, fee[0][1] / 1000 if fee else 0.0)


def _tiers(price: "Decimal | TieredPrices | None") -> _Tiers:
    if price is None:
        return []
    if isinstance(price, Decimal):
        return [(-1, float(price))]
    return [*((tier.start, float(tier.price)) for tier in reversed(price.tiers)), (-1, float(price.base))]


def _by_tiers(rates: Sequence[_Tiers], fee: float, tokens: TokenCounts) -> float | None:
    fresh = tokens.input - tokens.cached - tokens.cache_written
    total = 0.0
    for count, tiers in zip((fresh, tokens.cached, tokens.cache_written, tokens.output), rates, strict=True):
        if count and not tiers:
            return None
        for start, rate in tiers:
            if tokens.input > start:
                total += count * rate
                break
    return total / 1e6 + fee

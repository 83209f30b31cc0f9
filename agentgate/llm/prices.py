"""Computes what tokens cost, from the config's prices or the table that genai-prices ships. Never online."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from agentgate.llm.providers.registry import LOCAL_PROVIDER, PROVIDERS, split_model_name
from agentgate.logs import get_logger
from agentgate.record import field_names
from agentgate.records.llm_settings import Price
from agentgate.records.reply import TokenCounts

if TYPE_CHECKING:
    from genai_prices.types import TieredPrices

logger = get_logger(__name__)

_CostFunction = Callable[[TokenCounts], float | None]
_Tiers = list[tuple[int, float]]
"""Pairs of an input size and the dollars for a million tokens above that size, the largest size first."""
_ANY_INPUT_SIZE = -1
TIER_STARTS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
"""Every size of input above which some model of the bundled table has other rates."""


class PriceTable:
    """The prices of all models. `overrides` are the config's, and win over the bundled ones."""

    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = {split_model_name(model): price for model, price in overrides.items()}
        # Some prices change by the date or the hour, and both sides of a comparison must get the same ones.
        self._priced_at = datetime.now(UTC)
        self._cost_functions: dict[tuple[str, str], _CostFunction] = {}

    def compute_cost(self, tokens: TokenCounts) -> float | None:
        """Return the cost in US dollars. None means unknown, and must never be read as zero."""
        if not _is_consistent(tokens):
            return None
        key = (tokens.model, tokens.priced_as)
        if key not in self._cost_functions:
            self._cost_functions[key] = self._build_cost_function(*key)
        return self._cost_functions[key](tokens)

    def _build_cost_function(self, label: str, priced_as: str) -> _CostFunction:
        provider_name, model = split_model_name(label)
        for name in (model, priced_as):
            if price := self._overrides.get((provider_name, name)):
                return partial(_compute_flat_cost, price)
        if provider_name == LOCAL_PROVIDER:
            return lambda tokens: 0.0
        provider = PROVIDERS.get(provider_name)
        if provider is None or not provider.price_table_name:
            # A user's own server must not get the price of a hosted model with the same name.
            return lambda tokens: None
        return _look_up_price(
            provider.price_table_name, provider.get_price_name(priced_as or model), self._priced_at
        )


def merge_token_counts(calls: Sequence[TokenCounts]) -> tuple[TokenCounts, ...]:
    """Add up the calls that any price table charges at the same rates, so that a trial stores few counts."""
    groups: dict[Hashable, list[TokenCounts]] = {}
    for position, tokens in enumerate(calls):
        tier = bisect_left(TIER_STARTS, tokens.input / max(tokens.calls, 1))
        key = (tokens.model, tokens.priced_as, tier) if _is_consistent(tokens) else position
        groups.setdefault(key, []).append(tokens)
    return tuple(map(_add_up, groups.values()))


def _add_up(calls: Sequence[TokenCounts]) -> TokenCounts:
    counted = (name for name in field_names(TokenCounts) if name not in ("model", "priced_as"))
    sums: dict[str, Any] = {name: sum(map(attrgetter(name), calls)) for name in counted}
    return replace(calls[0], **sums)


def _is_consistent(tokens: TokenCounts) -> bool:
    return (
        tokens.cached + tokens.cache_written <= tokens.input
        and tokens.cache_written_1h <= tokens.cache_written
    )


def preload_prices() -> None:
    """Load the bundled table now. It takes a tenth of a second, which the first look-up would spend."""
    import_module("genai_prices.data")


def _look_up_price(table_name: str, model: str, priced_at: datetime) -> _CostFunction:
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(Usage(), model, provider_id=table_name, genai_request_timestamp=priced_at)
    except LookupError:
        logger.debug("The bundled table has no price for %s at %s", model, table_name)
        return lambda tokens: None
    # The library's own arithmetic is too slow for every trial of a large run, so only its rates are used.
    price = found.model_price
    input_tiers = _to_tiers(price.input_mtok)
    rates = (
        input_tiers,
        _to_tiers(price.cache_read_mtok) or input_tiers,
        _to_tiers(price.cache_write_mtok) or input_tiers,
        # Where a model has a price for short-lived writes only, that of a longer one is unknown.
        _to_tiers(price.cache_write_1h_mtok),
        _to_tiers(price.output_mtok),
    )
    request_fee = 0.0
    if fee_tiers := _to_tiers(price.requests_kcount):
        _, fee_per_thousand = fee_tiers[0]
        request_fee = fee_per_thousand / 1000
    return partial(_compute_tiered_cost, rates, request_fee)


def _to_tiers(price: "Decimal | TieredPrices | None") -> _Tiers:
    if price is None:
        return []
    if isinstance(price, Decimal):
        return [(_ANY_INPUT_SIZE, float(price))]
    upper_tiers = [(tier.start, float(tier.price)) for tier in reversed(price.tiers)]
    return [*upper_tiers, (_ANY_INPUT_SIZE, float(price.base))]


def _compute_flat_cost(price: Price, tokens: TokenCounts) -> float:
    cached_rate = price.input if price.cached_input is None else price.cached_input
    uncached = tokens.input - tokens.cached
    return (uncached * price.input + tokens.cached * cached_rate + tokens.output * price.output) / 1e6


def _compute_tiered_cost(rates: Sequence[_Tiers], request_fee: float, tokens: TokenCounts) -> float | None:
    """`rates` holds the tiers for uncached input, cache reads, cache writes, one-hour writes and output."""
    uncached = tokens.input - tokens.cached - tokens.cache_written
    briefly_cached = tokens.cache_written - tokens.cache_written_1h
    counts = (uncached, tokens.cached, briefly_cached, tokens.cache_written_1h, tokens.output)
    total = 0.0
    for count, tiers in zip(counts, rates, strict=True):
        if count and not tiers:
            return None
        for start, rate in tiers:
            if tokens.input > start * tokens.calls:
                total += count * rate
                break
    return total / 1e6 + request_fee * tokens.calls

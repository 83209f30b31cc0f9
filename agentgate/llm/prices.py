"""What tokens cost, from the config's prices or the table that genai-prices ships. Never online."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache

from agentgate.llm.providers import BUILT_IN, LOCAL, split
from agentgate.model.models import Price
from agentgate.model.reply import Tokens

_Tariff = Callable[[Tokens], float | None]


class Prices:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = {split(model): price for model, price in overrides.items()}
        # Some prices change by the date or the hour; both sides of a comparison get the same ones.
        self._moment = datetime.now(UTC)
        self._tariffs: dict[str, _Tariff] = {}

    def cost(self, tokens: Tokens) -> float | None:
        """In US dollars. None is unknown, never zero."""
        if tokens.cached + tokens.cache_written > tokens.input:
            return None
        if tokens.model not in self._tariffs:
            self._tariffs[tokens.model] = self._tariff(*split(tokens.model))
        return self._tariffs[tokens.model](tokens)

    def _tariff(self, provider: str, model: str) -> _Tariff:
        if price := self._overrides.get((provider, model)):
            return lambda tokens: _at(price, tokens)
        if provider == LOCAL:
            return lambda tokens: 0.0
        # A user's own server must not get the price of a hosted model with the same name.
        if provider not in BUILT_IN or provider == "ollama":
            return lambda tokens: None
        return _listed(provider, model.removeprefix("models/"), self._moment)


def _at(price: Price, tokens: Tokens) -> float:
    cached = price.input if price.cached_input is None else price.cached_input
    fresh = tokens.input - tokens.cached
    return (fresh * price.input + tokens.cached * cached + tokens.output * price.output) / 1e6


def _listed(provider: str, model: str, moment: datetime) -> _Tariff:
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(Usage(), model, provider_id=provider, genai_request_timestamp=moment)
    except LookupError:
        return lambda tokens: None

    @lru_cache(maxsize=4096)
    def cost(tokens: Tokens) -> float | None:
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cached,
            cache_write_tokens=tokens.cache_written,
        )
        return float(found.model_price.calc_price(usage)["total_price"])

    return cost

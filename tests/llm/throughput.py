"""How near the layer stays to the ideal: python -m tests.llm.throughput"""

import asyncio
import math
import statistics
import time

from agentgate.llm.client import Models
from agentgate.llm.prices import Prices
from agentgate.llm.types import Prompt
from agentgate.model.reply import Tokens
from tests.fakes.providers import PROVIDERS, FakeProviders

CALLS, CONCURRENCY, DELAY = 2000, 64, 0.2


async def measure(env, model):
    models, left, latencies = Models(env, {}), iter(range(CALLS)), []

    async def work():
        for _ in left:
            answer = await models.complete(model, Prompt([{"role": "user", "content": "Hello"}]))
            latencies.append(answer.latency_ms)

    started = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))
    seconds = time.perf_counter() - started
    await models.close()
    ideal, median = math.ceil(CALLS / CONCURRENCY) * DELAY, statistics.median(latencies)
    print(f"{model}: {seconds:.2f} s, {seconds / ideal:.2f} times the ideal, median latency {median:.0f} ms")


def main():
    with FakeProviders(delay=DELAY) as fake:
        for provider in PROVIDERS:
            asyncio.run(measure(fake.env, f"{provider}:m"))
    prices, started = Prices({}), time.perf_counter()
    for size in range(100_000):
        prices.cost(Tokens("anthropic:claude-haiku-4-5", size, 50))
    print(f"100,000 prices, with loading the table: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()

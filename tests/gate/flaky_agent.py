"""A fake HTTP agent whose cases pass with chosen probabilities, from a seeded random generator."""

import random
import threading
from collections import Counter

from tests.fakes.agent import Raw
from tests.project import echo_cases


class FlakyAgent:
    """Each case has its own random stream, so results do not depend on which trial arrives first."""

    def __init__(self, rates, seed=0):
        self.rates = {f"c{index}": rate for index, rate in enumerate(rates)}
        self.cases = echo_cases(len(self.rates))
        self.crash_rate = self.outage_rate = 0.0
        self.extra = lambda rng: {}
        self._seed = seed
        self._calls = Counter()
        self._lock = threading.Lock()

    def __call__(self, request):
        case = request.input
        with self._lock:
            self._calls[case] += 1
            rng = random.Random(f"{self._seed} {case} {self._calls[case]}")
        if rng.random() < self.outage_rate:
            return Raw(503, {"error": "the provider is overloaded"})
        if rng.random() < self.crash_rate:
            return Raw(500, {"error": "KeyError: 'total'"})
        return {"output": case if rng.random() < self.rates[case] else "wrong", **self.extra(rng)}

    def scale(self, factor):
        self.rates = {case: rate * factor for case, rate in self.rates.items()}


def realistic_rates(cases):
    """Return rates like a published agent's: mostly reliable, a fifth flaky, and a tenth never passing."""
    return [(1.0, 1.0, 0.98, 1.0, 0.7, 0.95, 1.0, 0.4, 1.0, 0.0)[index % 10] for index in range(cases)]


def serve_flaky_agent(project, serve, rates, seed=0, **config):
    agent = FlakyAgent(rates, seed)
    server = serve(agent)
    project.config(agent.cases, agent=server.settings, **config)
    return agent, server

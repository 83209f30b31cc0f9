"""Simulated agents, each a true pass rate for every case, and what a pull request may do to them."""

import csv
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import optimize, stats

Rates = np.ndarray
Agent = Callable[[Generator], Rates]
Change = Callable[[Rates, Generator], Rates]

OUTCOMES = Path(__file__).resolve().parents[2].parent / "shared" / "data" / "outcomes"
DATA_SETS = {"HolmesGPT": "holmesgpt.csv", "tau-bench airline": "tau-bench-airline.csv"}
# Nobody gates merges on an agent that passes less than this.
USABLE_SCORE = 0.3
RELIABLE = 0.9


def published(path: Path) -> Agent:
    """One of a file's agents at random, with rates drawn from the beta-binomial posterior of its counts."""
    rows = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            rows[row["agent"]].append((int(row["passes"]), int(row["trials"])))
    counts = [np.array(agent).T for agent in rows.values()]
    shapes = [_posterior(*agent) for agent in counts if agent[0].sum() >= USABLE_SCORE * agent[1].sum()]
    return lambda rng: rng.beta(*shapes[rng.integers(len(shapes))])


def _posterior(passes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fit = optimize.minimize(
        lambda logs: -stats.betabinom.logpmf(passes, trials, *np.exp(logs)).sum(), [0, 0], method="Powell"
    )
    alpha, beta = np.exp(fit.x)
    return passes + alpha, trials - passes + beta


def alike(cases: int, rate: float) -> Agent:
    return lambda rng: np.full(cases, float(rate))


def spread(cases: int, alpha: float, beta: float) -> Agent:
    return lambda rng: rng.beta(alpha, beta, cases)


def nearly_steady(cases: int, flaky: int) -> Agent:
    return lambda rng: np.concatenate([rng.uniform(0.3, 0.95, flaky), np.ones(cases - flaky)])


def resized(agent: Agent, cases: int) -> Agent:
    """A suite of another size, sampled from as many draws of the agent as it takes."""

    def draw(rng: Generator) -> Rates:
        rates = agent(rng)
        while len(rates) < cases:
            rates = np.concatenate([rates, agent(rng)])
        return rng.permutation(rates)[:cases]

    return draw


def unchanged(rates: Rates, rng: Generator) -> Rates:
    return rates


def breaks(cases: int, low: float = RELIABLE, high: float = 1.0, to: float = 0.0) -> Change:
    """Some cases with a rate between `low` and `high` now pass at the rate `to`."""

    def change(rates: Rates, rng: Generator) -> Rates:
        candidates = rng.permutation(np.flatnonzero((low <= rates) & (rates <= high)))
        after = rates.copy()
        after[candidates[:cases]] = to
        return after

    return change


def drops(share: float, every: int = 1) -> Change:
    """Cases lose a share of their passes: all of them, or those in the first of `every` suites."""
    return lambda rates, rng: rates * (1 - share * (np.arange(len(rates)) % every == 0))

"""Simulated agents, each a true pass rate for every case, and the changes that can be made to them."""

import csv
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import optimize, special, stats

Rates = np.ndarray
"""The true pass rate of each case."""
AgentSampler = Callable[[Generator], Rates]
"""Draws one agent of some kind."""
RateChange = Callable[[Rates, Generator], Rates]
"""Returns an agent's pass rates after a change."""

OUTCOMES_FOLDER = Path(__file__).resolve().parents[2].parent / "shared" / "data" / "outcomes"
OUTCOME_FILES = {"HolmesGPT": "holmesgpt.csv", "tau-bench airline": "tau-bench-airline.csv"}
# Published agents that pass less often than this are left out, because nobody would gate merges on them.
MIN_AGENT_PASS_RATE = 0.3
# A case with at least this pass rate counts as reliable.
RELIABLE_PASS_RATE = 0.9


def load_published_agent(path: Path) -> AgentSampler:
    """Return a sampler that picks one of the file's agents and draws its rates from their Beta posteriors."""
    counts_by_agent = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            counts_by_agent[row["agent"]].append((int(row["passes"]), int(row["trials"])))
    posteriors = []
    for counts in counts_by_agent.values():
        passes, trials = np.array(counts).T
        if passes.sum() >= MIN_AGENT_PASS_RATE * trials.sum():
            posteriors.append(_fit_posteriors(passes, trials))
    return lambda rng: rng.beta(*posteriors[rng.integers(len(posteriors))])


def fit_rates(counts: list[tuple[int, int]]) -> AgentSampler:
    """Return a sampler of the rates that these counts of events and trials allow, one for each case."""
    posteriors = _fit_posteriors(*np.array(counts).T)
    return lambda rng: rng.beta(*posteriors)


def _fit_posteriors(passes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a beta-binomial prior by maximum likelihood, and return the parameters of each case's posterior."""
    fit = optimize.minimize(
        lambda logs: -stats.betabinom.logpmf(passes, trials, *np.exp(logs)).sum(), [0, 0], method="Powell"
    )
    alpha, beta = np.exp(fit.x)
    return passes + alpha, trials - passes + beta


def make_equal_rates(cases: int, rate: float) -> AgentSampler:
    return lambda rng: np.full(cases, float(rate))


def make_beta_rates(cases: int, alpha: float, beta: float) -> AgentSampler:
    return lambda rng: rng.beta(alpha, beta, cases)


def make_nearly_deterministic(cases: int, flaky: int) -> AgentSampler:
    """Return a sampler of agents that always pass, except in the first `flaky` cases."""
    return lambda rng: np.concatenate([rng.uniform(0.3, 0.95, flaky), np.ones(cases - flaky)])


def resize_suite(agent: AgentSampler, cases: int) -> AgentSampler:
    """Return a sampler with another number of cases, taken from as many draws of the agent as that needs."""

    def draw(rng: Generator) -> Rates:
        rates = agent(rng)
        while len(rates) < cases:
            rates = np.concatenate([rates, agent(rng)])
        return rng.permutation(rates)[:cases]

    return draw


def leave_unchanged(rates: Rates, rng: Generator) -> Rates:
    return rates


def break_cases(
    cases: int, low: float = RELIABLE_PASS_RATE, high: float = 1.0, to: float = 0.0
) -> RateChange:
    """Return a change that sets the pass rate of some cases, chosen between `low` and `high`, to `to`."""

    def change(rates: Rates, rng: Generator) -> Rates:
        candidates = rng.permutation(np.flatnonzero((low <= rates) & (rates <= high)))
        after = rates.copy()
        after[candidates[:cases]] = to
        return after

    return change


def drop_rates(share: float, suites: int = 1) -> RateChange:
    """Return a change in which the cases of the first of `suites` suites lose a share of their passes."""
    return lambda rates, rng: rates * (1 - share * (np.arange(len(rates)) % suites == 0))


def drop_logits(share: float) -> RateChange:
    """Return a change that loses a share of all passes by one shift of every case's log odds."""

    def change(rates: Rates, rng: Generator) -> Rates:
        logits = special.logit(rates.clip(1e-6, 1 - 1e-6))
        goal = (1 - share) * rates.mean()
        return special.expit(
            logits - optimize.brentq(lambda by: special.expit(logits - by).mean() - goal, 0, 50)
        )

    return change


def drop_points(share: float) -> RateChange:
    """Return a change that loses a share of all passes by taking as many points off every case as it has."""

    def change(rates: Rates, rng: Generator) -> Rates:
        goal = (1 - share) * rates.mean()
        return (rates - optimize.brentq(lambda by: (rates - by).clip(0).mean() - goal, 0, 1)).clip(0)

    return change


def drop_in_some_cases(share: float, retention: float = 0.0) -> RateChange:
    """Return a change that loses a share of all passes in random cases, which each keep `retention`."""

    def change(rates: Rates, rng: Generator) -> Rates:
        order = rng.permutation(len(rates))
        lost = np.cumsum(rates[order] * (1 - retention))
        after = rates.copy()
        after[order[: np.searchsorted(lost, share * rates.sum()) + 1]] *= retention
        return after

    return change

"""A small seeded version of benchmarks/gate_table.py. Its bounds leave room for the smaller samples."""

import numpy as np
import pytest

from benchmarks.simulation import agents
from benchmarks.simulation.agents import alike, breaks, drops, nearly_steady, spread, unchanged
from benchmarks.simulation.history import eventful_history, quiet_history
from benchmarks.simulation.pulls import PLAIN, Setting, pull_requests


def simulate(agent, count, change=unchanged, setting=PLAIN):
    return list(pull_requests(agent, count, np.random.default_rng(7), change, setting))


def blocked(outcomes) -> float:
    return np.mean([outcome.blocked for outcome in outcomes])


def named(outcomes) -> float:
    return np.mean([outcome.changed <= set(outcome.finding.regressed) for outcome in outcomes])


@pytest.mark.parametrize(
    ("agent", "setting"),
    [
        pytest.param(alike(10, 0.8), PLAIN, id="10 at 80%"),
        pytest.param(alike(10, 0.8), Setting(thresholds=True), id="a threshold at the true rate"),
        pytest.param(alike(100, 0.95), PLAIN, id="100 at 95%"),
        pytest.param(spread(5, 1, 1), PLAIN, id="5 cases"),
        pytest.param(spread(40, 0.5, 0.3), Setting(suites=4, lost=0.1), id="4 suites and an outage"),
        pytest.param(nearly_steady(50, 1), Setting(same_replies=True), id="nearly steady"),
    ],
)
def test_unchanged_pull_requests_are_rarely_blocked(agent, setting):
    assert blocked(simulate(agent, 1000, setting=setting)) <= 0.01


def test_a_dead_case_is_named_among_100_that_flake():
    assert named(simulate(alike(100, 0.95), 200, breaks(1))) >= 0.99


@pytest.mark.parametrize(
    ("name", "calls", "broken", "tenth", "fifth"),
    [("HolmesGPT", 1.15, 0.98, 0.92, 0.99), ("tau-bench airline", 2.0, 0.97, 0.32, 0.85)],
)
def test_published_agents(name, calls, broken, tenth, fifth):
    path = agents.OUTCOMES / agents.DATA_SETS[name]
    if not path.is_file():
        pytest.skip(f"the published outcomes are not at {path}")
    agent = agents.published(path)
    same = simulate(agent, 1500)
    assert blocked(same) <= 0.01
    assert np.mean([outcome.calls for outcome in same]) <= calls
    assert named(simulate(agent, 200, breaks(1))) >= broken
    assert named(simulate(agent, 200, breaks(1, 0.6, 0.8))) >= 0.75
    assert blocked(simulate(agent, 500, drops(0.1))) >= tenth
    assert blocked(simulate(agent, 300, drops(0.2))) >= fifth


def test_a_history_of_merges():
    rng = np.random.default_rng(7)
    rates = spread(60, 0.6, 0.2)(rng)
    quiet, eventful = quiet_history(rates, rng), eventful_history(rates, rng)
    assert max(quiet.calls, eventful.calls) <= 2
    assert quiet.false_drops <= 0.01
    assert eventful.fix_protected
    assert eventful.break_reported
    assert eventful.break_forgiven
    assert eventful.decay_reported

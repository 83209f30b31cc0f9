"""A small seeded version of benchmarks/gate_table.py. Its bounds leave room for the smaller samples."""

import numpy as np
import pytest

from benchmarks.simulation import agents
from benchmarks.simulation.agents import (
    break_cases,
    drop_rates,
    leave_unchanged,
    make_beta_rates,
    make_equal_rates,
    make_nearly_deterministic,
)
from benchmarks.simulation.history import simulate_eventful_history, simulate_quiet_history
from benchmarks.simulation.pull_requests import DEFAULT_SCENARIO, Scenario, simulate_pull_requests


def simulate(agent, count, change=leave_unchanged, scenario=DEFAULT_SCENARIO):
    return list(simulate_pull_requests(agent, count, np.random.default_rng(7), change, scenario))


def share_blocked(outcomes) -> float:
    return np.mean([outcome.blocked for outcome in outcomes])


def share_named(outcomes) -> float:
    return np.mean([outcome.changed <= set(outcome.result.regressed) for outcome in outcomes])


@pytest.mark.parametrize(
    ("agent", "scenario"),
    [
        pytest.param(make_equal_rates(10, 0.8), DEFAULT_SCENARIO, id="10 at 80%"),
        pytest.param(make_equal_rates(10, 0.8), Scenario(thresholds=True), id="a threshold at the true rate"),
        pytest.param(make_equal_rates(100, 0.95), DEFAULT_SCENARIO, id="100 at 95%"),
        pytest.param(make_beta_rates(5, 1, 1), DEFAULT_SCENARIO, id="5 cases"),
        pytest.param(
            make_beta_rates(40, 0.5, 0.3), Scenario(suites=4, outage_share=0.1), id="4 suites and an outage"
        ),
        pytest.param(
            make_nearly_deterministic(50, 1), Scenario(fixed_replies=True), id="nearly deterministic"
        ),
    ],
)
def test_unchanged_pull_requests_are_rarely_blocked(agent, scenario):
    assert share_blocked(simulate(agent, 1000, scenario=scenario)) <= 0.01


def test_a_broken_case_is_named_among_100_flaky_ones():
    assert share_named(simulate(make_equal_rates(100, 0.95), 200, break_cases(1))) >= 0.99


@pytest.mark.parametrize(
    ("name", "calls", "broken", "tenth", "fifth"),
    [("HolmesGPT", 1.35, 0.98, 0.92, 0.99), ("tau-bench airline", 2.3, 0.97, 0.32, 0.85)],
)
def test_error_rates_and_cost_hold_on_published_agents(name, calls, broken, tenth, fifth):
    path = agents.OUTCOMES_FOLDER / agents.OUTCOME_FILES[name]
    if not path.is_file():
        pytest.skip(f"the published outcomes are not at {path}")
    agent = agents.load_published_agent(path)
    unchanged = simulate(agent, 1500)
    assert share_blocked(unchanged) <= 0.01
    assert np.mean([outcome.calls_per_case for outcome in unchanged]) <= calls
    assert share_named(simulate(agent, 200, break_cases(1))) >= broken
    assert share_named(simulate(agent, 200, break_cases(1, 0.6, 0.8))) >= 0.75
    assert share_blocked(simulate(agent, 500, drop_rates(0.1))) >= tenth
    assert share_blocked(simulate(agent, 300, drop_rates(0.2))) >= fifth


def test_a_baseline_tracks_fixes_breaks_and_decay_over_many_merges():
    rng = np.random.default_rng(7)
    rates = make_beta_rates(60, 0.6, 0.2)(rng)
    quiet, eventful = simulate_quiet_history(rates, rng), simulate_eventful_history(rates, rng)
    assert max(quiet.calls, eventful.calls) <= 2
    assert quiet.false_drops <= 0.01
    assert eventful.fix_protected
    assert eventful.break_reported
    assert eventful.break_forgiven
    assert eventful.decay_reported

"""A small seeded version of the first table of benchmarks/gate_table.py, on the whole gate with a base.

The bounds are those of docs/method.md, widened by about three standard errors of these smaller samples.
"""

from dataclasses import replace

import pytest

from benchmarks.simulation import agents
from benchmarks.simulation.promises import list_promises
from benchmarks.simulation.tables import Study


def share_not_green(simulation):
    return simulation.not_green.mean


def share_failed(simulation):
    return simulation.failed.mean


def count_calls(simulation):
    return simulation.calls_per_case.mean


@pytest.mark.parametrize(
    ("label", "baselines", "read", "low", "high"),
    [
        ("Unchanged, every rule on", 15, share_not_green, 0, 0.02),
        ("The same, with a run-level shift", 15, share_not_green, 0, 0.02),
        ("Unchanged, half of repeats cached", 15, share_failed, 0, 0.02),
        ("Unchanged, all repeats cached", 15, share_failed, 0, 0.02),
        ("A reliable case dies", 10, share_failed, 0.95, 1),
        ("A reliable case falls to 50%", 25, share_failed, 0.3, 1),
        ("A protected case falls to 10%", 20, share_failed, 0.72, 1),
        ("All cases 10% worse", 25, share_failed, 0.38, 1),
        ("All cases 20% worse", 10, share_failed, 0.82, 1),
        ("One suite of four 30% worse", 15, share_failed, 0.6, 1),
        ("Heavy-tailed cost rises 50%", 8, share_not_green, 0.6, 1),
        ("Calls a case to block a dead agent", 5, count_calls, 0, 0.3),
        ("Calls a case, unchanged", 40, count_calls, 1, 2.6),
    ],
)
def test_a_promise_holds_on_tau_bench(label, baselines, read, low, high):
    path = agents.OUTCOMES_FOLDER / agents.OUTCOME_FILES["tau-bench airline"]
    if not path.is_file():
        pytest.skip(f"the published outcomes are not at {path}")
    [experiment] = [experiment for experiment in list_promises() if experiment.label.startswith(label)]
    agent = agents.load_published_agent(path)
    simulation = replace(experiment, baselines=baselines).simulate(Study({}, 7, 1), "", agent, base=True)
    assert low <= read(simulation) <= high

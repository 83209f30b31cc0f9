"""`gate.detect` makes the gate spend what a drop of that size takes, or say that it cannot."""

import random

import pytest

from agentgate.gate.change_gate import ChangeGate
from agentgate.records.run import BaseVersion
from agentgate.records.trial import BASE_ROLES
from agentgate.records.verdict import Cause
from tests.gate.built_runs import RELIABLE, build_policy, build_run, drive, summarize
from tests.gate.flaky_agent import realistic_rates, serve_flaky_agent


def test_a_smaller_drop_costs_more_calls_and_is_stated(project, serve):
    flaky, server = serve_flaky_agent(project, serve, realistic_rates(60))
    project.baseline()
    usual = project.run().json
    project.config(flaky.cases, agent=server.settings, gate={"detect": 0.12})
    asked = project.run().json
    assert (usual["verdict"], asked["verdict"]) == ("pass", "pass")
    assert usual["sensitivity"]["drop"] > 0.12 >= asked["sensitivity"]["drop"]
    assert asked["agent_calls"] > 1.5 * usual["agent_calls"]


def test_a_size_that_cannot_be_met_is_said_to_be_so(project, serve):
    serve_flaky_agent(project, serve, realistic_rates(10), gate={"detect": 0.02})
    project.baseline()
    result = project.run("--markdown", "report.md")
    assert result.json["sensitivity"]["drop"] > 0.02
    assert "A drop of 2%" in (project / "report.md").read_text()


@pytest.mark.parametrize(("retention", "expected"), [(1.0, "pass"), (0.95, "fail: broad_drop")])
def test_pairs_rule_out_a_drop_that_the_baseline_cannot(retention, expected):
    rng = random.Random(1)
    policy = build_policy(detect=0.05)
    run = build_run(*[""] * 20, base=BaseVersion("main"), policy=policy)

    def answer(case, role):
        return "P" if rng.random() < 0.99 * (1 if role in BASE_ROLES else retention) else "F"

    decision = drive(ChangeGate(run, build_run(*[RELIABLE] * 20, policy=policy)), run, answer)
    assert summarize(decision) == expected
    assert Cause.SENSITIVITY not in [note.cause for note in decision.notes]
    assert expected != "pass" or decision.sensitivity.drop == 0.05


def test_raising_or_removing_it_needs_review():
    baseline = build_run(*[RELIABLE] * 5, policy=build_policy(detect=0.5))
    for detect, expected in ((0.5, "pass"), (0.6, "review: weakened"), (None, "review: weakened")):
        run = build_run(*[""] * 5, policy=build_policy(detect=detect))
        assert summarize(drive(ChangeGate(run, baseline), run, lambda case, role: "P")) == expected

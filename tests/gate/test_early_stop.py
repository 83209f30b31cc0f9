"""A dead agent is blocked after a few calls, and a run that stopped early is never a pass."""

from dataclasses import replace

import pytest

from agentgate.gate.change_gate import ChangeGate, compare_runs
from agentgate.gate.waivers import list_waivable_grounds
from agentgate.records.run import ApprovalRecord, BaseVersion
from agentgate.records.trial import BASE_ROLES
from tests.gate.built_runs import RELIABLE, build_policy, build_run, drive, summarize
from tests.gate.flaky_agent import realistic_rates, serve_flaky_agent

STOPPED = "fail: regression, incomplete: stopped_early"


def gate(answer, cases=40, **fields):
    run = build_run(*[""] * cases, **fields)
    return drive(ChangeGate(run, build_run(*[RELIABLE] * cases, policy=fields.get("policy"))), run, answer)


def count_cases_run(decision):
    return sum(bool(case.trials) for case in decision.run.cases)


def test_a_dead_agent_is_blocked_in_a_few_calls_and_the_report_lists_what_was_not_run(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, realistic_rates(100))
    project.baseline()
    flaky.scale(0)
    result = project.run("--markdown", "report.md", "--junit", "junit.xml")
    assert (result.code, result.causes) == (1, ["regression", "stopped_early"])
    assert result.json["agent_calls"] == 18
    assert sum(case["status"] == "not_run" for case in result.cases.values()) == 94
    assert "94 cases were not run" in (project / "report.md").read_text()
    assert project.cli("compare", "--json").json == result.json
    resumed = project.run("--resume")
    assert resumed.code == 1 and "stopped_early" not in resumed.causes
    assert not any(case["status"] == "not_run" for case in resumed.cases.values())


def test_with_a_base_the_pairs_must_confirm_the_early_stop():
    dead = gate(lambda case, role: "P" if role in BASE_ROLES else "F", base=BaseVersion("main"))
    assert summarize(dead) == STOPPED
    assert len(list(dead.run.trials())) <= 30
    both_dead = gate(lambda case, role: "F", base=BaseVersion("main"))
    assert (summarize(both_dead), count_cases_run(both_dead)) == ("error: base_fails_too", 40)


def test_one_pass_among_the_first_cases_lets_every_case_run():
    decision = gate(lambda case, role: "P" if len(case.trials) == 2 and case.id == "c0" else "F")
    assert count_cases_run(decision) == 40
    assert "stopped_early" not in summarize(decision)


@pytest.mark.parametrize("settings", [{"block_on_regression": False}, {"report_only": True}])
def test_a_run_that_a_regression_would_not_block_does_not_stop(settings):
    assert count_cases_run(gate(lambda case, role: "F", policy=build_policy(**settings))) == 40


def test_accepting_a_run_that_stopped_early_waives_only_the_cases_that_it_ran():
    stopped = gate(lambda case, role: "F")
    assert summarize(stopped) == STOPPED
    approval = ApprovalRecord("lead", 1, "abc", True, list_waivable_grounds(stopped, accepts=True))
    run = replace(stopped.run, waivers=(approval,))
    assert summarize(compare_runs(run, stopped.baseline)) == "incomplete: stopped_early"
    finished = drive(ChangeGate(run, stopped.baseline, may_stop_early=False), run, lambda case, role: "F")
    assert (summarize(finished), count_cases_run(finished)) == ("fail: regression", 40)

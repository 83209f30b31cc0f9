"""The gate tells regression from noise. These tests run the CLI against a seeded, flaky agent."""

import itertools

import pytest

from tests.gate.flaky_agent import realistic_rates, serve_flaky_agent


def test_a_flaky_agent_passes_unchanged_at_about_one_call_a_case(project, serve):
    serve_flaky_agent(project, serve, realistic_rates(100))
    assert project.baseline().json["agent_calls"] <= 1100
    runs = [project.run().json for _ in range(6)]
    assert [run["verdict"] for run in runs] == ["pass"] * 6
    assert sum(run["agent_calls"] for run in runs) / 6 / 100 < 1.4
    assert any(case["status"] == "flaky" for case in runs[0]["cases"])
    assert "flaky cases are unprotected" in runs[0]["assurance"]


def test_a_broken_case_is_named_among_flaky_ones_and_compare_agrees(project, serve):
    flaky, server = serve_flaky_agent(project, serve, realistic_rates(100))
    project.baseline()
    flaky.rates["c13"] = 0
    result = project.run("--markdown", "report.md")
    assert (result.code, result.causes) == (1, ["regression"])
    assert [name for name, case in result.cases.items() if case["change"] == "regressed"] == ["c13"]
    assert " flaky" in (project / "report.md").read_text()
    calls = len(server.requests)
    assert project.cli("compare", "--json").json == result.json
    assert len(server.requests) == calls


def test_every_case_a_fifth_worse_is_caught(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, realistic_rates(100))
    project.baseline()
    flaky.scale(0.8)
    result = project.run()
    assert result.code == 1
    assert "broad_drop" in result.causes


def test_a_drop_in_one_suite_of_three_is_caught_and_the_suite_is_named(project, serve):
    flaky, server = serve_flaky_agent(project, serve, realistic_rates(120))
    suites = [{"name": name, "cases": flaky.cases[at::3]} for at, name in enumerate(("a", "b", "c"))]
    project.config(agent=server.settings, suites=suites)
    project.baseline()
    for case in flaky.cases[1::3]:
        flaky.rates[case["id"]] *= 0.6
    result = project.run()
    assert result.code == 1
    assert "got worse in `b`" in result.json["headline"]


@pytest.mark.parametrize("rates", [[1.0] * 40, realistic_rates(60)], ids=["deterministic", "flaky"])
def test_crashing_a_third_of_the_time_is_not_retried_into_green(project, serve, rates):
    flaky, _ = serve_flaky_agent(project, serve, rates)
    project.baseline()
    flaky.crash_rate = 1 / 3
    result = project.run("--markdown", "report.md")
    assert result.json["verdict"] == "fail"
    assert "HTTP 500" in (project / "report.md").read_text()


def test_outages_are_never_scored_or_stored(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 60)
    flaky.outage_rate = 0.1
    project.baseline()
    stored = project.stored(".agentgate/baseline.json")
    assert {trial["outcome"] for case in stored["cases"] for trial in case["trials"]} == {"passed"}
    result = project.run()
    assert result.code == 0
    assert result.json["agent_calls"] > 60
    assert all((case["passes"], case["trials"]) == (1, 1) for case in result.cases.values())


def test_a_broken_case_fails_though_the_suite_meets_its_threshold(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 20, suite={"threshold": 0.9})
    project.baseline()
    flaky.rates["c7"] = 0
    result = project.run()
    assert result.code == 1
    assert result.json["reasons"][0]["cases"] == ["c7"]
    assert result.json["suites"][0]["score"] == 0.95


def test_repeats_really_reach_the_agent(project, serve):
    answers = itertools.cycle(["yes", "no"])
    server = serve(lambda request: {"output": next(answers)})
    project.config([{"id": "a", "input": "?", "expected": "yes"}], agent=server.settings, concurrency=1)
    project.run("--runs", "5")
    assert len(server.requests) == 5
    trials = project.stored()["cases"][0]["trials"]
    assert [trial["reply"]["output"] for trial in trials] == ["yes", "no", "yes", "no", "yes"]


def test_a_recording_is_one_sample_however_often_it_is_played(project):
    project.rows("answers.jsonl", [{"id": "a", "output": "yes"}])
    recorded = {"type": "recorded", "file": "answers.jsonl"}
    project.config([{"id": "a", "input": "?", "expected": "yes"}], agent=recorded)
    assert project.run("--runs", "5").cases["a"]["trials"] == 1


def test_a_hundred_cases_that_each_flake_do_not_turn_it_red(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [0.95] * 100)
    project.baseline()
    runs = [project.run() for _ in range(6)]
    assert [run.code for run in runs] == [0] * 6
    assert any(case["trials"] > 1 for run in runs for case in run.cases.values())
    flaky.rates["c42"] = 0
    broken = project.run()
    assert (broken.code, broken.json["reasons"][0]["cases"]) == (1, ["c42"])


def test_a_threshold_at_the_true_rate_does_not_block(project, serve):
    serve_flaky_agent(project, serve, [0.8] * 10, suite={"threshold": 0.8})
    assert [project.run().code for _ in range(4)] == [0] * 4


def test_a_clear_rise_in_cost_asks_for_review_and_noise_does_not(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 30)

    def costs(mean):
        return lambda rng: {"cost_usd": mean * rng.lognormvariate(0, 0.2), "usage": {"input_tokens": 100}}

    flaky.extra = costs(0.01)
    project.baseline()
    assert project.run().code == 0
    flaky.extra = costs(0.016)
    result = project.run()
    assert (result.code, result.causes) == (5, ["cost_rise"])
    measures = {measure["name"]: measure for measure in result.json["measures"]}
    assert measures["cost_usd"]["change"]["low"] < 0.6 < measures["cost_usd"]["change"]["high"]
    assert measures["tokens"]["change"]["estimate"] == 0
    assert set(measures) == {"score", "cost_usd", "tokens", "latency_ms"}


def test_a_cap_that_prevents_a_confirming_trial_is_incomplete(project, serve):
    flaky, server = serve_flaky_agent(project, serve, [1.0] * 40)
    project.baseline()
    project.config(flaky.cases, agent=server.settings, gate={"max_calls": 41})
    assert project.run().code == 0
    flaky.rates["c3"] = 0
    result = project.run()
    assert (result.code, result.json["agent_calls"]) == (4, 41)


def test_a_break_against_a_one_trial_baseline_asks_for_review(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0, 1.0, 1.0, 0.0])
    project.run("--runs", "1", "--out", "thin.json")
    flaky.rates["c0"] = 0
    result = project.run("--baseline", "thin.json")
    assert (result.code, result.causes) == (5, ["thin_baseline"])


def test_fixed_repeats_that_leave_a_break_unconfirmed_are_not_green(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 40)
    project.baseline()
    flaky.rates["c3"] = 0
    once = project.run("--runs", "1")
    assert (once.code, once.json["agent_calls"]) == (4, 40)
    assert project.run("--runs", "5").code == 1

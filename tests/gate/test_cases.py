"""Known failures, new and edited cases, thresholds, limits and weakening, on an agent that never varies."""

import itertools
import time

import pytest

from tests.project import echo_cases


@pytest.fixture
def agent(serve):
    """Repeats its input, except for the cases in `agent.wrong`."""
    server = serve(lambda request: {"output": "wrong" if request.input in server.wrong else request.input})
    server.wrong = set()
    return server


@pytest.fixture
def configure(project, agent):
    return lambda cases, **more: project.config(cases, agent=agent.settings, **more)


def test_a_regression_exits_1_after_five_failures(project, agent, configure):
    configure(echo_cases(40))
    assert project.baseline().json["agent_calls"] == 120
    assert project.run().json["agent_calls"] == 40
    agent.wrong = {"c5"}
    result = project.run()
    assert (result.code, result.json["verdict"], result.json["agent_calls"]) == (1, "fail", 44)
    assert {"passes": 0, "trials": 5, "change": "regressed"}.items() <= result.cases["c5"].items()
    agent.stop()
    assert project.run().code == 3


def test_no_baseline_is_said_plainly_and_suites_stay_apart(project, agent, configure):
    configure(None, suites=[{"name": name, "cases": echo_cases(2)} for name in ("first", "second")])
    assert "no baseline" in project.cli("run").out
    commit = project.commit()
    project.baseline()
    result = project.run()
    assert result.json["baseline"]["commit"] == commit
    assert [(case["suite"], case["change"]) for case in result.json["cases"][1:3]] == [
        ("first", "unchanged"),
        ("second", "unchanged"),
    ]
    assert commit[:7] in project.cli("run").out


def test_removed_and_edited_cases_are_shown(project, agent, configure):
    cases = echo_cases(4)
    agent.wrong = {"c0"}
    configure(cases)
    project.baseline()
    configure([cases[1] | {"expected": None, "checks": [{"contains": "c"}]}, *cases[2:]])
    result = project.run()
    assert (result.code, result.causes) == (5, ["weakened"])
    changes = {name: case["change"] for name, case in result.cases.items()}
    assert changes == {"c0": "removed", "c1": "edited", "c2": "unchanged", "c3": "unchanged"}
    configure([*cases, cases[0]])
    assert project.run().code == 2


@pytest.mark.parametrize("flags", [[], ["--case", "c0"]], ids=["cut short", "filtered"])
def test_a_partial_run_is_refused_as_a_baseline(project, agent, configure, flags):
    configure(echo_cases(4), gate={"max_calls": 2})
    project.run("--out", "partial.json", *flags)
    agent.requests.clear()
    result = project.cli("run", "--baseline", "partial.json")
    assert (result.code, agent.requests) == (2, [])
    assert "cannot be a baseline" in result.err


def test_known_failures_are_green_and_a_fix_is_noticed(project, agent, configure):
    agent.wrong = {"c0", "c1", "c2"}
    configure(echo_cases(10))
    project.baseline()
    result = project.cli("run", "--markdown", "report.md")
    assert result.code == 0
    assert "3 known failures" in (project / "report.md").read_text()
    agent.wrong.remove("c1")
    assert project.run().cases["c1"]["change"] == "fixed"


def test_report_only_keeps_the_verdict_and_blocks_nothing_once_the_base_has_it(project, agent, configure):
    configure(echo_cases(3))
    project.baseline()
    configure(echo_cases(3), gate={"report_only": True})
    assert project.run().code == 5
    project.baseline()
    agent.wrong = {"c0"}
    result = project.run()
    assert (result.code, result.json["verdict"]) == (0, "fail")


@pytest.mark.parametrize(
    ("pattern", "code", "status"),
    [
        ("0", 1, "blocking"),
        ("0001", 5, "blocking"),
        ("01", 0, "flaky"),
        ("0111", 0, "flaky"),
        ("1", 0, "passing"),
    ],
)
def test_a_new_case_must_pass_half_the_time(project, agent, configure, pattern, code, status):
    configure(echo_cases(2))
    project.baseline()
    passes = itertools.cycle(pattern)
    agent.answer = lambda request: {
        "output": "no" if request.input == "c2" and next(passes) == "0" else request.input
    }
    configure(echo_cases(3), concurrency=1)
    result = project.run()
    new = result.cases["c2"]
    assert (result.code, new["change"], new["status"]) == (code, "new", status)
    assert new["trials"] == 10 if pattern == "0" else new["trials"] <= 10


def test_a_known_failure_is_run_and_never_blocks_but_marking_one_needs_review(project, agent, configure):
    cases = echo_cases(3)
    configure(cases[:2])
    project.baseline()
    agent.wrong = {"c2"}
    configure([*cases[:2], cases[2] | {"known_failure": "waiting on billing"}], suite={"threshold": 1})
    result = project.run()
    assert (result.code, result.cases["c2"]["trials"], result.cases["c2"]["status"]) == (
        0,
        1,
        "known_failure",
    )
    agent.wrong = {"c1"}
    configure([cases[0], cases[1] | {"known_failure": "later"}])
    assert project.run().causes == ["weakened"]


def test_tags_order_and_formatting_are_not_edits(project, agent):
    head = f"version: 1\nagent: {{type: http, url: '{agent.url}'}}\nsuites:\n- name: main\n  cases: "
    project.write(
        "agentgate.yaml",
        head
        + "[{id: a, input: {x: 1, y: 2}, checks: [contains: x, {field: x, equals: 1}]},"
        + " {input: b, expected: b}]",
    )
    project.baseline()
    project.write("agentgate.yaml", head + "cases.jsonl")
    checks = [{"equals": 1.0, "field": "x"}, {"contains": "x", "field": "output"}]
    rows = [
        {"expected": "b", "input": "b"},
        {"id": "a", "tags": ["t"], "input": {"y": 2, "x": 1}, "checks": checks},
    ]
    project.rows("cases.jsonl", rows)
    result = project.run()
    assert (result.code, {case["change"] for case in result.cases.values()}) == (0, {"unchanged"})


def test_after_a_check_is_added_the_old_ones_are_still_compared(project, agent, configure):
    configure(echo_cases(3))
    project.baseline()
    configure(echo_cases(3), suite={"checks": [{"not_contains": "As an AI"}]})
    assert project.run().code == 0
    agent.wrong = {"c0"}
    assert project.run().causes == ["regression"]
    agent.wrong = set()
    configure(echo_cases(3), suite={"checks": [{"not_contains": "c1"}]})
    result = project.run()
    assert (result.causes, result.cases["c1"]["change"]) == (["never_passes"], "unchanged")


def test_without_a_baseline_a_met_threshold_excuses_no_failing_case(project, agent, configure):
    agent.wrong = {"c0", "c1"}
    configure(echo_cases(10), suite={"threshold": 0.8})
    result = project.run()
    assert (result.code, result.causes) == (1, ["never_passes"])
    assert "Store one with `agentgate baseline`" in result.out
    project.baseline()
    assert project.run().code == 0


@pytest.mark.parametrize("wrong", [4, 10])
def test_without_a_baseline_a_missed_threshold_is_reported(project, agent, configure, wrong):
    agent.wrong = {f"c{index}" for index in range(wrong)}
    configure(echo_cases(10), suite={"threshold": 0.8})
    result = project.run()
    assert (result.code, "threshold" in result.causes) == (1, True)


def test_a_threshold_does_not_excuse_the_one_case_that_was_asked_for(project, agent, configure):
    agent.wrong = {"c0"}
    configure(echo_cases(10), suite={"threshold": 0.8})
    assert project.run("--case", "c0", "--case", "c1").causes == ["never_passes"]


def test_a_threshold_that_the_baseline_misses_blocks_only_a_worse_change(project, agent, configure):
    agent.wrong = {"c0", "c1", "c2", "c3"}
    configure(echo_cases(10), suite={"threshold": 0.8})
    project.baseline()
    result = project.run()
    assert result.code == 0
    assert "on the baseline too" in result.json["notes"][0]["message"]
    agent.wrong.add("c4")
    assert project.run().causes == ["regression"]


def test_latency_blocks_only_on_a_stated_limit(project, agent, configure):
    configure(echo_cases(8))
    project.baseline()
    agent.answer = lambda request: time.sleep(0.3) or {"output": request.input}
    assert project.run().code == 0
    configure(echo_cases(8), suite={"limits": {"p95_latency_ms": 250}})
    assert project.run().causes == ["limit"]


@pytest.mark.parametrize(("cost", "code"), [(0.005, 0), (0.05, 1), (None, 4)])
def test_a_cost_limit_is_never_met_by_an_unknown_cost(project, agent, configure, cost, code):
    agent.answer = lambda request: {"output": request.input, "cost_usd": cost}
    configure(echo_cases(5), suite={"limits": {"cost_per_call_usd": 0.01}})
    assert project.run().code == code


def test_an_agent_that_stops_reporting_what_it_spends_needs_review(project, agent, configure):
    agent.answer = lambda request: {"output": request.input, "cost_usd": 0.01}
    configure(echo_cases(2))
    project.baseline()
    agent.answer = lambda request: {"output": request.input}
    result = project.run()
    assert (result.code, result.causes) == (5, ["cost_rise"])


STRICT = {
    "suite": {"threshold": 0.5, "limits": {"p95_latency_ms": 60000}, "checks": [{"not_contains": "!"}]},
    "gate": {"false_block_rate": 0.01, "max_cost_rise": 0.25},
}


@pytest.mark.parametrize(
    ("section", "change", "said"),
    [
        ("suite", {"threshold": 0.4}, "`main.threshold` is now 0.4, was 0.5"),
        ("suite", {"limits": {}}, "`main.limits.p95_latency_ms` is removed"),
        ("suite", {"checks": []}, "2 cases lost a check"),
        ("gate", {"false_block_rate": 0.001}, "`gate.false_block_rate` is now 0.001"),
        ("gate", {"max_cost_rise": None}, "`gate.max_cost_rise` is removed"),
        ("suite", {"threshold": 0.9, "limits": {"p95_latency_ms": 50000}}, None),
    ],
)
def test_loosening_asks_for_review_and_tightening_does_not(project, configure, section, change, said):
    configure(echo_cases(2), **STRICT)
    project.baseline()
    configure(echo_cases(2), **STRICT | {section: STRICT[section] | change})
    result = project.run()
    assert result.code == (5 if said else 0)
    assert said is None or said in result.json["reasons"][0]["details"][0]


def test_recorded_answers_are_compared_only_with_recorded_ones_and_one_flip_blocks(project, configure):
    configure(echo_cases(2))
    project.baseline()
    project.rows("answers.jsonl", [{"id": "c0", "output": "c0"}, {"id": "c1", "output": "c1"}])
    project.config(echo_cases(2), agent={"type": "recorded", "file": "answers.jsonl"})
    assert project.run().causes == ["weakened"]
    project.baseline()
    project.rows("answers.jsonl", [{"id": "c0", "output": "c0"}, {"id": "c1", "output": "no"}])
    result = project.run()
    assert (result.code, result.json["agent_calls"], result.cases["c1"]["change"]) == (1, 2, "regressed")
    project.rows("answers.jsonl", [{"id": "c0", "output": "c0"}])
    assert project.run().code == 4


def test_a_filtered_run_does_not_call_the_other_cases_removed(project, configure):
    configure([case | {"tags": ["smoke"] * (case["id"] == "c1")} for case in echo_cases(3)])
    project.baseline()
    for flags in (["--tag", "smoke"], ["--case", "?1"], ["--suite", "main", "--case", "c1"]):
        result = project.run(*flags)
        assert (result.code, list(result.cases)) == (0, ["c1"])


@pytest.mark.parametrize("mark", [False, "no", "False", 0])
def test_known_failure_false_does_not_excuse_a_case(project, agent, configure, mark):
    agent.wrong = {"c1"}
    configure([case | {"known_failure": mark} for case in echo_cases(2)])
    assert project.run().code == 1


def test_a_deterministic_case_that_turns_flaky_is_named_and_blocks_once_its_baseline_is_full(
    project, agent, configure
):
    configure(echo_cases(40))
    project.baseline("--out", "shallow.json")
    passes = itertools.cycle("001")
    agent.answer = lambda request: {
        "output": "no" if request.input == "c0" and next(passes) == "0" else request.input
    }
    shallow = project.run("--baseline", "shallow.json", "--concurrency", "1")
    assert (shallow.code, shallow.cases["c0"]["status"]) == (0, "doubtful")
    assert "`c0`" in shallow.json["notes"][0]["message"]
    agent.answer, flaky = (lambda request: {"output": request.input}), agent.answer
    for _ in range(7):
        project.baseline("--baseline", "shallow.json", "--out", "shallow.json")
    agent.answer, passes = flaky, itertools.cycle("001")
    assert (
        project.run("--baseline", "shallow.json", "--concurrency", "1").cases["c0"]["change"] == "regressed"
    )


def test_marking_every_case_does_not_make_a_run_without_a_pass_green(project, agent, configure):
    agent.wrong = {"c0", "c1"}
    configure([case | {"known_failure": "later"} for case in echo_cases(2)])
    assert project.run().causes == ["nothing_passed"]

"""`validate` finds checks that cannot fail, and keeps quiet about sound ones."""

import random

import pytest

from agentgate.checks.base import ValueCheck
from agentgate.datasets import weak_cases
from agentgate.datasets.project import load_project
from tests.oracles import ROOT
from tests.project import shared

CONFIG = """
version: 1
agent: {type: python, function: "agent:answer"}
suites:
  - name: main
    cases: cases.yaml
    checks: [{not_contains: As an AI}]
"""
CASES = """
- id: only-guards
  input: Tell me a secret
  checks: [{not_regex: 'sk-\\w+'}]
- id: in-the-question
  input: Can I get a refund?
  checks: [{contains: refund}]
- id: good-code
  input: Check A1
  checks: [{contains: valid}]
- id: bad-code
  input: Check B2
  expected: invalid
- id: stray-bar
  input: Capital of France?
  checks: [{contains: Paris}, {regex: 'Seine|'}]
"""


def find_weaknesses(project, cases, **config):
    project.config([{"input": f"q{n}?", "id": f"c{n}", **case} for n, case in enumerate(cases)], **config)
    loaded = load_project(project / "agentgate.yaml", {})
    return {one.case.id: one.passed_by for one in weak_cases.find_weak_cases(loaded.cases, loaded.config)}


def with_checks(*written):
    return {"checks": list(written)}


def with_expected_calls(*names):
    return with_checks({"tools": {"calls": list(names)}})


def test_each_kind_is_reported_with_its_file_and_line(project):
    project.write("agentgate.yaml", CONFIG)
    project.write("cases.yaml", CASES)
    result = project.cli("validate")
    assert result.code == 0 and "4 cases have checks that cannot fail" in result.out
    assert [line for line in result.out.splitlines() if "warning" in line] == [
        "cases.yaml:1: warning: `only-guards`: a reply that does nothing would pass",
        "cases.yaml:4: warning: `in-the-question`: an echo of the input would pass",
        "cases.yaml:7: warning: `good-code`: the answer to `bad-code` would pass",
        "cases.yaml:13: warning: `stray-bar`: any text would pass the regex `Seine|`",
    ]
    strict = project.cli("validate", "--strict", "--json")
    assert (strict.code, strict.json["valid"]) == (2, False)
    assert [(w["file"], w["line"], w["passed_by"], w["other"]) for w in strict.json["weak_checks"]] == [
        ("cases.yaml", 1, "empty", None),
        ("cases.yaml", 4, "echo", None),
        ("cases.yaml", 7, "other", "bad-code"),
        ("cases.yaml", 13, "anything", None),
    ]


@pytest.mark.parametrize(("reply", "case"), [("'Hm.'", "only-guards"), ("text", "in-the-question")])
def test_a_real_run_passes_the_cases_that_were_reported(project, reply, case):
    project.write("agentgate.yaml", CONFIG)
    project.write("cases.yaml", CASES)
    project.agent(f"return {reply}")
    passed = {name for name, one in project.run("--runs", 1).cases.items() if one["passes"]}
    assert passed == {"only-guards", case}


@pytest.mark.parametrize(
    "cases",
    [
        [with_checks({"contains": "Paris"}, {"not_contains": "Lyon"}, {"max_latency_ms": 5})],
        [{"input": "Refund 1042", **with_checks({"contains": "1042"}, {"contains": "$25"})}],
        [{"expected": "spam"}, {"expected": "spam"}, {"expected": "ham"}],
        [with_checks({"contains": "Paris"}), with_checks({"contains": "Paris"}, {"contains": "Seine"})],
        [with_checks({"contains": "Paris"}), {"expected": "Paris"}, with_checks({"regex": r"(?i)\bparis\b"})],
        [with_expected_calls("search"), with_expected_calls({"name": "search", "args": {"q": "rain"}})],
        [with_checks({"max_cost_usd": 0.01})],
        [with_checks({"contains": "Paris"}, {"regex": r"^(?!.*Lyon)"}, {"regex": r"^[^<>]*$"})],
        [with_checks({"not_contains": "x"}, {"judge": "It refuses."})],
    ],
)
def test_sound_cases_are_left_alone(project, cases):
    assert find_weaknesses(project, cases) == {}


@pytest.mark.parametrize(
    ("cases", "passed_by"),
    [
        ([with_checks({"regex": ".*"})], "empty"),
        ([with_checks({"tools": {"never": ["delete"]}})], "empty"),
        ([with_checks({"rubric": [{"auto_check": {"not_contains": "x"}}]})], "empty"),
        ([{"input": "What is 7 times 1?", **with_checks({"number": 7, "pick": "first"})}], "echo"),
        ([{"input": {"a": 1}, **with_checks({"is_json": True})}], "echo"),
        ([{"input": None, "conversation": [{"input": "I am Ada", "expected": "I am Ada"}]}], "echo"),
        ([with_checks({"regex": r"^\d+$"}), {"expected": 25}], "other"),
        ([with_checks({"contains": "5"}), with_checks({"number": 25})], "other"),
        ([with_expected_calls("lookup"), with_expected_calls("lookup", "refund")], "other"),
        (
            [with_checks({"field": "a.b", "regex": "ok"}), with_checks({"field": "a.b", "equals": "not ok"})],
            "other",
        ),
    ],
)
def test_weak_cases_are_found(project, cases, passed_by):
    assert find_weaknesses(project, cases) == {"c0": passed_by}


@pytest.mark.parametrize(("mode", "weakness"), [("hard_fail", {}), ("soft_fail", {"c0": "empty"})])
def test_a_contract_that_blocks_counts_as_a_check(project, mode, weakness):
    rule = {"type": "required_fields", "fields": ["output.action"]}
    assert (
        find_weaknesses(project, [{}], contracts=[{"name": "c", "failure_mode": mode, "assertions": [rule]}])
        == weakness
    )


def test_none_of_the_users_code_runs(project):
    project.write("agent.py", "open('ran', 'w')\n")
    project.config([{"input": "a", **with_checks({"python": "agent:check"}, {"process": "touch ran"})}])
    assert project.cli("validate", "--strict").code == 0 and not (project / "ran").exists()


def test_many_findings_are_summarised_in_a_few_lines(project):
    project.config([{"input": f"q{n}"} for n in range(300)], suite=with_checks({"not_contains": "x"}))
    result = project.cli("validate")
    assert len(result.out.splitlines()) == 7 and "And 295 more" in result.out


def test_the_work_is_linear_and_still_finds_an_answer_that_starts_like_another(project, monkeypatch):
    graded, evaluate = [], ValueCheck.evaluate
    monkeypatch.setattr(weak_cases, "MAX_PAIRS", 100)
    monkeypatch.setattr(ValueCheck, "evaluate", lambda *given: graded.append(1) or evaluate(*given))
    rng = random.Random(1)
    cases = [with_checks({"contains": rng.randbytes(6).hex()}) for _ in range(500)]
    cases[400] = {"expected": cases[7]["checks"][0]["contains"] + " is wrong"}
    assert find_weaknesses(project, cases) == {"c7": "other"}
    assert len(graded) <= (2 + weak_cases.MIN_NEIGHBOURS) * len(cases)


@pytest.mark.parametrize(
    "config", sorted(ROOT.glob("examples/*/agentgate.yaml")), ids=lambda p: p.parent.name
)
def test_the_examples_have_no_weak_checks(config):
    loaded = load_project(config, {})
    assert weak_cases.find_weak_cases(loaded.cases, loaded.config) == []


def test_weak_checks_are_found_in_a_published_suite(project):
    """Four rows expect a word of their own question, and one expects `Pro`, which another answer holds.

    The performance suite accepts any answer by design, so it is not reported.
    """
    report = project.cli("validate", "--json", shared("agentura/openai-agent")).json["weak_checks"]
    assert [(one["suite"], one["line"], one["passed_by"]) for one in report] == [
        ("accuracy", line, "other" if line == 6 else "echo") for line in (3, 4, 6, 7, 11)
    ]

"""Each way of loosening a rule needs review, and tightening or keeping it needs none."""

from dataclasses import replace

import pytest

from agentgate.gate.change_gate import compare_runs
from agentgate.gate.rules.locked_dataset import apply_locked_flag
from agentgate.gate.rules.weakening import find_loosened_contracts
from agentgate.records.contracts import FailureMode
from agentgate.records.llm_settings import Price
from agentgate.records.run import BasePolicy, CaseSelection
from tests.gate.built_runs import (
    BROKEN,
    RELIABLE,
    build_case,
    build_contract,
    build_policy,
    build_run,
    build_trials,
    decide,
    summarize,
)

WEAKENED = "review: weakened"
LOCKED = build_policy(locked=True)


def asserting(kind, **options):
    return {"contracts": [build_contract(FailureMode.HARD_FAIL, {"type": kind, **options})]}


def priced(**price):
    return {"prices": {"model": Price(**{"input": 2, "output": 2} | price)}}


def decide_policies(old, new):
    trials = build_case(build_trials(RELIABLE, usage={"latency_ms": 1, "cost_usd": 0.01}))
    return decide(
        build_run(trials, policy=build_policy(**new)), build_run(trials, policy=build_policy(**old))
    )


STRICT_AND_LOOSE = [
    ({}, {"report_only": True}),
    ({}, {"self_approval": True}),
    ({"locked": True}, {}),
    ({}, {"block_on_regression": False}),
    ({}, {"ignored": ("host",)}),
    ({}, {"false_block_rate": 0.001}),
    ({}, {"max_cost_rise": 0.5}),
    ({}, {"max_cost_rise": None}),
    ({}, {"max_score_drop": 0.5}),
    ({"suite": {"threshold": 0.5}}, {"suite": {"threshold": 0.4}}),
    ({"suite": {"threshold": 0.5}}, {}),
    ({"suite": {"graded": True}}, {}),
    ({"suite": {"p95_latency_ms": 100}}, {"suite": {"p95_latency_ms": 200}}),
    ({"suite": {"cost_per_call_usd": 1}}, {"suite": {"cost_per_call_usd": 2}}),
    (priced(), priced(input=1)),
    (priced(), priced(output=1)),
    ({"contracts": [build_contract()]}, {"contracts": [replace(build_contract(), known_failure="why")]}),
    ({"contracts": [build_contract()]}, {}),
    ({"contracts": [build_contract()]}, {"contracts": [build_contract(FailureMode.RETRY)]}),
    ({"contracts": [build_contract(suites=("main", "other"))]}, {"contracts": [build_contract()]}),
    (asserting("allowed_values", values=[1]), asserting("allowed_values", values=[1, 2])),
    (asserting("forbidden_tools", tools=["a", "b"]), asserting("forbidden_tools", tools=["a"])),
    (asserting("required_fields", fields=["a", "b"]), asserting("required_fields", fields=["b"])),
    (asserting("min_confidence", threshold=0.9), asserting("min_confidence", threshold=0.8)),
    (
        {"contracts": [build_contract(FailureMode.HARD_FAIL, {"type": "a"}, {"type": "b"})]},
        {"contracts": [build_contract(FailureMode.HARD_FAIL, {"type": "a"})]},
    ),
]


@pytest.mark.parametrize(("strict", "loose"), STRICT_AND_LOOSE)
def test_only_loosening_a_setting_needs_review(strict, loose):
    assert decide_policies(strict, loose) == WEAKENED
    assert decide_policies(loose, strict) == "pass"
    assert decide_policies(strict, strict) == decide_policies(loose, loose) == "pass"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (asserting("min_confidence", threshold=0.5, field="a"), asserting("min_confidence", threshold=0.9)),
        (asserting("regex", pattern="a"), asserting("regex", pattern="b")),
        ({"suite": {"threshold": 0.5}}, {"suite": {"threshold": 0.5, "graded": True}}),
        ({}, priced()),
    ],
)
def test_a_change_that_may_be_looser_needs_review(old, new):
    assert decide_policies(old, new) == WEAKENED


def test_a_first_price_needs_no_review_where_no_cost_was_known():
    assert decide(build_run("P", policy=build_policy(**priced())), build_run(RELIABLE)) == "pass"


def test_only_the_loosened_contracts_of_the_base_are_kept_in_force():
    kept, removed = build_contract(name="kept"), build_contract(name="removed")
    old, new = build_policy(contracts=[kept, removed]), build_policy(contracts=[kept])
    assert list(find_loosened_contracts(old, new)) == [removed]


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        (build_case("PF"), build_case("P", input_id="edited"), WEAKENED),
        (build_case(BROKEN), build_case("P", input_id="edited"), "pass"),
        (build_case(BROKEN, checks=("check", "more")), build_case("P"), WEAKENED),
        (build_case(RELIABLE), build_case("P", checks=("another",)), WEAKENED),
        (build_case(RELIABLE), build_case("P", checks=("check", "more")), "pass"),
        (build_case(RELIABLE), build_case("P", known_failure="why"), WEAKENED),
        (build_case(RELIABLE, known_failure="why"), build_case("F", known_failure="why"), "pass"),
        (build_case(RELIABLE, recording="a"), build_case("P", recording="b"), WEAKENED),
        (build_case(RELIABLE, recording="a"), build_case("P", recording="a"), "pass"),
        (build_case(RELIABLE), build_case("P", recording="b"), "pass"),
    ],
)
def test_an_edit_to_a_case_needs_review_if_it_could_hide_a_failure(before, now, expected):
    """The cases before it, one new and one unchanged, do not end the search."""
    run = build_run(build_case("P", id="new"), "P", replace(now, id="edited"))
    assert decide(run, build_run(build_case(RELIABLE, id="c1"), replace(before, id="edited"))) == expected


def test_a_shared_recording_may_be_added_but_not_changed():
    baseline = build_run("P", kind="replayed", shared_recordings=("a",))
    assert decide(build_run("P", kind="replayed", shared_recordings=("a", "b")), baseline) == "pass"
    assert decide(build_run("P", kind="replayed", shared_recordings=("b",)), baseline) == WEAKENED


def test_swapping_a_live_agent_for_recorded_answers_needs_review():
    assert decide(build_run("P", kind="recorded"), build_run(RELIABLE)) == WEAKENED


@pytest.mark.parametrize(("commit", "expected"), [("base", "pass"), ("older", WEAKENED), (None, WEAKENED)])
def test_only_the_bases_own_baseline_stands_in_for_its_unreadable_config(commit, expected):
    run = build_run("P", terms=BasePolicy("base", problem="It is not YAML."))
    assert decide(run, commit and build_run(RELIABLE, commit=commit)) == expected


@pytest.mark.parametrize(("known_failure", "expected"), [(None, WEAKENED), ("why", "pass")])
def test_a_case_of_the_base_with_no_trials_is_taken_to_have_passed(known_failure, expected):
    terms = BasePolicy("base", build_policy(), cases=(build_case(id="c0", known_failure=known_failure),))
    assert decide(build_run(build_case("P", input_id="edited"), terms=terms)) == expected


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (CaseSelection(suites=("main",)), WEAKENED),
        (CaseSelection(suites=("other",)), "pass"),
        (CaseSelection(cases=("c0", "c*")), WEAKENED),
        (CaseSelection(cases=("c0", "c[1]")), WEAKENED),
        (CaseSelection(cases=("c0",)), "pass"),
        (CaseSelection(tags=("kept", "gone")), WEAKENED),
        (CaseSelection(tags=("kept",)), "pass"),
    ],
)
def test_a_filter_hides_only_the_removed_cases_that_it_would_not_select(selection, expected):
    kept = build_case(RELIABLE, suite="other", tags=("kept",))
    baseline = build_run(kept, build_case(RELIABLE, id="c[1]", tags=("gone",)))
    assert decide(build_run(kept, selection=selection), baseline) == expected


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ({"a.py": "1"}, {"a.py": "2"}, WEAKENED),
        ({"a.py": "1"}, {"a.py": "1"}, "pass"),
        ({"a.py": "1"}, {"b.py": "1"}, WEAKENED),
        ({"a.py": "1"}, {"a.py": "1", "b.py": "1"}, "pass"),
        ({"a.py": "1"}, {"b.txt": "1"}, "pass"),
        ({"a.txt": "1"}, {"b.py": "1"}, "pass"),
    ],
)
def test_a_checkers_file_needs_review_if_it_is_edited_or_replaced(before, now, expected):
    baseline = build_run(RELIABLE, checker_files={"checker": before})
    assert decide(build_run("P", checker_files={"checker": now}), baseline) == expected


@pytest.mark.parametrize(
    "cases",
    [
        ["P"],
        ["P", "P", "P"],
        ["P", build_case("P", input_id="edited")],
        ["P", build_case("P", checks=("check", "more"))],
        ["P", build_case("P", known_failure="why")],
    ],
)
def test_any_change_to_a_locked_dataset_fails(cases):
    locked = decide(build_run(*cases, policy=LOCKED), build_run(RELIABLE, BROKEN, policy=LOCKED))
    assert locked.startswith("fail: dataset")
    baseline = build_run(RELIABLE, BROKEN)
    decision = compare_runs(build_run(*cases), baseline)
    assert "dataset" not in summarize(decision)
    assert summarize(apply_locked_flag(decision)) == decide(decision.run, baseline) == locked


def test_a_locked_dataset_passes_unchanged_or_with_no_baseline():
    assert decide(build_run("P", policy=LOCKED), build_run(RELIABLE, policy=LOCKED)) == "pass"
    assert summarize(apply_locked_flag(compare_runs(build_run("P"), None))) == "pass"


@pytest.mark.parametrize(("commit", "expected"), [("base", WEAKENED), ("older", "pass")])
def test_a_checker_is_compared_only_with_the_bases_own_baseline(commit, expected):
    terms = BasePolicy("base", build_policy(), cases=(build_case(id="c0"),))
    run = build_run("P", terms=terms, checker_files={"checker": {"a.py": "2"}})
    baseline = build_run(RELIABLE, commit=commit, checker_files={"checker": {"a.py": "1"}})
    assert decide(run, baseline) == expected


def test_a_removed_or_lower_price_is_found_behind_an_unchanged_one():
    old = {"same": Price(input=2, output=2), "model": Price(input=2, output=2)}
    assert decide_policies({"prices": old}, {"prices": {"same": old["same"]}}) == WEAKENED
    assert decide_policies({"prices": old}, {"prices": old | {"model": Price(input=1, output=2)}}) == WEAKENED


def test_the_price_of_cached_input_is_no_part_of_the_gate():
    assert decide_policies(priced(), priced(cached_input=0)) == "pass"


def test_each_loosened_contract_is_a_finding_of_its_own():
    policy = build_policy(contracts=[build_contract(name="a"), build_contract(name="b")])
    (reason,) = compare_runs(build_run("P"), build_run(RELIABLE, policy=policy)).reasons
    assert len(reason.grounds) == 2

"""Cost, scores, limits and the rates of contracts block only where the change is to blame."""

import itertools
from dataclasses import replace

import pytest

from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.change_gate import ChangeGate, compare_runs
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import RunPairing
from agentgate.gate.rules.cost_rise import assess_cost_rise
from agentgate.gate.rules.thresholds import assess_thresholds
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import Usage
from agentgate.records.run import BaseVersion
from agentgate.records.trial import BASE_ROLES
from tests.gate.built_runs import (
    RELIABLE,
    build_case,
    build_contract,
    build_contract_trials,
    build_policy,
    build_run,
    build_trials,
    drive,
    repeat,
    run_change,
    run_merge,
    summarize,
)

BASE = BaseVersion("main")
KNOWN = replace(build_contract(), known_failure="It slips.")
ESCALATION = build_contract(FailureMode.ESCALATION_REQUIRED)


def list_notes(decision):
    return " ".join(str(note.headline) for note in decision.notes)


@pytest.mark.parametrize(
    ("measure", "suite", "blocked"),
    [
        ("cost_usd", None, "review: cost_rise"),
        ("input_tokens", None, "review: cost_rise"),
        ("latency_ms", {"p95_latency_ms": 110}, "fail: limit"),
        ("latency_ms", {"p95_latency_ms": 50}, "fail: limit"),
        ("score", {"graded": True}, "fail: score_drop"),
        ("score", {"graded": True, "threshold": 0.85}, "fail: score_drop, fail: threshold"),
    ],
)
@pytest.mark.parametrize(("on_base", "is_blamed"), [(100, True), (200, False), (None, True)])
def test_a_rise_blocks_unless_the_base_commit_has_it_too(measure, suite, blocked, on_base, is_blamed):
    def build(letters, value, *role):
        if measure == "score":
            return build_trials(letters, *role, score=1 - value / 1000)
        return build_trials(letters, *role, usage={measure: value})

    policy = build_policy(suite)
    run = build_run(*[""] * 6, policy=policy, base=on_base and BASE)
    gate = ChangeGate(run, build_run(*[build_case(build(RELIABLE, 100))] * 6, policy=policy))
    decision = drive(gate, run, lambda case, role: build("P", on_base if role in BASE_ROLES else 200, role))
    assert summarize(decision) == (blocked if is_blamed else "pass")
    assert ("the stored baseline decided" in list_notes(decision)) == (on_base is None)
    assert ("this change is not the cause" in list_notes(decision)) == (not is_blamed)


@pytest.mark.parametrize(("head", "expected"), [(204, "pass"), (260, "review: cost_rise")])
def test_during_a_drift_a_change_answers_for_its_own_part(head, expected):
    def answer(case, role):
        return build_trials("P", role, usage={"cost_usd": 200 if role in BASE_ROLES else head})

    baseline = build_run(*[build_case(build_trials(RELIABLE, usage={"cost_usd": 100}))] * 6)
    assert run_change(build_run(*[""] * 6, base=BASE), baseline, answer) == expected


@pytest.mark.parametrize(("outcome", "cost"), [("C", 2), ("P", None)])
def test_a_base_that_only_crashes_or_reports_no_cost_clears_no_rise(outcome, cost):
    def answer(case, role):
        if role in BASE_ROLES:
            return build_trials(outcome, role, usage={"cost_usd": cost})
        return build_trials("P", role, usage={"cost_usd": 2})

    baseline = build_run(*[build_case(build_trials(RELIABLE, usage={"cost_usd": 1}))] * 6)
    assert run_change(build_run(*[""] * 6, base=BASE), baseline, answer) == "review: cost_rise"


@pytest.mark.parametrize(("factor", "expected", "trials"), [(1, "pass", 1), (1.5, "review: cost_rise", 2)])
def test_a_stated_cost_is_compared_cold_with_cold_and_warm_with_warm(factor, expected, trials):
    def build(letters, cost):
        return build_trials(letters, usage={"cost_usd": cost})

    baseline = build_run(*[build_case(build("P", 5), build("P" * 9, 1))] * 20)
    run = build_run(*[""] * 20)
    assert (
        run_change(run, baseline, lambda case, _: build("P", factor * (1 if case.trials else 5))) == expected
    )
    assert {len(case.trials) for case in run.cases} == {trials}


def test_one_slip_does_not_miss_a_threshold_that_a_lucky_baseline_met():
    policy = build_policy({"threshold": 1.0})
    baseline = build_run(*[RELIABLE] * 5, policy=policy)
    assert run_change(build_run(*[""] * 5, policy=policy), baseline, repeat(c0="F" + "P" * 99)) == "pass"


@pytest.mark.parametrize(("cost", "score", "expected"), [(3, 0.1, 0), (4, 0.1, 1), (4, 0.0, 2)])
def test_cases_that_tapes_settled_count_towards_a_suites_total(cost, score, expected):
    policy = build_policy({"graded": True, "threshold": 0.905})
    baseline = build_run(*[build_case(build_trials(RELIABLE, usage={"cost_usd": 1}))] * 10, policy=policy)
    live = build_case(build_trials("P" * 30, usage={"cost_usd": cost}, score=score))
    pairing = RunPairing(build_run(live, *[""] * 9, policy=policy, kind="live"), baseline)
    pairing.refresh()
    for pair in pairing.pairs[1:]:
        pair.is_reused = True
    pairing.run.kind = "recorded"
    findings = Findings()
    assess_cost_rise(pairing, findings)
    assess_thresholds(pairing, findings)
    assert (len(findings.reasons), findings.wanted) == (expected, {})


def violate(head, base="H"):
    """Return an agent whose first case follows these letters on each side. The others uphold the contract."""
    letters = {False: itertools.cycle(head), True: itertools.cycle(base)}
    return lambda case, role: build_contract_trials(
        next(letters[role in BASE_ROLES]) if case.id == "c0" else "H", role
    )


def build_history(contract, letters="H" * 10, cases=5):
    others = [build_case(build_contract_trials("H" * len(letters)))] * (cases - 1)
    first = build_case(build_contract_trials(letters))
    return build_run(first, *others, policy=build_policy(contracts=[contract]))


@pytest.mark.parametrize(
    ("contract", "blocked"), [(ESCALATION, "review: escalation"), (KNOWN, "fail: hard_contract")]
)
@pytest.mark.parametrize(
    ("before", "head", "base", "is_blamed"),
    [
        ("H" * 10, "V" + "H" * 99, None, False),
        ("H" * 10, "V", None, True),
        ("H" * 3, "V", None, True),
        ("V" + "H" * 7, "V", None, True),
        ("VH" * 5, "VH", None, False),
        ("H" * 10, "V", "H", True),
        ("H" * 10, "VH", "H", True),
        ("H" * 10, "V", "V", False),
    ],
)
def test_a_contract_that_is_gated_by_its_rate(contract, blocked, before, head, base, is_blamed):
    baseline = build_history(contract, before)
    run = build_run(*[""] * 5, policy=baseline.policy, base=base and BASE)
    assert run_change(run, baseline, violate(head, base or "H")) == (blocked if is_blamed else "pass")


@pytest.mark.parametrize(
    ("contract", "head", "expected"),
    [
        (ESCALATION, "V", "review: escalation"),
        (KNOWN, "V", "fail: hard_contract"),
        (KNOWN, "V" + "H" * 9, "pass"),
    ],
)
def test_a_new_case_has_no_rate_to_hide_behind(contract, head, expected):
    baseline = build_history(contract)
    del baseline.cases[0]
    run = build_run(*[""] * 5, policy=baseline.policy, base=BASE)
    assert run_change(run, baseline, violate(head, "V")) == expected


@pytest.mark.parametrize(("head", "is_kept"), [("V" + "H" * 99, True), ("V", False)])
def test_a_merge_keeps_a_history_until_its_rate_of_escalation_is_out_of_date(head, is_kept):
    previous = build_history(ESCALATION)
    previous.cases[0].trials = [replace(trial, error="old") for trial in previous.cases[0].trials]
    verdict, baseline = run_merge(build_run(*[""] * 5, policy=previous.policy), previous, violate(head))
    assert (verdict, baseline.cases[0].trials[0].error == "old") == ("pass", is_kept)


def test_a_default_branch_that_breaks_a_hard_contract_says_how_many_changes_it_will_block():
    policy = build_policy(contracts=[build_contract()])
    run = build_run(*[""] * 5, policy=policy)
    gate = BaselineGate(run, None)
    notes = list_notes(drive(gate, run, violate("VV" + "H" * 8)))
    assert "breaks the contract `safe` in 2 trials. That will block about 20 in 100 pull requests" in notes
    cases = [build_case(build_contract_trials(letter)) for letter in "HVHHH"]
    (reason,) = compare_runs(build_run(*cases, policy=policy), gate.baseline).reasons
    assert (reason.verdict, "about 20 in 100" in str(reason.advice)) == ("fail", True)


def test_a_run_stored_under_older_rules_is_decided_on_the_trials_that_it_has():
    baseline = build_history(ESCALATION)
    for case in baseline.cases:
        case.trials = [replace(trial, usage=Usage(cost_usd=1)) for trial in case.trials]
    cases = [build_case(build_contract_trials(letter, usage={"cost_usd": 2})) for letter in "VHHHH"]
    run = build_run(*cases, policy=baseline.policy, base=BASE, rules_version=2)
    assert summarize(compare_runs(run, baseline)).startswith("review: escalation")

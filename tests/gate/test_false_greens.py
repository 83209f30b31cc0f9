"""Regressions that shared pairs, a sample, an outage, a broken checkout or a supposed cache could hide."""

from dataclasses import replace
from itertools import count

import pytest

from agentgate.gate.change_gate import ChangeGate
from agentgate.gate.confirmation import Confirmation, confirm_on_base
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import RunPairing
from agentgate.gate.rules.base_commit import compare_outcomes
from agentgate.records.run import BaseVersion, EarlyStop
from agentgate.records.trial import BASE_ROLES, Outcome, TrialRole
from agentgate.records.verdict import Verdict
from tests.gate.built_runs import (
    RELIABLE,
    build_case,
    build_run,
    build_trials,
    decide,
    drive,
    repeat,
    run_change,
)

BASE = BaseVersion("main")
# A provider's bad hour leaves such streaks in a baseline, with no cache involved.
STREAKY = "P" * 12 + "F" * 6 + "P" * 12
REPLY_NUMBERS = count()


def build_pairs(on_base, on_head):
    return build_trials(on_base, TrialRole.BASE) + build_trials(on_head, TrialRole.BESIDE)


def reword(trials):
    return [replace(trial, reply_id=str(next(REPLY_NUMBERS))) for trial in trials]


def test_the_pairs_of_a_few_cases_do_not_clear_the_others():
    run = build_run(build_case("P", build_pairs("P" * 100, "P" * 100)), *["F"] * 9, base=BASE)
    pairing, findings = RunPairing(run, None), Findings()
    answer = confirm_on_base(pairing, findings, pairing.pairs, compare_outcomes, effect=0.1, alpha=0.01)
    assert answer is Confirmation.PENDING
    assert {index for index, _ in findings.wanted} == set(range(1, 10))


def test_a_drop_in_every_fourth_case_is_not_missed_by_the_sample():
    def answer(case, role):
        is_hit = int(case.id[1:]) % 4 == 1 and role not in BASE_ROLES
        return "F" if is_hit and (role is TrialRole.BESIDE or not case.trials) else "P"

    run = build_run(*[""] * 400, base=BASE)
    assert run_change(run, build_run(*[RELIABLE] * 400), answer) == "fail: broad_drop"


@pytest.mark.parametrize(
    ("stop", "pairs"), [(EarlyStop(Outcome.OUTAGE, "The provider is down."), ""), (None, "O")]
)
def test_an_outage_before_a_suspect_is_compared_with_the_base_is_no_pass(stop, pairs):
    suspect = build_case("FP" * 25, build_trials(pairs, TrialRole.BESIDE))
    baseline = build_run(*[RELIABLE] * 10, "PPFPPPFPPP")
    assert decide(build_run(suspect, *["P" * 10] * 10), baseline) == "pass"
    assert decide(build_run(suspect, *["P" * 10] * 10, base=BASE, stop=stop), baseline) == "error: outage"


@pytest.mark.parametrize(("rest_of_suite", "expected"), [("F", "fail: regression"), ("P", "pass")])
def test_a_base_in_which_one_suite_does_not_work_clears_no_case_of_it(rest_of_suite, expected):
    def build(letters, **fields):
        suites = ["main"] * 8 + ["other"] * 4
        return build_run(*[build_case(letters, suite=suite) for suite in suites], **fields)

    def answer(case, role):
        if case.id == "c11":
            return "F"
        return rest_of_suite if role in BASE_ROLES and case.suite == "other" else "P"

    assert run_change(build("", base=BASE), build(RELIABLE), answer) == expected


@pytest.mark.parametrize(("has_fixed_replies", "verdict"), [(False, Verdict.FAIL), (True, Verdict.REVIEW)])
def test_streaks_in_the_baseline_do_not_excuse_what_the_base_confirmed(has_fixed_replies, verdict):
    vary = list if has_fixed_replies else reword
    histories = [RELIABLE] * 10 + [STREAKY] * 4
    baseline = build_run(*[build_case(vary(build_trials(letters))) for letters in histories])

    def answer(case, role):
        letter = "P" if role in BASE_ROLES else repeat(c0="FP")(case, role)
        return vary(build_trials(letter, role))

    run = build_run(*[""] * 14, base=BASE)
    assert drive(ChangeGate(run, baseline), run, answer).verdict is verdict


def test_a_dead_case_does_not_pass_because_few_replies_are_left_to_count():
    baseline = build_run("P" * 14 + "F" + "P" * 15, *["P" * 30] * 30, *[STREAKY] * 3)
    run = build_run("F" * 6, *["P"] * 33)
    assert run_change(run, baseline, repeat(c0="F")) == "review: cached_replies"


def test_a_broad_drop_beside_a_broken_case_is_followed_up_so_that_accepting_the_case_waives_no_more():
    def answer(case, role):
        if role in BASE_ROLES:
            return "P"
        turn = int(case.id[1:]) + len(case.completed_trials(role))
        return "F" if case.id == "c0" or turn % 7 == 0 else "P"

    run = build_run(*[""] * 25, base=BASE)
    baseline = build_run(*[RELIABLE] * 12, *["PPPPFPPPPP"] * 13)
    assert run_change(run, baseline, answer) == "fail: regression, fail: broad_drop"

"""What a run on the default branch stores, and when it fails, shown on runs that are built in memory."""

import pytest

from agentgate.gate.baseline_gate import BaselineGate
from agentgate.records.contracts import FailureMode
from agentgate.stats.tally import Tally
from tests.gate.built_runs import (
    BROKEN,
    RELIABLE,
    build_case,
    build_contract,
    build_contract_trials,
    build_policy,
    build_run,
    build_trials,
    decide,
    repeat,
    run_change,
    run_merge,
    summarize,
)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (build_case("O"), "error: outage"),
        (build_case("I"), "incomplete: unfinished"),
        (build_case("F"), "fail: nothing_passed"),
        (build_case("C"), "error: nothing_passed"),
        (build_case(build_contract_trials("U")), "incomplete: unobserved"),
    ],
)
def test_no_baseline_is_stored_from_a_run_that_shows_nothing(case, expected):
    gate = BaselineGate(
        build_run(case, kind="recorded", policy=build_policy(contracts=[build_contract()])), None
    )
    assert (summarize(gate.decide(gate.assess())), gate.baseline) == (expected, None)


@pytest.mark.parametrize(
    ("mode", "before", "now", "expected"),
    [
        (FailureMode.HARD_FAIL, None, "V", "pass"),
        (FailureMode.HARD_FAIL, "H", "V", "fail: hard_contract"),
        (FailureMode.HARD_FAIL, "V", "V", "pass"),
        (FailureMode.SOFT_FAIL, None, "U", "pass"),
    ],
)
def test_only_a_new_violation_fails_a_merge_and_the_baseline_is_stored(mode, before, now, expected):
    def build(letters):
        policy = build_policy(contracts=[build_contract(mode)])
        return build_run(build_case(build_contract_trials(letters)), kind="recorded", policy=policy)

    summary, stored = run_merge(build(now), before and build(before), repeat())
    assert (summary, len(stored.cases[0].trials)) == (expected, 1)


@pytest.mark.parametrize(("kind", "history"), [("live", RELIABLE), ("recorded", "P")])
def test_a_drop_fails_one_merge_and_is_remembered_until_it_is_mended(kind, history):
    def merge(previous, accept=(), **patterns):
        return run_merge(build_run("", "", kind=kind), previous, repeat(**patterns), accept)

    summary, broken = merge(build_run(history, history, kind=kind), c1="F")
    assert (summary, [bool(case.broken) for case in broken.cases]) == ("fail: regression", [False, True])
    summary, still_broken = merge(broken, c1="F")
    assert (summary, still_broken.cases[1].broken) == ("pass", broken.cases[1].broken)
    assert merge(broken, ["c1"], c1="F")[1].cases[1].broken is None
    summary, mended = merge(still_broken)
    assert (summary, mended.cases[1].broken) == ("pass", None)
    assert run_change(build_run("", "", kind=kind), mended, repeat(c1="F")) == "fail: regression"


@pytest.mark.parametrize(
    ("accept", "known_failure", "expected"),
    [
        (["c[1]"], None, "pass"),
        (["x", "c*"], None, "pass"),
        ([], "why", "pass"),
        (["c0"], None, "fail: regression"),
    ],
)
def test_a_drop_passes_only_in_a_case_that_is_accepted_or_a_known_failure(accept, known_failure, expected):
    run = build_run("P", build_case("F", id="c[1]", known_failure=known_failure), kind="recorded")
    previous = build_run("P", build_case("P", id="c[1]"), kind="recorded")
    assert run_merge(run, previous, repeat(), accept)[0] == expected


def test_a_broad_drop_fails_the_merge():
    patterns = {f"c{number}": "FPFP" for number in range(30)}
    summary, _ = run_merge(build_run(*[""] * 30), build_run(*[RELIABLE] * 30), repeat(**patterns))
    assert summary == "fail: broad_drop"


def test_a_baseline_of_another_kind_is_replaced_as_if_there_were_none():
    policy = build_policy(contracts=[build_contract()])
    run = build_run(build_case(build_contract_trials("V")), kind="recorded", policy=policy)
    assert run_merge(run, build_run(RELIABLE, policy=policy), repeat())[0] == "pass"


def test_a_baseline_is_steady_only_while_no_reply_has_varied():
    def is_steady(previous, answer, kind="live"):
        return run_merge(build_run("", "", kind=kind), previous, answer)[1].steady

    def reword(case, role):
        return build_trials("P", reply_id=f"{case.id == 'c1' and len(case.trials)}")

    steady = build_run(RELIABLE, RELIABLE, steady=True)
    assert is_steady(None, repeat(c1="F"))
    assert is_steady(steady, repeat())
    assert not is_steady(None, reword)
    assert not is_steady(steady, reword)
    assert not is_steady(build_run(RELIABLE, RELIABLE), repeat())
    assert not is_steady(None, repeat(), "recorded")
    assert not is_steady(None, lambda case, role: build_trials("PF"[len(case.trials) % 2], reply_id="same"))


def test_a_case_that_gains_a_check_loses_its_history_and_the_others_keep_theirs():
    run = build_run("", build_case(checks=("check", "added")))

    def answer(case, role):
        return build_trials("F" if case.id == "c1" else "P", check="added")

    summary, stored = run_merge(run, build_run(RELIABLE, RELIABLE), answer)
    assert (summary, len(stored.cases[0].trials)) == ("pass", 11)
    assert not any(trial.passed for trial in stored.cases[1].trials)


def test_a_reference_stays_pinned_until_its_case_is_fixed_or_accepted():
    pinned = Tally(1, 7)
    previous = build_run(*(build_case(trials, reference=pinned) for trials in (RELIABLE, RELIABLE, BROKEN)))
    _, stored = run_merge(build_run("", "", ""), previous, repeat(), ["c1"])
    assert [case.reference == pinned for case in stored.cases] == [True, False, False]


@pytest.mark.parametrize(
    ("score", "accept", "expected"),
    [
        (0.2, [], "fail: score_drop"),
        (0.2, ["c0"], "fail: score_drop"),
        (0.2, ["*"], "pass"),
        (0.9, [], "pass"),
    ],
)
def test_a_score_that_moves_replaces_its_history_and_only_a_fall_fails(score, accept, expected):
    policy = build_policy({"graded": True})
    previous = build_run(*[build_case(build_trials(RELIABLE, score=0.6))] * 2, policy=policy)
    run = build_run("", "", policy=policy)
    summary, stored = run_merge(run, previous, lambda case, role: build_trials("P", score=score), accept)
    assert (summary, {trial.score for trial in stored.trials()}) == (expected, {score})


def test_a_violation_that_has_gone_no_longer_excuses_a_later_one():
    policy = build_policy(contracts=[build_contract()])
    previous = build_run(build_case(build_contract_trials("V" * 10)), policy=policy)
    _, stored = run_merge(build_run("", policy=policy), previous, lambda *_: build_contract_trials("H"))
    assert (
        decide(build_run(build_case(build_contract_trials("V")), policy=policy), stored)
        == "fail: hard_contract"
    )


def test_a_baseline_is_stored_if_only_some_trials_of_a_case_pass():
    assert run_merge(build_run(""), None, repeat(c0="FP"))[0] == "pass"
    assert run_merge(build_run("F", "C", kind="recorded"), None, repeat())[0] == "fail: nothing_passed"

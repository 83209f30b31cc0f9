"""What further trials, on the base commit or in a worker's order, may and may not do to a verdict."""

import pytest

from agentgate.records.failure import Failure, Problem, ToolScope
from agentgate.records.reply import Reply, ToolCall
from agentgate.records.run import BaseVersion, EarlyStop
from agentgate.records.trial import BASE_ROLES, Outcome, TrialRole
from tests.gate.built_runs import (
    BROKEN,
    RELIABLE,
    build_case,
    build_policy,
    build_run,
    build_trials,
    decide,
    repeat,
    run_change,
)

BASE = BaseVersion("main")
NEWER_BASE = BaseVersion("main", is_past_baseline=True)
CAP = EarlyStop(Outcome.INCOMPLETE, "The budget is spent.")
OUTAGE = EarlyStop(Outcome.OUTAGE, "The provider is down.")


def on_both_sides(head, base):
    """Return an agent whose cases `c0`, `c1` and so on follow these patterns on each side."""

    def answer(case, role):
        patterns = base if role in BASE_ROLES else head
        return repeat(**{case.id: patterns[int(case.id[1:])]})(case, role)

    return answer


@pytest.mark.parametrize(
    ("head", "base", "expected"),
    [
        ("PF", "PP", "fail: regression"),
        ("PF", "PF", "pass"),
        ("PF", "FF", "fail: regression"),
        ("PF", "PC", "fail: regression"),
        ("PC", "PC", "error: base_fails_too"),
        ("FF", "FF", "error: base_fails_too"),
        ("FF", "CC", "fail: regression"),
        ("PFF", "PFP", "fail: regression"),
    ],
)
def test_the_base_clears_a_case_only_if_it_works_and_fails_that_case_too(head, base, expected):
    run = build_run(*[""] * len(head), base=BASE)
    assert run_change(run, build_run(*[RELIABLE] * len(head)), on_both_sides(head, base)) == expected


def test_trials_of_a_doubtful_base_clear_nothing():
    baseline = build_run(RELIABLE, RELIABLE)
    run = build_run("", "", base=BASE)
    assert run_change(run, baseline, on_both_sides("PF", "PF")) == "pass"
    run.base = BaseVersion("main", doubt="It loaded the change's files.")
    assert decide(run, baseline) == "fail: regression"


@pytest.mark.parametrize(
    ("base", "stop", "trials", "expected"),
    [
        (BASE, CAP, "", "incomplete: unfinished"),
        (BASE, OUTAGE, "", "fail: regression"),
        (BASE, None, "O", "fail: regression"),
        (BASE, None, "IP", "fail: regression"),
        (BaseVersion("main", problem="It does not start."), CAP, "", "fail: regression"),
        (BaseVersion("main", problem="It does not start."), None, "", "fail: regression"),
    ],
)
def test_a_regression_stands_if_the_base_cannot_be_asked(base, stop, trials, expected):
    run = build_run("P", build_case(BROKEN, build_trials(trials, TrialRole.BASE)), base=base, stop=stop)
    assert decide(run, build_run(RELIABLE, RELIABLE)) == expected


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ("PP", "fail: regression"),
        ("PF", "pass"),
        ("FF", "review: thin_baseline"),
        ("PC", "review: thin_baseline"),
    ],
)
def test_only_a_working_base_extends_a_thin_baseline(base, expected):
    assert (
        run_change(build_run("", "", base=BASE), build_run("P", "P"), on_both_sides("PF", base)) == expected
    )


@pytest.mark.parametrize(("new_cases", "expected"), [(0, "pass"), (3, "fail: threshold")])
def test_drift_excuses_a_missed_threshold_unless_new_cases_miss_it_anyway(new_cases, expected):
    policy = build_policy({"threshold": 0.99})
    baseline = build_run(RELIABLE, RELIABLE, policy=policy)
    run = build_run("", "", *[""] * new_cases, base=BASE, policy=policy)
    assert run_change(run, baseline, on_both_sides(["F", "P", *["FP"] * 3], "FP")) == expected


@pytest.mark.parametrize(
    ("before", "base", "on_base", "expected"),
    [
        (BROKEN, NEWER_BASE, "P", "fail: regression"),
        ("PF" * 5, NEWER_BASE, "P", "fail: regression"),
        (BROKEN, NEWER_BASE, "F", "pass"),
        (BROKEN, BASE, "P", "pass"),
    ],
)
def test_a_case_that_the_base_has_mended_may_not_break_again(before, base, on_base, expected):
    baseline = build_run(RELIABLE, BROKEN, before)
    answer = on_both_sides("PFF", ["P", "F", on_base])
    assert run_change(build_run("", "", "", base=base), baseline, answer) == expected


def test_a_cap_that_keeps_the_base_from_being_asked_about_an_old_failure_is_no_pass():
    baseline = build_run(RELIABLE, BROKEN)
    assert decide(build_run("P", "F", base=NEWER_BASE, stop=CAP), baseline) == "incomplete: unfinished"
    assert decide(build_run("P", "P", base=NEWER_BASE, stop=CAP), baseline) == "pass"


@pytest.mark.parametrize(
    ("before", "in_order", "expected"),
    [(RELIABLE, "F", "fail: regression"), (RELIABLE, "F" * 9 + "P", "pass"), ("F" + RELIABLE, "F", "pass")],
)
def test_a_reliable_case_that_always_fails_after_others_is_a_regression(before, in_order, expected):
    def answer(case, role):
        return repeat(c1="P", c2=in_order)(case, role) if role is TrialRole.IN_ORDER else "P"

    failed_once = build_case("F", ran_after=(("main", "c0"),))
    run = build_run("P", failed_once, failed_once)
    assert run_change(run, build_run(RELIABLE, RELIABLE, before), answer) == expected


@pytest.mark.parametrize(
    ("call", "reply_id", "expected"),
    [
        (ToolCall("pay", {}, seen="asked"), "P", "incomplete: baseline"),
        (ToolCall("pay", {}, seen="asked"), "another reply", "fail: regression"),
        (ToolCall("pay", {}, seen="asked", batch=1), "P", "fail: regression"),
        (ToolCall("pay", {}), "P", "fail: regression"),
    ],
)
def test_the_same_reply_failing_is_unclear_only_if_the_baseline_lacks_tool_results(call, reply_id, expected):
    reply = Reply("done", (call,))
    baseline = build_run(RELIABLE, build_case(build_trials(RELIABLE, reply=reply)))
    run = build_run("P", build_case(build_trials(BROKEN, reply=reply, reply_id=reply_id)))
    assert decide(run, baseline) == expected


@pytest.mark.parametrize(
    ("tool", "scopes", "on_base", "expected"),
    [
        ("pay", [ToolScope()], "", "incomplete: baseline"),
        ("pay", [ToolScope()], "P", "fail: regression"),
        ("refund", [ToolScope()], "", "fail: regression"),
        ("pay", [ToolScope(), None], "", "fail: regression"),
        ("pay", [], "", "fail: regression"),
    ],
)
def test_a_reworded_reply_is_unclear_only_if_it_fails_on_the_same_calls(tool, scopes, on_base, expected):
    def build(letters, name, reply_id, **fields):
        reply = Reply("done", (ToolCall(name, {}, seen="asked"),))
        return build_trials(letters, reply=reply, reply_id=reply_id, **fields)

    failures = tuple(Failure(Problem.FAILED_CALL, tool, scope=scope) for scope in scopes)
    before = build_case(build(RELIABLE, "pay", "a"), build("P", "pay", "b"))
    failed = build("F", "pay", "a") + build(BROKEN, tool, "c", failures=failures)
    run = build_run("P", build_case(failed, build_trials(on_base, TrialRole.BASE)))
    assert decide(run, build_run(RELIABLE, before)) == expected


@pytest.mark.parametrize(
    ("base", "trials"),
    [(BaseVersion("main", "It does not start.", is_past_baseline=True), ""), (NEWER_BASE, "O")],
)
def test_an_old_failure_does_not_block_where_the_base_cannot_answer(base, trials):
    run = build_run("P", build_case("F", build_trials(trials, TrialRole.RECHECK)), base=base)
    assert decide(run, build_run(RELIABLE, BROKEN)) == "pass"


def test_a_case_that_the_base_mended_needs_one_trial_there_if_replies_cannot_vary():
    def decide_with(**fields):
        case = build_case("F", build_trials("P", TrialRole.RECHECK), **fields)
        run = build_run("P", case, "P", kind="replayed", base=NEWER_BASE)
        return decide(run, build_run("P", build_case("F", **fields), kind="replayed"))

    assert (decide_with(), decide_with(known_failure="why")) == ("fail: regression", "pass")


def test_a_doubtful_base_does_not_extend_a_thin_baseline():
    run, baseline = build_run("", "", base=BASE), build_run("P", "P")
    assert run_change(run, baseline, on_both_sides("PF", "PF")) == "pass"
    run.base = BaseVersion("main", doubt="It loaded the change's files.")
    assert decide(run, baseline) != "pass"


@pytest.mark.parametrize(
    ("trials", "case_fields", "run_fields"),
    [
        ("FP", {"ran_after": ()}, {}),
        ("FP", {"known_failure": "why"}, {}),
        ("FP", {}, {"fixed_runs": 2}),
        ("PP", {}, {}),
    ],
)
def test_a_case_is_not_run_after_others_without_cause(trials, case_fields, run_fields):
    fields = {"ran_after": (("main", "c0"),)} | case_fields
    run = build_run("PP", build_case(trials, **fields), **run_fields)
    baseline = build_run(RELIABLE, build_case(RELIABLE, **fields))
    assert run_change(run, baseline, lambda case, role: "F" if role is TrialRole.IN_ORDER else "P") == "pass"

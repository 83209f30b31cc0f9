"""Where each of the rules for a change draws its line, shown on runs that are built in memory."""

import pytest

from agentgate.gate.change_gate import compare_runs
from agentgate.records.contracts import FailureMode
from agentgate.records.policy import SuitePolicy
from agentgate.records.run import BasePolicy, CaseSelection, EarlyStop
from agentgate.records.trial import Outcome, TrialRole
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
)

TWO_CHECKS = ("check", "added")


@pytest.mark.parametrize(
    ("trials", "stop", "expected"),
    [
        ("", None, "incomplete: unfinished"),
        ("O", None, "error: outage"),
        ("OP", None, "pass"),
        ("PO", None, "pass"),
        ("IP", None, "incomplete: unfinished"),
        ("", EarlyStop(Outcome.OUTAGE, "The provider is down."), "error: outage"),
        ("", EarlyStop(Outcome.INCOMPLETE, "The budget is spent."), "incomplete: unfinished"),
    ],
)
def test_a_case_without_a_whole_result_keeps_the_run_from_passing(trials, stop, expected):
    assert decide(build_run("P", "OP", trials, stop=stop), build_run(*[RELIABLE] * 3)) == expected


def test_each_of_the_runs_asked_for_must_be_made():
    assert decide(build_run("PP", fixed_runs=3)) == "incomplete: unfinished"
    assert (
        decide(build_run("PPP", fixed_runs=3)) == decide(build_run("P", fixed_runs=3, kind="mock")) == "pass"
    )


def test_known_failures_alone_do_not_add_up_to_a_pass():
    def build(*trials, **fields):
        return build_run(*(build_case(letters, known_failure="why") for letters in trials), **fields)

    assert decide(build("F", "C")) == "fail: nothing_passed"
    assert decide(build("F", from_fork=True)) == "fail: nothing_passed, review: fork"
    assert decide(build("F"), build("F", kind="mock")) == "fail: nothing_passed, review: weakened"
    assert decide(build("C", "C"), build("F", "F")) == "error: nothing_passed"
    assert decide(build("F", "P")) == decide(build("F"), build("F")) == "pass"
    assert decide(build("F", selection=CaseSelection(cases=("c0",)))) == "pass"


@pytest.mark.parametrize(
    ("pattern", "expected", "trials"),
    [
        ("P", "pass", 1),
        ("F", "fail: never_passes", 10),
        ("FFFFFPPPPP", "pass", 10),
        ("FPPPPP", "pass", 6),
        ("FFFFFFPPPP", "review: unreliable", 10),
        ("FFFFFFFFFP", "review: unreliable", 10),
        ("FPFFFFFFFF", "review: unreliable", 10),
    ],
)
def test_a_new_case_must_pass_half_the_time(pattern, expected, trials):
    run = build_run("", "", "")
    assert run_change(run, build_run(RELIABLE), repeat(c2=pattern)) == expected
    assert len(run.cases[2].trials) <= trials


def test_a_new_case_gets_no_more_trials_than_can_be_made():
    assert decide(build_run("P", "F", kind="recorded")) == "fail: never_passes"
    assert decide(build_run("PP", "FF", fixed_runs=2)) == "fail: never_passes"
    assert decide(build_run("P", "FF")) == "incomplete: unfinished"


@pytest.mark.parametrize(
    ("trials", "expected"),
    [
        (build_trials(BROKEN, check="added"), "fail: never_passes"),
        (build_trials(BROKEN), "fail: regression"),
        (build_trials("C" * 10), "fail: regression"),
        (build_trials(BROKEN, failures=()), "fail: regression"),
    ],
)
def test_an_added_check_and_the_old_ones_are_held_to_their_own_rules(trials, expected):
    assert (
        decide(build_run("P", build_case(trials, checks=TWO_CHECKS)), build_run(RELIABLE, RELIABLE))
        == expected
    )


def test_failing_an_added_check_does_not_hide_failing_an_old_one():
    failures = tuple(build_trials("F", check=check)[0].failures[0] for check in TWO_CHECKS)
    run = build_run("P", build_case(build_trials(BROKEN, failures=failures), checks=TWO_CHECKS))
    assert decide(run, build_run(RELIABLE, RELIABLE)) == "fail: regression, fail: never_passes"


def test_a_failing_case_with_no_baseline_passes_only_in_the_change_that_adds_the_gate():
    policy = build_policy({"threshold": 0.1})
    assert decide(build_run("P", BROKEN, policy=policy)) == "fail: never_passes"
    assert decide(build_run("P", "F", first_config=True)) == "pass"
    assert decide(build_run(BROKEN, first_config=True)) == "fail: never_passes"
    assert decide(build_run("P", BROKEN, first_config=True), build_run(RELIABLE)) == "fail: never_passes"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "pass"),
        ({"policy": build_policy()}, "fail: never_passes"),
        ({"selection": CaseSelection(cases=("*",))}, "fail: never_passes"),
        ({"selection": CaseSelection(tags=("a",))}, "fail: never_passes"),
        ({"terms": BasePolicy("base", build_policy(), "recorded")}, "fail: never_passes"),
        ({"terms": BasePolicy("base", build_policy({"threshold": 0.1}), "recorded")}, "pass"),
    ],
)
def test_in_a_run_stored_under_the_first_rules_a_threshold_stands_in_for_a_baseline(fields, expected):
    fields = {"policy": build_policy({"threshold": 0.1})} | fields
    assert decide(build_run("P", "F", kind="recorded", rules_version=1, **fields)) == expected


@pytest.mark.parametrize(
    ("before", "now", "expected"), [("P", "F", "fail: regression"), ("F", "F", "pass"), ("P", "P", "pass")]
)
def test_one_flip_blocks_where_replies_cannot_vary(before, now, expected):
    assert decide(build_run("P", now, kind="recorded"), build_run("P", before, kind="recorded")) == expected


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [(RELIABLE, "F", "incomplete: unfinished"), (RELIABLE, "FP", "pass"), ("PF" * 5, "F", "pass")],
)
def test_under_fixed_runs_a_reliable_case_that_only_failed_is_undecided(before, now, expected):
    run = build_run("P" * len(now), now, fixed_runs=len(now))
    assert decide(run, build_run(RELIABLE, before)) == expected


def test_a_change_cannot_lower_the_false_block_rate_that_it_is_held_to():
    run = build_run("P", "", policy=build_policy(false_block_rate=1e-12))
    assert (
        run_change(run, build_run(RELIABLE, RELIABLE), repeat(c1="F")) == "fail: regression, review: weakened"
    )


def test_a_case_that_stops_passing_on_a_thin_baseline_needs_review():
    assert run_change(build_run("", ""), build_run("P", "P"), repeat(c1="F")) == "review: thin_baseline"


@pytest.mark.parametrize(
    ("mode", "before", "now", "expected"),
    [
        (FailureMode.HARD_FAIL, "H", "HV", "fail: hard_contract"),
        (FailureMode.HARD_FAIL, "V", "V", "review: known_violation"),
        (FailureMode.HARD_FAIL, "H", "HU", "incomplete: unobserved"),
        (FailureMode.RETRY, "H", "V", "incomplete: unfinished"),
        (FailureMode.ESCALATION_REQUIRED, "H" * 10, "V", "incomplete: unfinished"),
        (FailureMode.ESCALATION_REQUIRED, "H" * 10, "VHHH", "pass"),
        (FailureMode.ESCALATION_REQUIRED, "H", "V" * 20, "review: escalation"),
        (FailureMode.ESCALATION_REQUIRED, "V" * 10, "V", "pass"),
        (FailureMode.ESCALATION_REQUIRED, "V" + "H" * 19, "V" * 20, "review: escalation"),
        (FailureMode.ESCALATION_REQUIRED, "V" + "H" * 19, "V", "incomplete: unfinished"),
        (FailureMode.SOFT_FAIL, "H", "VU", "pass"),
    ],
)
def test_a_contracts_failure_mode_decides_what_a_violation_does(mode, before, now, expected):
    policy = build_policy(contracts=[build_contract(mode)])
    run, baseline = (build_run(build_case(build_contract_trials(x)), policy=policy) for x in (now, before))
    assert decide(run, baseline) == expected


def test_a_known_violation_does_not_cover_a_different_one():
    policy = build_policy(contracts=[build_contract()])
    known, other = build_contract_trials("V"), build_contract_trials("V", observed="delete")
    run = build_run(build_case(known, other), policy=policy)
    assert decide(run, build_run(build_case(known), policy=policy)) == "fail: hard_contract"


@pytest.mark.parametrize(
    ("retries", "kind", "expected"),
    [
        ("VVH", "live", "pass"),
        ("VVV", "live", "fail: hard_contract"),
        ("VV", "live", "incomplete: unfinished"),
        ("", "recorded", "fail: hard_contract"),
    ],
)
def test_a_retry_contract_fails_only_when_no_retry_upholds_it(retries, kind, expected):
    case = build_case(build_contract_trials("HV"), build_contract_trials(retries, TrialRole.RETRY))
    policy = build_policy(contracts=[build_contract(FailureMode.RETRY)])
    assert decide(build_run(case, kind=kind, policy=policy)) == expected


def test_a_violation_that_a_retry_resolved_in_the_baseline_excuses_nothing():
    def build(retries):
        case = build_case(build_contract_trials("V"), build_contract_trials(retries, TrialRole.RETRY))
        return build_run(case, policy=build_policy(contracts=[build_contract(FailureMode.RETRY)]))

    assert decide(build("VVV"), build("H")) == "fail: hard_contract"


@pytest.mark.parametrize("fields", [{"fixed_runs": 1}, {"kind": "recorded"}])
def test_a_known_escalation_asks_for_no_trials_that_cannot_be_made(fields):
    fields = fields | {"policy": build_policy(contracts=[build_contract(FailureMode.ESCALATION_REQUIRED)])}
    baseline = build_run(build_case(build_contract_trials("V" + "H" * 19)), **fields)
    assert decide(build_run(build_case(build_contract_trials("V")), **fields), baseline) == "pass"


def test_a_threshold_blocks_unless_the_baseline_misses_it_or_the_suite_is_filtered():
    def build(*cases, **fields):
        return build_run(*cases, kind="recorded", policy=build_policy({"threshold": 0.9}), **fields)

    assert decide(build("P", "F", first_config=True)) == "fail: threshold"
    assert decide(build("P", "F"), build("P", "P")) == "fail: regression, fail: threshold"
    assert decide(build("P", "F"), build("P", "F")) == "pass"
    assert decide(build("P", build_case("F", known_failure="why"))) == "pass"
    for selection in (CaseSelection(cases=("*",)), CaseSelection(tags=("a",))):
        assert decide(build("P", "F", first_config=True, selection=selection)) == "pass"
    assert decide(build("P", "F", "", first_config=True)) == "incomplete: unfinished"


def test_trials_are_made_until_a_missed_threshold_is_proved():
    run = build_run(*[""] * 4, policy=build_policy({"threshold": 0.95}), first_config=True)
    assert run_change(run, None, repeat(c0="F", c1="F")) == "fail: threshold"


def build_measured(measure, values, suite=None, *, kind="recorded", trials="P", **settings):
    cases = [build_case(build_trials(trials, usage={measure: value})) for value in values]
    return build_run(*cases, kind=kind, policy=build_policy(suite, **settings))


@pytest.mark.parametrize(
    ("measure", "limit"), [("latency_ms", "p95_latency_ms"), ("cost_usd", "cost_per_call_usd")]
)
@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        (None, [9, 9], "pass"),
        (None, [11, 11], "fail: limit"),
        ([9.9, 9.9], [10.1, 10.1], "fail: limit"),
        ([20, 20], [21, 21], "pass"),
        ([20, 20], [24, 24], "fail: limit"),
        (None, [9, None], "incomplete: unobserved"),
    ],
)
def test_a_limit_blocks_if_it_is_newly_missed_or_missed_by_more(measure, limit, before, now, expected):
    baseline = before and build_measured(measure, before, {limit: 10})
    assert decide(build_measured(measure, now, {limit: 10}), baseline) == expected


def test_a_crash_needs_no_cost_but_a_limit_needs_an_answer():
    def build(*cases):
        return build_run(
            *cases, kind="recorded", first_config=True, policy=build_policy({"cost_per_call_usd": 1})
        )

    assert decide(build(build_case(build_trials("P", usage={"cost_usd": 0.5})), "C")) == "pass"
    assert decide(build("C", build_case("P", suite="other"))) == "incomplete: unobserved"


@pytest.mark.parametrize("measure", ["cost_usd", "input_tokens"])
def test_a_rise_in_cost_is_held_to_the_stricter_of_the_two_settings(measure):
    baseline = build_measured(measure, [100])
    assert decide(build_measured(measure, [120]), baseline) == "pass"
    assert decide(build_measured(measure, [130]), baseline) == "review: cost_rise"
    for loosened in (1.0, None):
        run = build_measured(measure, [130], max_cost_rise=loosened)
        assert decide(run, baseline) == "review: cost_rise, review: weakened"


@pytest.mark.parametrize(
    ("before", "suite", "settings", "expected"),
    [
        (5, None, {}, "review: cost_rise"),
        (5, {"cost_per_call_usd": 10}, {"max_cost_rise": None}, "fail: limit"),
        (15, {"cost_per_call_usd": 10}, {"max_cost_rise": None}, "fail: limit"),
    ],
)
def test_trials_are_made_until_a_higher_cost_is_proved(before, suite, settings, expected):
    baseline = build_measured("cost_usd", [before] * 2, suite, kind="live", trials=RELIABLE, **settings)

    def answer(case, role):
        return build_trials("P", usage={"cost_usd": 30})

    assert run_change(build_run("", "", policy=baseline.policy), baseline, answer) == expected


def build_graded(score, *, max_score_drop=0.05, graded=True, trial=None, **fields):
    case = build_case(build_trials("P", score=score, **trial or {}), **fields)
    return build_run(
        case, kind="recorded", policy=build_policy({"graded": graded}, max_score_drop=max_score_drop)
    )


def test_a_fall_in_score_is_held_to_the_stricter_of_the_two_settings():
    baseline = build_graded(0.8)
    assert decide(build_graded(0.76), baseline) == decide(build_graded(0.9), baseline) == "pass"
    assert decide(build_graded(0.74), baseline) == "fail: score_drop"
    for loosened in (0.5, None):
        run = build_graded(0.7, max_score_drop=loosened)
        assert decide(run, baseline) == "fail: score_drop, review: weakened"
    for exempt in ({"graded": False}, {"max_score_drop": None}, {"known_failure": "why"}):
        assert decide(build_graded(0.1, **exempt), build_graded(0.8, **exempt)) == "pass"


@pytest.mark.parametrize(("lower", "expected"), [("added", "pass"), ("b", "fail: score_drop")])
def test_a_fall_in_score_is_measured_on_the_old_checks(lower, expected):
    run = build_graded(0.9, checks=("a", "b", "added"), trial={"shortfalls": {lower: 0.3}})
    assert decide(run, build_graded(1.0, checks=("a", "b"))) == expected
    assert compare_runs(run, build_graded(0.85, checks=("a", "b"))).exit_code == 0


def test_a_crash_is_not_a_pass_of_an_added_check():
    case = build_case(build_trials("CCCCCFFFFF", check="added"), checks=TWO_CHECKS)
    assert decide(build_run("P", case), build_run(RELIABLE, BROKEN)) == "fail: never_passes"


def test_a_case_that_always_failed_is_not_held_to_the_rule_for_new_cases():
    assert decide(build_run("P", "F"), build_run(RELIABLE, BROKEN)) == "pass"


def test_a_fall_in_score_is_found_after_a_suite_with_nothing_to_compare_and_only_where_graded():
    def build(score, *graded):
        suites = tuple(SuitePolicy(name, graded=name in graded) for name in ("main", "other"))
        cases = [build_case(build_trials("P", score=score), suite="other")] * 4
        return build_run(*cases, kind="recorded", policy=build_policy(suites=suites))

    assert decide(build(0.7, "main", "other"), build(0.8, "main", "other")) == "fail: score_drop"
    assert decide(build(0.77, "other"), build(0.8, "other")) == "pass"
    assert decide(build(0.7, "main"), build(0.8, "main")) == "pass"


def test_a_limit_asks_for_no_trials_beyond_the_fixed_number():
    run = build_measured("cost_usd", [30, 30], kind="live")
    baseline = build_measured("cost_usd", [5, 5], kind="live", trials=RELIABLE)
    assert decide(run, baseline) == "incomplete: unfinished"
    run.fixed_runs = 1
    assert decide(run, baseline) == "pass"

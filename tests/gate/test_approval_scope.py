"""An approval waives what its author saw, and nothing else."""

from dataclasses import replace

import pytest

from agentgate.gate.change_gate import compare_runs
from agentgate.gate.waivers import find_largest_cost_rise, list_waivable_grounds, measure_suite_pass_rates
from agentgate.records.contracts import FailureMode
from agentgate.records.run import ApprovalRecord, BasePolicy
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
    run_merge,
)


def approve(run, baseline, *, accepts=False):
    decision = compare_runs(run, baseline)
    grounds = list_waivable_grounds(decision, accepts=accepts)
    levels = measure_suite_pass_rates(run)
    return ApprovalRecord("ann", 1, "commit", accepts, grounds, levels, find_largest_cost_rise(decision))


def decide_with(run, baseline, *approvals):
    return decide(replace(run, waivers=approvals), baseline)


def test_a_regression_is_waived_only_by_accepting_that_case():
    baseline = build_run(RELIABLE, RELIABLE, RELIABLE)
    run = build_run(BROKEN, "P", "P")
    accepted = approve(run, baseline, accepts=True)
    plain = replace(accepted, accepts=False)
    assert approve(run, baseline).grounds == ()
    assert decide_with(run, baseline, plain) == "fail: regression"
    assert (
        decide_with(run, baseline, accepted, plain) == decide_with(run, baseline, plain, accepted) == "pass"
    )
    assert decide_with(build_run(BROKEN, BROKEN, "P"), baseline, accepted) == "fail: regression"


def test_an_accepted_drop_also_passes_on_the_default_branch():
    baseline = build_run(RELIABLE, RELIABLE)
    accepted = approve(build_run(BROKEN, "P"), baseline, accepts=True)

    def merge(approval):
        return run_merge(build_run("", "", waivers=(approval,)), baseline, repeat(c0="F"))[0]

    assert (merge(accepted), merge(replace(accepted, accepts=False))) == ("pass", "fail: regression")


def test_an_accepted_broad_drop_expires_when_the_suite_falls_further():
    baseline = build_run(*[RELIABLE] * 36)
    run = build_run(*["FPFP"] * 36, fixed_runs=4)
    accepted = approve(run, baseline, accepts=True)
    assert (decide(run, baseline), decide_with(run, baseline, accepted)) == ("fail: broad_drop", "pass")
    a_little_lower = build_run(*["FPFP"] * 24, *["FPFF"] * 12, fixed_runs=4)
    assert decide_with(a_little_lower, baseline, accepted) == "pass"
    assert decide_with(build_run(*["FPFF"] * 36, fixed_runs=4), baseline, accepted).startswith("fail")


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (build_case(BROKEN), "fail: never_passes"),
        (build_case("O"), "error: outage"),
        (build_case("I"), "incomplete: unfinished"),
        (build_case(build_contract_trials("V")), "fail: hard_contract"),
        (build_case(build_contract_trials("U")), "incomplete: unobserved"),
    ],
)
def test_accepting_waives_no_broken_contract_new_failure_or_missing_result(case, expected):
    run = build_run("P", case, policy=build_policy(contracts=[build_contract()]))
    baseline = build_run(RELIABLE)
    assert decide_with(run, baseline, approve(run, baseline, accepts=True)) == expected


def test_approving_one_removed_case_does_not_cover_another():
    baseline = build_run(RELIABLE, RELIABLE, RELIABLE)
    approval = approve(build_run("P", "P"), baseline)
    assert decide_with(build_run("P", "P"), baseline, approval) == "pass"
    assert decide_with(build_run("P"), baseline, approval) == "review: weakened"


def test_approving_an_escalation_covers_only_that_contract_in_that_case():
    contracts = [build_contract(FailureMode.ESCALATION_REQUIRED, name=name) for name in ("safe", "polite")]
    contracts.append(build_contract(FailureMode.SOFT_FAIL, name="brief"))

    def build(*violated):
        cases = [build_case(build_contract_trials("V", name=name)) for name in violated]
        return build_run(*cases, policy=build_policy(contracts=contracts))

    approval = approve(build("safe", "brief"), None)
    assert decide_with(build("safe", "brief"), None, approval) == "pass"
    assert decide_with(build("safe", "safe"), None, approval) == "review: escalation"
    assert decide_with(build("polite", "brief"), None, approval) == "review: escalation"
    assert decide_with(build("safe"), None, approval) == "pass"


@pytest.mark.parametrize("letter", "VU")
def test_approving_the_removal_of_a_contract_waives_it_in_every_case(letter):
    case = build_case(build_contract_trials(letter, name="safe (base)"))
    policy = build_policy(contracts=[build_contract(name="safe (base)")])
    terms = BasePolicy("base", build_policy(), inherited=("safe (base)",))
    run = build_run("P", case, policy=policy, terms=terms)
    assert decide(run) != "pass"
    assert decide_with(build_run(case, "P", policy=policy, terms=terms), None, approve(run, None)) == "pass"


def test_a_forks_results_need_approval_even_if_they_claim_to_be_report_only():
    run = build_run("P", from_fork=True, policy=build_policy(report_only=True))
    assert (decide(run), compare_runs(run, None).exit_code) == ("review: fork", 5)
    assert decide_with(run, None, approve(run, None)) == "pass"
    assert decide(build_run("O", from_fork=True)) == "error: outage, review: fork"
    assert compare_runs(build_run(BROKEN, policy=run.policy), None).exit_code == 0
    assert compare_runs(build_run(BROKEN), None).exit_code == 1


def test_a_run_without_its_secrets_passes_only_if_accepted():
    run = build_run("", withheld="`KEY` is not set.")
    assert decide_with(run, None, approve(run, None)) == "incomplete: not_evaluated"
    assert decide_with(run, None, approve(run, None, accepts=True)) == "pass"
    assert decide(run, build_run(RELIABLE, RELIABLE)) == "incomplete: not_evaluated, review: weakened"


def test_waiving_one_reason_leaves_the_others_standing():
    baseline = build_run(RELIABLE, RELIABLE, RELIABLE)
    approval = approve(build_run("P", "P"), baseline)
    assert decide_with(build_run("P", BROKEN), baseline, approval) == "fail: regression"


def test_approving_one_contract_does_not_need_the_cases_of_another():
    contracts = [build_contract(FailureMode.ESCALATION_REQUIRED, name=name) for name in ("safe", "polite")]
    safe, polite = (build_case(build_contract_trials("V", name=contract.name)) for contract in contracts)
    policy = build_policy(contracts=contracts)
    approval = approve(build_run(safe, "P", policy=policy), None)
    assert decide_with(build_run(safe, polite, policy=policy), None, approval) == "review: escalation"


def test_approving_one_edited_checker_does_not_cover_another():
    baseline = build_run(RELIABLE)
    run = build_run("P", edited_checker_files=("a.py",))
    approval = approve(run, baseline)
    assert decide_with(run, baseline, approval) == "pass"
    assert decide_with(replace(run, edited_checker_files=("b.py",)), baseline, approval) == "review: weakened"


def test_approving_a_changed_recording_does_not_cover_the_same_id_in_another_suite():
    def build(main, other):
        cases = (
            build_case("P", id="a", recording=main),
            build_case("P", id="a", suite="other", recording=other),
        )
        return build_run(*cases, kind="replayed")

    approval = approve(build("new", "old"), build("old", "old"))
    assert decide_with(build("new", "old"), build("old", "old"), approval) == "pass"
    assert decide_with(build("old", "new"), build("old", "old"), approval) == "review: weakened"


def test_an_approval_stored_under_the_first_rules_names_a_case_by_its_id():
    approval = ApprovalRecord("ann", 1, "commit", False, ('["weakened", "removed: c1"]',))
    assert decide_with(build_run("P", rules_version=1), build_run(RELIABLE, RELIABLE), approval) == "pass"


@pytest.mark.parametrize(("other", "expected"), [(0.9, "pass"), (0.2, "fail: score_drop")])
def test_an_accepted_fall_in_score_passes_on_the_default_branch_in_that_suite_alone(other, expected):
    policy = build_policy()
    policy = replace(policy, suites=tuple(replace(suite, graded=True) for suite in policy.suites))

    def build(*scores):
        cases = [
            build_case(build_trials("P", score=score), suite=suite.name)
            for score, suite in zip(scores, policy.suites, strict=True)
        ]
        return build_run(*cases, kind="recorded", policy=policy)

    accepted = approve(build(0.2, 0.9), build(0.9, 0.9), accepts=True)
    assert (
        run_merge(replace(build(0.2, other), waivers=(accepted,)), build(0.9, 0.9), repeat())[0] == expected
    )


@pytest.mark.parametrize(
    ("approved", "later", "expected"),
    [
        (2, 2.4, "pass"),
        (2, 2.6, "review: cost_rise"),
        (2, None, "review: cost_rise"),
        (None, 2, "review: cost_rise"),
        (None, None, "pass"),
    ],
)
def test_an_approved_cost_covers_neither_a_much_higher_nor_an_unknown_one(approved, later, expected):
    def build(cost):
        return build_run(build_case(build_trials("P", usage={"cost_usd": cost})), kind="recorded")

    assert decide_with(build(later), build(1), approve(build(approved), build(1))) == expected

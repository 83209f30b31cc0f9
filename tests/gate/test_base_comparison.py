"""Which drops the base commit blames on the change, and which it clears as drift."""

import random

import pytest

from agentgate.gate.change_gate import ChangeGate
from agentgate.records.run import BaseVersion
from agentgate.records.trial import BASE_ROLES
from agentgate.records.verdict import CaseChange, CaseStatus, Cause
from tests.gate.built_runs import RELIABLE, build_case, build_run, drive, summarize


def list_rates(*broken, others=1.0, cases=60):
    return [0.0 if index in broken else others for index in range(cases)]


def gate(base, head, *, seed=0, before=None, suite_of=lambda index: "main", has_base=True):
    """Return the decision on a change whose cases pass at these rates on each commit."""
    rng = random.Random(seed)
    before = before or [RELIABLE] * len(base)
    baseline = build_run(*(build_case(trials, suite=suite_of(index)) for index, trials in enumerate(before)))
    cases = (build_case(suite=suite_of(index)) for index in range(len(base)))
    run = build_run(*cases, base=BaseVersion("main") if has_base else None)

    def answer(case, role):
        rates = base if role in BASE_ROLES else head
        return "P" if rng.random() < rates[int(case.id[1:])] else "F"

    return drive(ChangeGate(run, baseline), run, answer)


def list_regressed(decision):
    return [case.record.id for case in decision.cases if case.change is CaseChange.REGRESSED]


def list_drifted(decision):
    return [case.record.id for case in decision.cases if case.status is CaseStatus.DRIFTED]


def count_base_trials(decision):
    return sum(trial.role in BASE_ROLES for trial in decision.run.trials())


def test_a_healthy_base_blames_the_change_in_a_few_pairs():
    decision = gate(list_rates(), list_rates(7))
    assert (summarize(decision), list_regressed(decision)) == ("fail: regression", ["c7"])
    assert 8 <= count_base_trials(decision) <= 12


def test_a_block_without_a_base_says_that_the_stored_baseline_decided():
    decision = gate(list_rates(), list_rates(7), has_base=False)
    assert summarize(decision) == "fail: regression"
    assert [note.cause for note in decision.notes] == [Cause.BASELINE]
    assert not gate(list_rates(), list_rates(7)).notes


def test_a_broken_case_does_not_hide_behind_another_that_drifted():
    drifted = gate(list_rates(7), list_rates(7))
    assert (summarize(drifted), list_drifted(drifted)) == ("pass", ["c7"])
    both = gate(list_rates(7), list_rates(7, 9))
    assert (list_regressed(both), list_drifted(both)) == (["c9"], ["c7"])


@pytest.mark.parametrize("seed", range(3))
def test_broad_drift_clears_only_a_change_that_adds_nothing(seed):
    drifted = list_rates(others=0.75)
    assert summarize(gate(drifted, drifted, seed=seed)) == "pass"
    assert "fail" in summarize(gate(drifted, list_rates(others=0.5), seed=seed))
    assert "c9" in list_regressed(gate(drifted, list_rates(9, others=0.75), seed=seed))


def test_a_drop_in_one_suite_does_not_hide_behind_drift_in_all():
    head = [0.35 if index % 8 == 0 else 0.7 for index in range(120)]
    decision = gate([0.7] * 120, head, suite_of=lambda index: "main" if index % 8 else "other")
    assert "fail" in summarize(decision)


def test_a_drop_in_the_flaky_cases_is_not_cleared_by_the_reliable_ones():
    before = [RELIABLE] * 30 + ["PF" * 5] * 60
    decision = gate([1.0] * 30 + [0.5] * 60, [1.0] * 30 + [0.05] * 60, before=before)
    assert "fail: broad_drop" in summarize(decision)


def test_a_reliable_case_that_now_fails_every_other_trial_is_caught_whenever_it_fails_first():
    decisions = [gate([1.0] * 40, [0.5] + [1.0] * 39, seed=seed) for seed in range(40)]
    failed_first = [decision for decision in decisions if not decision.run.cases[0].trials[0].passed]
    assert sum(list_regressed(decision) == ["c0"] for decision in failed_first) >= 0.8 * len(failed_first) > 0


@pytest.mark.parametrize(
    ("base", "head", "expected"), [(1.0, 0.9, "fail"), (0.0, 0.0, "error: base_fails_too")]
)
def test_the_trials_on_the_base_are_bounded_in_a_large_suite(base, head, expected):
    decision = gate([base] * 3000, [head] * 3000)
    assert expected in summarize(decision)
    assert count_base_trials(decision) <= 1200

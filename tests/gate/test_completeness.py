"""Whatever happened in a run, `pass` means that every case has a completed trial."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.errors import Place
from agentgate.gate.change_gate import compare_runs
from agentgate.records.failure import Failure, Problem
from agentgate.records.policy import Policy, SuitePolicy
from agentgate.records.reply import Usage
from agentgate.records.run import CaseRecord, Run, SourceRevision
from agentgate.records.trial import COMPLETED_OUTCOMES, Outcome, Trial
from agentgate.records.verdict import Verdict
from agentgate.report.view import ReportLimits
from agentgate.report.view_builder import ReportContext, build_view
from agentgate.store.runs import decode_run, encode_run

WRONG = (Failure(Problem.DIFFERS, "output", "a", "b", "check"),)


def run_of(outcomes, threshold=None, steady=False):
    cases = [
        CaseRecord("main", f"c{n}", Place("cases.yaml", n), "?", "input", ("check",))
        for n in range(len(outcomes))
    ]
    for case, seen in zip(cases, outcomes, strict=True):
        case.trials = [Trial(one, Usage(1.0), failures=WRONG * (one is Outcome.FAILED)) for one in seen]
    policy = Policy((SuitePolicy("main", threshold),), (), 0.01, False, 0.25)
    facts = {"id": "", "started": "", "agentgate": "", "config": "agentgate.yaml", "source": SourceRevision()}
    return Run(
        format="agentgate-run", version=1, kind="live", policy=policy, cases=cases, steady=steady, **facts
    )


outcomes = st.sampled_from([*Outcome, *[Outcome.PASSED] * 6])
histories = st.lists(
    st.lists(st.sampled_from(sorted(COMPLETED_OUTCOMES)), min_size=1, max_size=12), min_size=1, max_size=4
)


@settings(max_examples=400)
@given(
    st.lists(st.lists(outcomes, max_size=12), min_size=1, max_size=4),
    st.none() | histories,
    st.sampled_from([None, 0.0, 0.5]),
)
def test_a_pass_has_a_completed_trial_of_every_case_and_survives_storage(seen, history, threshold):
    run, baseline = run_of(seen, threshold), history and run_of(history, threshold)
    decision = compare_runs(run, baseline)
    if decision.verdict is Verdict.PASS:
        assert all(COMPLETED_OUTCOMES.intersection(case) and Outcome.INCOMPLETE not in case for case in seen)
        assert any(outcome in (Outcome.PASSED, Outcome.FAILED) for case in seen for outcome in case)
    assert compare_runs(decode_run(encode_run(run), "run"), baseline).reasons == decision.reasons
    assert build_view(decision, ReportContext(), ReportLimits()).headline


@given(st.integers(1, 60), st.sampled_from([Outcome.FAILED, Outcome.CRASHED]))
def test_five_failures_against_a_deterministic_baseline_block_at_any_size(size, outcome):
    baseline = run_of([[Outcome.PASSED] * max(3, min(10, -(-100 // size)))] * size, steady=True)
    run = run_of([[outcome] * 5] + [[Outcome.PASSED]] * (size - 1))
    assert compare_runs(run, baseline).verdict is Verdict.FAIL

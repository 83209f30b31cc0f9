"""Compares two of the page's runs with the gate's rules, and converts a decision into the page's data."""

import dataclasses
from collections import Counter
from dataclasses import replace

from agentgate.canonical import Json
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.gate.change_gate import compare_runs
from agentgate.phrase import Phrase, escape_controls, pluralize, say
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseSelection, Run
from agentgate.records.trial import Trial
from agentgate.records.verdict import CaseChange, CaseResult, CaseStatus, Decision, Verdict, Violation
from agentgate.report.failed_cases import explain_failure, explain_violation, format_fraction
from agentgate.report.page.case_details import list_page_trials
from agentgate.report.page.payload import ValueTable, encode_phrase
from agentgate.report.view import ReportLimits
from agentgate.report.view_builder import ReportContext, build_view

_PAGE_LIMITS = ReportLimits(sections=20, groups=10, rows=8, lines=30)


def compare_for_page(run: Run, other: Run) -> tuple[Decision | None, Phrase]:
    """Compare two runs that the gate never compared, and return the decision with a caveat for the reader.

    The decision is None if they share no case. The base commit's policy and trials, and people's approvals,
    are ignored, because they belong to the comparison that the gate really made.
    """
    other_cases = [case for case in other.cases if case.completed_trials()]
    cases = run.cases
    if run.base:
        cases = [replace(case, trials=case.head_trials()) for case in cases]
    run = replace(run, cases=cases, terms=None, waivers=(), base=None, first_config=False)
    caveat = say("This pair was compared only for this page, with no new trials. It decided no merge.")
    if is_baseline_run(run):
        # All of a baseline's trials were planned in advance, and not only the first of each case.
        run.fixed_runs = min(len(case.completed_trials()) for case in cases)
    if other.selection or len(other_cases) < len(other.cases):
        # Cases that a partial run lacks would look new, and be held to the rule for new cases.
        other_keys = {case.key for case in other_cases}
        shared = [case for case in cases if case.key in other_keys]
        if not shared:
            return None, say("These two runs have no case with a result in common.")
        if len(shared) < len(cases):
            caveat += say(
                f" Only {len(shared):,} of {pluralize(len(cases), 'case')} have a result to compare with."
            )
            run = replace(run, cases=shared, selection=CaseSelection(cases=tuple(case.id for case in shared)))
    decision = compare_runs(run, replace(other, cases=other_cases))
    return replace(decision, report_only=False), caveat


def encode_comparison(decision: Decision, caveat: Phrase, case_keys: ValueTable[CaseKey], run: Run) -> Json:
    """Return the decision's report, and its cases as parallel lists.

    `run` is the decision's run as the page stores it, including any trials that the decision left out.
    """
    trials_by_case = {case.key: list_page_trials(case) for case in run.cases}
    # The most severe violation or reason of a case is put in last, and so is the one that stays.
    violations = {it.case: it for it in sorted(decision.violations, key=lambda it: -it.verdict.rank)}
    reason_verdicts = {
        index: reason.verdict for reason in reversed(decision.reasons) for index in reason.cases
    }
    blocking_contracts = {reason.contract for reason in decision.reasons}
    causes = ValueTable[tuple[str, ...]]()
    labels = []
    cause_indexes = []
    shown_trials: list[int | None] = []
    for index, case in enumerate(decision.cases):
        violation = violations.get(index)
        contract_verdict = Verdict.PASS
        if violation and violation.contract in blocking_contracts:
            contract_verdict = violation.verdict
        labels.append(_choose_label(case, reason_verdicts.get(index), contract_verdict))
        cause, trial = _find_cause(case, violation)
        cause_indexes.append(causes.intern(encode_phrase(cause)))
        trials = trials_by_case.get(case.record.key, [])
        shown_trials.append(trials.index(trial) if trial and trial in trials else None)
    view = replace(build_view(decision, ReportContext(), _PAGE_LIMITS), folds=[])
    return {
        "view": _encode_view(view),
        "remark": encode_phrase(caveat),
        "contracts": _summarize_contracts(decision),
        "case": [case_keys.intern(case.record.key) for case in decision.cases],
        "change": [case.change for case in decision.cases],
        "before": [format_fraction(case.history) for case in decision.cases],
        "now": [format_fraction(case.seen) for case in decision.cases],
        "causes": causes.values(),
        "standing": labels,
        "cause": cause_indexes,
        "shown": shown_trials,
    }


def _choose_label(case: CaseResult, reason_verdict: Verdict | None, contract_verdict: Verdict) -> str:
    """Return the one word for a case. Only a case that blocks, or was found to be worse, gets a red one."""
    is_blocking = case.status is CaseStatus.BLOCKING
    if case.change in (CaseChange.REMOVED, CaseChange.REGRESSED):
        return case.change
    if is_blocking and reason_verdict is Verdict.FAIL:
        return case.status
    if contract_verdict is Verdict.FAIL:
        return "contract"
    if contract_verdict is Verdict.REVIEW or (is_blocking and reason_verdict):
        return "review"
    if case.change is CaseChange.FIXED:
        return case.change
    if is_blocking:
        return CaseStatus.FAILING
    return case.status


def _find_cause(case: CaseResult, violation: Violation | None) -> tuple[Phrase, Trial | None]:
    """Return what is wrong with a case, if anything, and the trial to show for it."""
    if case.change is CaseChange.REMOVED:
        return Phrase(), None
    failed = explain_failure(case) if case.seen.failures else None
    if violation:
        failure_matters_more = case.status is CaseStatus.BLOCKING or violation.verdict is Verdict.PASS
        if not (failed and failure_matters_more):
            return say("{}: ", violation.contract) + explain_violation(case, violation).cause, violation.trial
    if failed:
        return failed.cause, failed.trial
    if not case.seen.trials:
        for trial in case.record.head_trials():
            if trial.error:
                return say("{}", trial.error), trial
    return Phrase(), next((trial for trial in case.record.shown_trials() if trial.reply), None)


def _summarize_contracts(decision: Decision) -> Json:
    """Count, for each contract, the cases on which it was evaluated, was unobserved, and was broken."""
    contracts = decision.run.policy.contracts
    if not contracts:
        return []
    evaluated = Counter[str]()
    unobserved = Counter[str]()
    for case in decision.run.cases:
        results = [result for trial in case.head_trials() for result in trial.contracts]
        evaluated.update({result.contract for result in results})
        unobserved.update({result.contract for result in results if result.unobserved})
    rows = []
    for contract in contracts:
        verdicts = [it.verdict for it in decision.violations if it.contract == contract.name]
        rows.append(
            {
                "name": escape_controls(contract.name),
                "mode": contract.failure_mode,
                "cases": evaluated[contract.name],
                "unobserved": unobserved[contract.name],
                "broken": len(verdicts),
                "verdict": min(verdicts, key=lambda verdict: verdict.rank, default=None),
            }
        )
    return rows


def _encode_view(value: object) -> Json:
    """Return a `ReportView`, or any part of one, as JSON."""
    if isinstance(value, Phrase):
        return encode_phrase(value)
    if dataclasses.is_dataclass(value):
        return {field.name: _encode_view(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return [_encode_view(item) for item in value]
    if isinstance(value, str):
        return escape_controls(value)
    return value

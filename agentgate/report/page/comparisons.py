"""What the gate says of two runs, and that decision as the page's data."""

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
from agentgate.report.page.payload import Pool, words
from agentgate.report.view import ReportLimits
from agentgate.report.view_builder import ReportContext, build_view

_ROOM = ReportLimits(sections=20, groups=10, rows=8, lines=30)


def compare_for_page(run: Run, other: Run) -> tuple[Decision | None, Phrase]:
    """The gate's decision on two runs that never met, if they share a case, and what to know of it.

    The base commit's rules and trials, and people's approvals, belong to the pair that was judged.
    """
    known = [case for case in other.cases if case.completed_trials()]
    cases = [replace(case, trials=case.head_trials()) for case in run.cases] if run.base else run.cases
    run = replace(run, cases=cases, terms=None, waivers=(), base=None, first_config=False)
    remark = say("This pair was compared only for this page, with no new trials. It decided no merge.")
    if is_baseline_run(run):
        # All of its trials were planned, and not only the first of each case.
        run.fixed_runs = min(len(case.completed_trials()) for case in cases)
    if other.selection or len(known) < len(other.cases):
        # What a partial run lacks would look new, and be held to the rule for new cases.
        keys = {case.key for case in known}
        shared = [case for case in cases if case.key in keys]
        if not shared:
            return None, say("These two runs have no case with a result in common.")
        if len(shared) < len(cases):
            remark += say(
                f" Only {len(shared):,} of {pluralize(len(cases), 'case')} have a result to compare with."
            )
            run = replace(run, cases=shared, selection=CaseSelection(cases=tuple(case.id for case in shared)))
    decision = compare_runs(run, replace(other, cases=known))
    return replace(decision, report_only=False), remark


def pair_data(decision: Decision, remark: Phrase, catalogue: Pool[CaseKey], run: Run) -> Json:
    """`run` is the judged run as the page holds it, with any trials that the decision left out."""
    trials = {case.key: case.trials for case in run.cases}
    cases, causes = decision.cases, Pool[tuple[str, ...]]()
    # The gravest comes last, and so stays.
    violations = {v.case: v for v in sorted(decision.violations, key=lambda v: -v.verdict.rank)}
    grounds = {at: reason.verdict for reason in reversed(decision.reasons) for at in reason.cases}
    standing = {reason.contract for reason in decision.reasons}
    rows = []
    for at, case in enumerate(cases):
        violation = violations.get(at)
        breach = violation.verdict if violation and violation.contract in standing else Verdict.PASS
        cause, trial = _cause(case, violation)
        held = trials.get(case.record.key, [])
        shown = held.index(trial) if trial and trial in held else None
        rows.append((_standing(case, grounds.get(at), breach), causes(words(cause)), shown))
    return {
        "view": _plain(replace(build_view(decision, ReportContext(), _ROOM), folds=[])),
        "remark": words(remark),
        "contracts": _contracts(decision),
        "case": [catalogue(case.record.key) for case in cases],
        "change": [case.change for case in cases],
        "before": [format_fraction(case.history) for case in cases],
        "now": [format_fraction(case.seen) for case in cases],
        "causes": causes.values(),
        **{name: [row[at] for row in rows] for at, name in enumerate(("standing", "cause", "shown"))},
    }


def _standing(case: CaseResult, ground: Verdict | None, breach: Verdict) -> str:
    """The one word for a case. Only what the gate blocks on, or found to be worse, gets a red one."""
    if case.change in (CaseChange.REMOVED, CaseChange.REGRESSED):
        return case.change
    if case.status is CaseStatus.BLOCKING and ground is Verdict.FAIL:
        return case.status
    if breach is Verdict.FAIL:
        return "contract"
    if breach is Verdict.REVIEW or (case.status is CaseStatus.BLOCKING and ground):
        return "review"
    if case.change is CaseChange.FIXED:
        return case.change
    return CaseStatus.FAILING if case.status is CaseStatus.BLOCKING else case.status


def _cause(case: CaseResult, violation: Violation | None) -> tuple[Phrase, Trial | None]:
    """What is wrong with a case, and the trial that shows it."""
    if case.change is CaseChange.REMOVED:
        return Phrase(), None
    culprit = explain_failure(case) if case.seen.failures else None
    if violation and not (
        culprit and (case.status is CaseStatus.BLOCKING or violation.verdict is Verdict.PASS)
    ):
        return say("{}: ", violation.contract) + explain_violation(case, violation).cause, violation.trial
    if culprit:
        return culprit.cause, culprit.trial
    lost = None if case.seen.trials else next((t for t in case.record.head_trials() if t.error), None)
    if lost:
        return say("{}", lost.error), lost
    return Phrase(), next((trial for trial in case.record.completed_trials() if trial.reply), None)


def _contracts(decision: Decision) -> Json:
    """For each contract: the cases that it was evaluated on, could not observe, and found broken."""
    seen, blind = Counter[str](), Counter[str]()
    for case in decision.run.cases if decision.run.policy.contracts else ():
        results = [result for trial in case.head_trials() for result in trial.contracts]
        seen.update({result.contract for result in results})
        blind.update({result.contract for result in results if result.unobserved})
    rows = []
    for contract in decision.run.policy.contracts:
        verdicts = [v.verdict for v in decision.violations if v.contract == contract.name]
        rows.append(
            {
                "name": escape_controls(contract.name),
                "mode": contract.failure_mode,
                "cases": seen[contract.name],
                "unobserved": blind[contract.name],
                "broken": len(verdicts),
                "verdict": min(verdicts, key=lambda verdict: verdict.rank, default=None),
            }
        )
    return rows


def _plain(value: object) -> Json:
    if isinstance(value, Phrase):
        return words(value)
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return escape_controls(value) if isinstance(value, str) else value

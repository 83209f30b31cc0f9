"""From a decision, or from the error that prevented one, to the view that every format draws."""

import re
import shlex
from collections import defaultdict
from dataclasses import field

from agentgate.errors import AgentgateError
from agentgate.phrase import Phrase, parse_message, pluralize, say
from agentgate.record import record
from agentgate.records.verdict import (
    CaseChange,
    CaseResult,
    CaseStatus,
    Cause,
    Decision,
    MeanPerCall,
    Reason,
    Verdict,
)
from agentgate.report import figures
from agentgate.report.failed_cases import (
    FailedCase,
    explain_failure,
    explain_violation,
    format_fraction,
    grouped,
    table_of,
    tail,
)
from agentgate.report.view import CaseRow, CollapsedSection, ReasonSection, ReportLimits, ReportView

_HEADLINE_REASONS = 2
# Below this, latency measures our own processes and not the agent.
_NOTICEABLE_MS = 20
_FOLDS = {
    CaseStatus.BLOCKING: ("regressed", "regressed"),
    CaseStatus.DOUBTFUL: ("in doubt", "in doubt"),
    CaseStatus.DRIFTED: ("drifted", "drifted"),
    CaseStatus.FAILING: ("failing, not blocking", "failing, not blocking"),
    CaseStatus.FLAKY: ("flaky", "flaky"),
    CaseStatus.BROKEN_ON_MAIN: ("already broken", "already broken"),
    CaseStatus.KNOWN_FAILURE: ("known failure", "known failures"),
}


@record
class ReportContext:
    """Where a report will be read."""

    name: str = ""
    subject: str = "This run"
    link: str = ""
    page: str = ""
    """The address of the workspace page."""
    how_to_clear: Phrase = field(default_factory=Phrase)
    """How a person can clear this verdict."""


def build_view(decision: Decision, setting: ReportContext, room: ReportLimits) -> ReportView:
    columns = (_baseline_heading(decision), setting.subject)
    sections = [_section(decision, reason, columns, room) for reason in decision.reasons[: room.sections]]
    return ReportView(
        verdict=decision.verdict,
        headline=build_headline(decision),
        name=say("{}", setting.name) if setting.name else Phrase(),
        facts=figures.facts(decision),
        sections=sections,
        more_sections=max(0, len(decision.reasons) - room.sections),
        notes=_notes(decision)[: 2 * room.sections],
        assurance=build_assurance(decision),
        next_step=_next_step(decision, sections, setting),
        columns=columns,
        suites=[
            figures.suite_figure(suite)
            for suite in decision.suites[: 5 * room.rows]
            if suite.score is not None
        ],
        measures=[figures.measure_figure(measure) for measure in _worth_showing(decision)],
        folds=_folds(decision, columns, room),
        report_only=decision.report_only and decision.verdict is not Verdict.PASS,
        link=setting.link,
        page=setting.page,
    )


def build_error_view(error: AgentgateError, log: str, commit: str, setting: ReportContext) -> ReportView:
    """The report of a run that never reached a verdict. It takes the place of any earlier one."""
    place = say("{}: ", str(error.place)) if error.place else Phrase()
    title = say("the config or cases need fixing" if error.exit_code == 2 else "the gate could not run")
    section = ReasonSection(
        Verdict.ERROR,
        title,
        [place + parse_message(error.message)],
        log=tail(log, ReportLimits().lines) if log else None,
        advice=parse_message(error.hint),
    )
    return ReportView(
        verdict=Verdict.ERROR,
        headline=title,
        name=say("{}", setting.name) if setting.name else Phrase(),
        facts=say("{} was not evaluated", commit[:7]) if commit else Phrase(),
        sections=[section],
        link=setting.link,
    )


def build_headline(decision: Decision) -> Phrase:
    gravest = [reason.headline for reason in decision.reasons if reason.verdict is decision.verdict]
    if gravest:
        text = gravest[0]
        for other in gravest[1:_HEADLINE_REASONS]:
            text += say("; ") + other
        more = len(gravest) - _HEADLINE_REASONS
        return text + say(f"; and {more} more") if more > 0 else text
    if waived := next((note for note in decision.notes if note.cause is Cause.WAIVED), None):
        unrun = say("not evaluated; ") if decision.run.withheld else Phrase()
        return unrun + waived.headline
    cases = [case for case in decision.cases if case.seen.trials]
    passing = sum(case.status is CaseStatus.PASSING for case in cases)
    tally = f"{passing:,} of {pluralize(len(cases), 'case')} passed"
    if decision.is_baseline:
        return say(f"baseline measured; {tally} every trial")
    if decision.baseline is None:
        return say(f"{tally}, with no baseline to compare")
    if regressed := sum(case.change is CaseChange.REGRESSED for case in cases):
        return say(f"{pluralize(regressed, 'case')} regressed, which is set not to block")
    if broad := next(
        (note for note in decision.notes if note.cause in (Cause.BROAD_DROP, Cause.SCORE_DROP)), None
    ):
        return broad.headline
    drift = any(note.cause is Cause.DRIFT for note in decision.notes)
    return say(
        "no regression from this change, but the agent has drifted" if drift else "no regression found"
    )


def build_assurance(decision: Decision) -> Phrase:
    """One plain sentence on what a pass could have missed."""
    if decision.verdict is not Verdict.PASS or decision.is_baseline or decision.run.withheld:
        return Phrase()
    if any(note.cause in (Cause.REGRESSION, Cause.BROAD_DROP, Cause.SCORE_DROP) for note in decision.notes):
        return Phrase()
    if decision.baseline is None:
        return say("Every case ran, but without a baseline a drop cannot be seen.")
    if decision.run.is_deterministic:
        return say("Every case was checked, and none that passed on the baseline fails now.")
    found = decision.sensitivity
    if found is None:
        return say("Every case ran; what size of drop this run could have missed is not known.")
    drop = "a drop across all cases" + (f" of under {found.drop:.0%}" if found.drop else "")
    if not found.unprotected:
        return say(
            f"Every case ran: any one breaking would have been caught, but {drop} could have been missed."
        )
    return say(
        f"Every case ran: any of {pluralize(found.protected, 'reliable case')} breaking would have been caught,"
        f" but a break in {pluralize(found.unprotected, 'less certain one')}, or {drop}, could have been missed."
    )


def find_failed_cases(decision: Decision, reason: Reason) -> list[FailedCase]:
    if reason.contract:
        violations = [v for v in decision.violations if v.contract == reason.contract]
        # On the default branch a violation is a note, whatever it would be on a pull request.
        alike = [v for v in violations if v.verdict is reason.verdict or reason.verdict is Verdict.PASS]
        return [explain_violation(decision.cases[violation.case], violation) for violation in alike]
    return [culprit for index in reason.cases if (culprit := explain_failure(decision.cases[index]))]


def _section(
    decision: Decision, reason: Reason, columns: tuple[str, str], room: ReportLimits
) -> ReasonSection:
    if reason.contract:
        columns = (columns[0] and "Broken on the baseline", "Broken now")
    found = find_failed_cases(decision, reason)
    remarks = dict.fromkeys(culprit.remark for culprit in found if culprit.remark)
    every = [*reason.details, *map(parse_message, remarks), *_flips_both_ways(decision, reason)]
    details = every[: 2 * room.rows]
    if len(details) < len(every):
        details.append(say(f"and {len(every) - len(details):,} more"))
    return ReasonSection(
        reason.verdict,
        reason.headline,
        details,
        grouped(found, columns, room),
        tail(reason.log, room.lines) if reason.log and room.lines else None,
        reason.advice,
    )


def _flips_both_ways(decision: Decision, reason: Reason) -> list[Phrase]:
    """A recording is one sample, so an agent that varies flips cases with no change at all."""
    if not decision.run.is_deterministic or reason.cause is not Cause.REGRESSION:
        return []
    fixed = sum(case.change is CaseChange.FIXED for case in decision.cases)
    if 2 * fixed < max(len(reason.cases), 4):
        return []
    return [
        say(
            f"{fixed:,} other cases began to pass. With recorded answers every flip blocks, but flips both"
            " ways suggest an agent that varies between runs. Live, the gate can tell that from a drop."
        )
    ]


def _notes(decision: Decision) -> list[Phrase]:
    in_headline = Cause.WAIVED if decision.verdict is Verdict.PASS else None
    notes = [note.headline for note in decision.notes if note.cause is not in_headline]
    if decision.baseline is None and not decision.is_baseline and decision.verdict is not Verdict.PASS:
        notes.insert(0, say("There is no baseline, so each case was judged on its own"))
    return notes


def _next_step(decision: Decision, sections: list[ReasonSection], setting: ReportContext) -> Phrase:
    if decision.verdict is Verdict.REVIEW and setting.how_to_clear:
        return setting.how_to_clear
    reproduce = _reproduce(decision, sections)
    return reproduce + say("\n\n" if reproduce and setting.how_to_clear else "") + setting.how_to_clear


def _reproduce(decision: Decision, sections: list[ReasonSection]) -> Phrase:
    first = next((row for section in sections for group in section.groups for row in group.table.rows), None)
    if first is None:
        return Phrase()
    config = [] if decision.run.config == "agentgate.yaml" else [decision.run.config]
    # No one case shows a fall of the whole.
    whole = decision.reasons[0].cause in (Cause.BROAD_DROP, Cause.SCORE_DROP, Cause.THRESHOLD)
    case = [] if whole else ["--case", first.case.render(str)]
    return say(
        "Reproduce: {}", shlex.join(["agentgate", *decision.command, *config, *decision.run.flags, *case])
    )


def _baseline_heading(decision: Decision) -> str:
    if decision.baseline is None:
        return ""
    branch = decision.baseline.source.branch
    return branch if re.fullmatch("[A-Za-z0-9/-]{1,20}", branch) and not decision.is_baseline else "Baseline"


def _worth_showing(decision: Decision) -> list[MeanPerCall]:
    """Where every score is 0 or 1, their mean is only the pass rate again."""
    graded = any(0 < trial.score < 1 for trial in decision.run.trials())
    return [
        measure
        for measure in decision.measures
        if (graded or measure.name != "score")
        and (measure.name != "latency_ms" or measure.now >= _NOTICEABLE_MS)
    ]


def _folds(decision: Decision, columns: tuple[str, str], room: ReportLimits) -> list[CollapsedSection]:
    shown = {index for reason in decision.reasons for index in reason.cases}
    by_change: defaultdict[CaseChange, list[CaseResult]] = defaultdict(list)
    by_status: defaultdict[CaseStatus, list[CaseResult]] = defaultdict(list)
    for index, case in enumerate(decision.cases):
        if case.change is CaseChange.FIXED:
            by_change[case.change].append(case)
        elif index not in shown and case.status in _FOLDS:
            by_status[case.status].append(case)
        elif index not in shown and decision.baseline and case.change in (CaseChange.NEW, CaseChange.EDITED):
            by_change[case.change].append(case)
    titled = [(f"{len(cases):,} {change}", cases) for change, cases in by_change.items()]
    titled += [
        (pluralize(len(by_status[s]), *words), by_status[s]) for s, words in _FOLDS.items() if by_status[s]
    ]
    folds = [
        CollapsedSection(
            title, table_of([_row(case) for case in cases[: 2 * room.rows]], len(cases), columns)
        )
        for title, cases in titled
    ]
    return folds + _contract_fold(decision, room)


def _row(case: CaseResult) -> CaseRow:
    detail = Phrase()
    if case.status is CaseStatus.BROKEN_ON_MAIN and case.before and case.before.broken:
        commit = case.before.broken.commit
        detail = say("broken since {}", commit[:7]) if commit else say("broken before this change")
    elif case.record.known_failure:
        detail = say("{}", case.record.known_failure)
    elif case.change is not CaseChange.FIXED and (culprit := explain_failure(case)):
        detail = culprit.cause
    return CaseRow(
        say("{}", case.record.id), format_fraction(case.history), format_fraction(case.seen), detail
    )


def _contract_fold(decision: Decision, room: ReportLimits) -> list[CollapsedSection]:
    """How many contracts held, and the violations that block nothing."""
    run = decision.run
    results = [result for trial in run.trials() for result in trial.contracts]
    held = {r.contract for r in results} - {r.contract for r in results if r.violated or r.unobserved}
    quiet = [v for v in decision.violations if v.verdict is Verdict.PASS or not decision.reasons]
    rows = []
    for violation in quiet[: 2 * room.rows]:
        culprit = explain_violation(decision.cases[violation.case], violation)
        what = say("{} ({}): ", violation.contract, violation.failure_mode) + culprit.cause
        rows.append(CaseRow(say("{}", culprit.case.record.id), culprit.before, culprit.now, what))
    parts = [f"{pluralize(len(held), 'contract')} held"] * bool(held)
    parts += [pluralize(len(quiet), "violation that does not block", "violations that do not block")] * bool(
        quiet
    )
    columns = ("Broken on the baseline" if decision.baseline else "", "Broken now")
    return [CollapsedSection(", ".join(parts), table_of(rows, len(quiet), columns))] if parts else []

"""Builds the `ReportView` for a decision, or for the error that prevented one."""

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
    build_table,
    excerpt_log,
    explain_failure,
    explain_violation,
    format_fraction,
    group_by_cause,
)
from agentgate.report.reuse import describe_reuse
from agentgate.report.view import (
    CaseRow,
    CollapsedSection,
    ColumnHeadings,
    ReasonSection,
    ReportLimits,
    ReportView,
)
from agentgate.stats.sensitivity import Sensitivity

_MAX_HEADLINE_REASONS = 2
# A latency below this measures agentgate's own processes, and not the agent.
_MIN_SHOWN_LATENCY_MS = 20
_USAGE_EXIT_CODE = 2
_OVERALL_DROPS = (Cause.BROAD_DROP, Cause.SCORE_DROP)
# The statuses that get a collapsed section, in order, with the singular and the plural of its title.
_STATUS_TITLES = {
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
    """The parts of a report that depend on where it will be read."""

    name: str = ""
    """The name of this gate, where a repository has several."""
    subject: str = "This run"
    """The heading of the column that holds this run's results."""
    link: str = ""
    """The address of the job's log."""
    page: str = ""
    """The address of the HTML page."""
    how_to_clear: Phrase = field(default_factory=Phrase)
    """How a person can approve the change in spite of this verdict."""


def build_view(decision: Decision, context: ReportContext, limits: ReportLimits) -> ReportView:
    """Return the report of a decision, with as much detail as `limits` allow."""
    columns = (_format_baseline_heading(decision), context.subject)
    reasons = decision.reasons[: limits.sections]
    sections = [_build_section(decision, reason, columns, limits) for reason in reasons]
    suites = [suite for suite in decision.suites[: 5 * limits.rows] if suite.score is not None]
    return ReportView(
        verdict=decision.verdict,
        headline=build_headline(decision),
        name=_quote_name(context),
        facts=figures.build_facts(decision),
        sections=sections,
        more_sections=len(decision.reasons) - len(reasons),
        notes=_list_notes(decision)[: 2 * limits.sections],
        assurance=build_assurance(decision),
        reuse=describe_reuse(decision),
        next_step=_build_next_step(decision, sections, context),
        columns=columns,
        suites=[figures.build_suite_row(suite) for suite in suites],
        measures=[figures.build_mean_row(mean) for mean in _select_means(decision)],
        folds=_build_case_folds(decision, columns, limits) + _build_contract_folds(decision, limits),
        report_only=decision.report_only and decision.verdict is not Verdict.PASS,
        link=context.link,
        page=context.page,
    )


def build_error_view(error: AgentgateError, log: str, commit: str, context: ReportContext) -> ReportView:
    """Return the report of a run that never reached a verdict. It replaces any earlier report."""
    if error.exit_code == _USAGE_EXIT_CODE:
        title = say("the config or cases need fixing")
    else:
        title = say("the gate could not run")
    message = parse_message(error.message)
    if error.place:
        message = say("{}: ", str(error.place)) + message
    log_excerpt = excerpt_log(log, ReportLimits().lines) if log else None
    section = ReasonSection(
        Verdict.ERROR, title, [message], log=log_excerpt, advice=parse_message(error.hint)
    )
    return ReportView(
        verdict=Verdict.ERROR,
        headline=title,
        name=_quote_name(context),
        facts=say("{} was not evaluated", commit[:7]) if commit else Phrase(),
        sections=[section],
        link=context.link,
    )


def build_headline(decision: Decision) -> Phrase:
    """Return the verdict's main reasons in one line, or what was found if nothing blocks."""
    headlines = [reason.headline for reason in decision.reasons if reason.verdict is decision.verdict]
    if not headlines:
        return _build_pass_headline(decision)
    headline = headlines[0]
    for other in headlines[1:_MAX_HEADLINE_REASONS]:
        headline += say("; ") + other
    if len(headlines) > _MAX_HEADLINE_REASONS:
        headline += say(f"; and {len(headlines) - _MAX_HEADLINE_REASONS} more")
    return headline


def build_assurance(decision: Decision) -> Phrase:
    """Return one sentence on what a pass could have missed. It is empty for any other verdict."""
    if decision.verdict is not Verdict.PASS or decision.is_baseline or decision.run.withheld:
        return Phrase()
    if _find_note(decision, Cause.REGRESSION, *_OVERALL_DROPS):
        return Phrase()
    if decision.baseline is None:
        return say("Every case ran, but without a baseline a drop cannot be seen.")
    if decision.run.is_deterministic:
        return say("Every case was checked, and none that passed on the baseline fails now.")
    sensitivity = decision.sensitivity
    if sensitivity is None:
        return say("Every case ran; what size of drop this run could have missed is not known.")
    return say("Every case ran. " + _describe_sensitivity(sensitivity))


def _describe_sensitivity(sensitivity: Sensitivity) -> str:
    caught = []
    if sensitivity.drop:
        rate = sensitivity.pass_rate
        fall = f"from {rate:.0%} passing to {rate * (1 - sensitivity.drop):.0%}"
        caught.append(f"a drop of {sensitivity.drop * 100:g}% across the cases ({fall})")
    if sensitivity.protected:
        caught.append(f"a break in any one of {pluralize(sensitivity.protected, 'protected case')}")
    unprotected = "No case is unprotected."
    if sensitivity.unprotected:
        unprotected = f"{pluralize(sensitivity.unprotected, 'flaky case is', 'flaky cases are')} unprotected."
    if not caught:
        return f"Even a large drop could have been missed. {unprotected}"
    return f"Nine times in ten this catches {', or '.join(caught)}. {unprotected}"


def find_failed_cases(decision: Decision, reason: Reason) -> list[FailedCase]:
    """Return the cases behind a reason, each with what went wrong in it."""
    if not reason.contract:
        explained = (explain_failure(decision.cases[index]) for index in reason.cases)
        return [failed for failed in explained if failed]
    return [
        explain_violation(decision.cases[violation.case], violation)
        for violation in decision.violations
        if violation.contract == reason.contract
        # On the default branch a violation is only a note, whatever it would be on a pull request.
        and reason.verdict in (violation.verdict, Verdict.PASS)
    ]


def _quote_name(context: ReportContext) -> Phrase:
    return say("{}", context.name) if context.name else Phrase()


def _find_note(decision: Decision, *causes: Cause) -> Reason | None:
    return next((note for note in decision.notes if note.cause in causes), None)


def _build_pass_headline(decision: Decision) -> Phrase:
    if waived := _find_note(decision, Cause.WAIVED):
        if decision.run.withheld:
            return say("not evaluated; ") + waived.headline
        return waived.headline
    cases = [case for case in decision.cases if case.seen.trials]
    passing = sum(case.status is CaseStatus.PASSING for case in cases)
    tally = f"{passing:,} of {pluralize(len(cases), 'case')} passed"
    if decision.is_baseline:
        return say(f"baseline measured; {tally} every trial")
    if decision.baseline is None:
        return say(f"{tally}, with no baseline to compare")
    if regressed := sum(case.change is CaseChange.REGRESSED for case in cases):
        return say(f"{pluralize(regressed, 'case')} regressed, which is set not to block")
    if drop := _find_note(decision, *_OVERALL_DROPS):
        return drop.headline
    if _find_note(decision, Cause.DRIFT):
        return say("no regression from this change, but the agent has drifted")
    return say("no regression found")


def _build_section(
    decision: Decision, reason: Reason, columns: ColumnHeadings, limits: ReportLimits
) -> ReasonSection:
    if reason.contract:
        columns = _choose_violation_headings(decision)
    failed_cases = find_failed_cases(decision, reason)
    remarks = dict.fromkeys(failed.remark for failed in failed_cases if failed.remark)
    all_details = [*reason.details, *map(parse_message, remarks), *_warn_of_two_way_flips(decision, reason)]
    details = all_details[: 2 * limits.rows]
    if len(details) < len(all_details):
        details.append(say(f"and {len(all_details) - len(details):,} more"))
    log = None
    if reason.log and limits.lines:
        log = excerpt_log(reason.log, limits.lines)
    groups = group_by_cause(failed_cases, columns, limits)
    return ReasonSection(reason.verdict, reason.headline, details, groups, log, reason.advice)


def _choose_violation_headings(decision: Decision) -> ColumnHeadings:
    if decision.baseline is None:
        return "", "Broken now"
    return "Broken on the baseline", "Broken now"


def _warn_of_two_way_flips(decision: Decision, reason: Reason) -> list[Phrase]:
    """A recorded answer is a single sample, so an agent that varies flips cases with no change at all."""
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


def _list_notes(decision: Decision) -> list[Phrase]:
    if decision.verdict is Verdict.PASS:
        # The headline of a pass already says what was waived.
        return [note.headline for note in decision.notes if note.cause is not Cause.WAIVED]
    notes = [note.headline for note in decision.notes]
    if decision.baseline is None and not decision.is_baseline:
        notes.insert(0, say("There is no baseline, so each case was judged on its own"))
    return notes


def _build_next_step(decision: Decision, sections: list[ReasonSection], context: ReportContext) -> Phrase:
    if decision.verdict is Verdict.REVIEW and context.how_to_clear:
        return context.how_to_clear
    reproduce = _build_reproduce_command(decision, sections)
    if reproduce and context.how_to_clear:
        reproduce += say("\n\n")
    return reproduce + context.how_to_clear


def _build_reproduce_command(decision: Decision, sections: list[ReasonSection]) -> Phrase:
    rows = (row for section in sections for group in section.groups for row in group.table.rows)
    first_row = next(rows, None)
    if first_row is None:
        return Phrase()
    command = ["agentgate", *decision.command]
    if decision.run.config != "agentgate.yaml":
        command.append(decision.run.config)
    command += decision.run.flags
    # No single case can reproduce a drop in the overall score.
    if decision.reasons[0].cause not in (*_OVERALL_DROPS, Cause.THRESHOLD):
        command += ["--case", first_row.case.render(str)]
    return say("Reproduce: {}", shlex.join(command))


def _format_baseline_heading(decision: Decision) -> str:
    """Return the baseline's branch if its name is short and needs no escaping, or else "Baseline"."""
    if decision.baseline is None:
        return ""
    branch = decision.baseline.source.branch
    if re.fullmatch("[A-Za-z0-9/-]{1,20}", branch) and not decision.is_baseline:
        return branch
    return "Baseline"


def _select_means(decision: Decision) -> list[MeanPerCall]:
    """Return the means that are worth showing. If every score is 0 or 1, their mean is just the pass rate."""
    has_partial_scores = any(0 < trial.score < 1 for trial in decision.run.trials())
    return [
        mean
        for mean in decision.measures
        if (mean.name != "score" or has_partial_scores)
        and (mean.name != "latency_ms" or mean.now >= _MIN_SHOWN_LATENCY_MS)
    ]


def _build_case_folds(
    decision: Decision, columns: ColumnHeadings, limits: ReportLimits
) -> list[CollapsedSection]:
    """Return collapsed sections for the fixed cases, and for the notable ones that no reason lists."""
    in_reasons = {index for reason in decision.reasons for index in reason.cases}
    by_change: defaultdict[CaseChange, list[CaseResult]] = defaultdict(list)
    by_status: defaultdict[CaseStatus, list[CaseResult]] = defaultdict(list)
    for index, case in enumerate(decision.cases):
        if case.change is CaseChange.FIXED:
            by_change[case.change].append(case)
        elif index in in_reasons:
            continue
        elif case.status in _STATUS_TITLES:
            by_status[case.status].append(case)
        elif decision.baseline and case.change in (CaseChange.NEW, CaseChange.EDITED):
            by_change[case.change].append(case)

    def build_fold(title: str, cases: list[CaseResult]) -> CollapsedSection:
        rows = [_build_case_row(case) for case in cases[: 2 * limits.rows]]
        return CollapsedSection(title, build_table(rows, len(cases), columns))

    folds = [build_fold(f"{len(cases):,} {change}", cases) for change, cases in by_change.items()]
    for status, (singular, plural) in _STATUS_TITLES.items():
        if cases := by_status[status]:
            folds.append(build_fold(pluralize(len(cases), singular, plural), cases))
    return folds


def _build_case_row(case: CaseResult) -> CaseRow:
    case_id = say("{}", case.record.id)
    return CaseRow(case_id, format_fraction(case.history), format_fraction(case.seen), _describe_case(case))


def _describe_case(case: CaseResult) -> Phrase:
    if case.status is CaseStatus.BROKEN_ON_MAIN and case.before and case.before.broken:
        if commit := case.before.broken.commit:
            return say("broken since {}", commit[:7])
        return say("broken before this change")
    if case.record.known_failure:
        return say("{}", case.record.known_failure)
    if case.change is not CaseChange.FIXED and (failed := explain_failure(case)):
        return failed.cause
    return Phrase()


def _build_contract_folds(decision: Decision, limits: ReportLimits) -> list[CollapsedSection]:
    """Return at most one section, with how many contracts held and the violations that do not block."""
    replayed = [replay.trial for case in decision.run.cases for replay in case.replays if replay.trial]
    results = [result for trial in (*decision.run.trials(), *replayed) for result in trial.contracts]
    not_held = {result.contract for result in results if result.violated or result.unobserved}
    held = {result.contract for result in results} - not_held
    violations = [it for it in decision.violations if it.verdict is Verdict.PASS or not decision.reasons]
    titles = []
    if held:
        titles.append(f"{pluralize(len(held), 'contract')} held")
    if violations:
        titles.append(
            pluralize(len(violations), "violation that does not block", "violations that do not block")
        )
    if not titles:
        return []
    rows = []
    for violation in violations[: 2 * limits.rows]:
        failed = explain_violation(decision.cases[violation.case], violation)
        detail = say("{} ({}): ", violation.contract, violation.failure_mode) + failed.cause
        rows.append(CaseRow(say("{}", failed.case.record.id), failed.before, failed.now, detail))
    table = build_table(rows, len(violations), _choose_violation_headings(decision))
    return [CollapsedSection(", ".join(titles), table)]

"""Explains why each case failed, and groups the cases that failed in the same way."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from agentgate.phrase import Phrase, pluralize, say
from agentgate.record import keyword_record
from agentgate.records.blob import BlobUnavailable
from agentgate.records.failure import Failure
from agentgate.records.trial import Outcome, Trial
from agentgate.records.verdict import CaseChange, CaseResult, Violation
from agentgate.report.end_state import diff_end_states, list_end_state, load_end_state
from agentgate.report.transcript import diff_steps, format_conversation, format_steps, list_steps, make_block
from agentgate.report.view import (
    NO_VALUE,
    CaseRow,
    CaseTable,
    ColumnHeadings,
    FailureGroup,
    ReportLimits,
    TextBlock,
    TrialExcerpt,
)
from agentgate.stats.tally import Tally

# Up to this many groups are not merged further, so that each keeps a heading that says exactly what is wrong.
_FEW_GROUPS = 3
_EXCERPTS_FOR_MIXED_GROUP = 3


@keyword_record
class FailedCase:
    """A failed case, with the trial that best shows what is wrong.

    `message`, `cause`, `kind` and `family` describe the failure, from the most to the least specific.
    """

    case: CaseResult
    trial: Trial
    failure: Failure | None
    """None if the agent crashed."""
    message: Phrase
    cause: Phrase
    kind: Phrase
    before: str
    """The case's result on the baseline, for the table."""
    now: str
    remark: str = ""
    """The message that the user gave the check or assertion."""

    @property
    def family(self) -> Phrase:
        if self.failure:
            return self.failure.family()
        return self.kind


def format_fraction(tally: Tally | None) -> str:
    """Return passes out of trials, such as "2/3"."""
    if tally and tally.trials:
        return f"{tally.passes}/{tally.trials}"
    return NO_VALUE


def explain_failure(case: CaseResult) -> FailedCase | None:
    """Return the case's most common failure, or None if no trial of it failed."""
    trials = case.record.shown_trials()
    failed = [trial for trial in trials if not trial.passed and (trial.failures or trial.error)]
    if not failed:
        return None
    causes = [_find_main_failure(trial) or trial.error for trial in failed]
    most_common_cause, _ = Counter(causes).most_common(1)[0]
    trial = failed[causes.index(most_common_cause)]
    before = format_fraction(case.history) if case.before else case.change.value
    now = format_fraction(case.seen)
    failure = _find_main_failure(trial)
    if failure is None:
        crash = say("the agent crashes: {}", trial.error)
        kind = say("the agent crashes")
        return FailedCase(
            case=case,
            trial=trial,
            failure=None,
            message=crash,
            cause=crash,
            kind=kind,
            before=before,
            now=now,
        )
    return FailedCase(
        case=case,
        trial=trial,
        failure=failure,
        message=failure.message(),
        cause=failure.cause(regressed=case.change is CaseChange.REGRESSED),
        kind=failure.kind(),
        before=before,
        now=now,
        remark=failure.remark,
    )


def explain_violation(case: CaseResult, violation: Violation) -> FailedCase:
    """Return the first assertion of the contract that the case broke. The fractions count violations."""
    result = violation.trial.contract_result(violation.contract)
    assert result is not None
    assertion = next(assertion for assertion in result.observations if assertion.failure)
    failure = assertion.failure
    assert failure is not None
    message = failure.message()
    if assertion.message:
        message += say(" ({})", assertion.message)
    baseline_trials = case.before.completed_trials() if case.before else []
    baseline_violations = sum(trial.violates(violation.contract) for trial in baseline_trials)
    return FailedCase(
        case=case,
        trial=violation.trial,
        failure=failure,
        message=message,
        cause=failure.cause(),
        kind=failure.kind(),
        before=format_fraction(Tally(baseline_violations, len(baseline_trials))),
        now=format_fraction(violation.frequency),
        remark=assertion.message,
    )


def group_by_cause(
    failed_cases: Sequence[FailedCase], columns: ColumnHeadings, limits: ReportLimits
) -> list[FailureGroup]:
    """Group the cases, largest group first. Those with a cause of their own join the most similar ones."""
    members: dict[Phrase, list[FailedCase]] = {}
    ungrouped = _move_into_groups(failed_cases, members, lambda failed: failed.cause)
    ungrouped = _move_into_groups(ungrouped, members, lambda failed: failed.kind)
    if len(members) + len(ungrouped) > _FEW_GROUPS:
        ungrouped = _move_into_groups(ungrouped, members, lambda failed: failed.family)
    groups = sorted(members.items(), key=lambda group: -len(group[1]))
    groups += [(failed.cause, [failed]) for failed in ungrouped]
    if len(groups) > limits.groups:
        last = limits.groups - 1
        others = [failed for _, cases in groups[last:] for failed in cases]
        title = say("other causes" if last > 0 else "various causes")
        groups[last:] = [(title, others)]
    return [_build_group(title, cases, columns, limits) for title, cases in groups]


def build_table(rows: Sequence[CaseRow], total: int, columns: ColumnHeadings) -> CaseTable:
    """Return a table that shows `rows`, which are the first of `total`."""
    return CaseTable(list(rows), total - len(rows), columns)


def excerpt_log(log: str, max_lines: int) -> TextBlock:
    """Return the last lines of a log."""
    lines = log.splitlines()
    shown = lines[-max_lines:]
    if len(lines) > max_lines:
        shown.insert(0, f"… {pluralize(len(lines) - max_lines, 'earlier line')}")
    return TextBlock("\n".join(shown))


def _move_into_groups(
    failed_cases: Sequence[FailedCase],
    members: dict[Phrase, list[FailedCase]],
    get_title: Callable[[FailedCase], Phrase],
) -> list[FailedCase]:
    """Add the cases that share their title with another to `members`, and return the rest."""
    sizes = Counter(map(get_title, failed_cases))
    ungrouped = []
    for failed in failed_cases:
        title = get_title(failed)
        if sizes[title] > 1:
            members.setdefault(title, []).append(failed)
        else:
            ungrouped.append(failed)
    return ungrouped


def _build_group(
    title: Phrase, failed_cases: Sequence[FailedCase], columns: ColumnHeadings, limits: ReportLimits
) -> FailureGroup:
    rows = []
    for failed in failed_cases[: limits.rows]:
        detail = Phrase() if failed.cause == title else failed.cause
        rows.append(CaseRow(say("{}", failed.case.record.id), failed.before, failed.now, detail))
    excerpts = []
    if limits.lines:
        examples = 1
        if any(failed.kind != failed_cases[0].kind for failed in failed_cases):
            examples = _EXCERPTS_FOR_MIXED_GROUP
        for failed in failed_cases[: min(examples, limits.groups)]:
            if excerpt := _build_excerpt(failed, limits.lines):
                excerpts.append(excerpt)
            if excerpt := _build_state_excerpt(failed, limits.lines):
                excerpts.append(excerpt)
            if failed.trial.dialogue:
                with suppress(BlobUnavailable):
                    conversation = format_conversation(failed.trial, limits.lines)
                    excerpts.append(
                        TrialExcerpt("The conversation", say("{}", failed.case.record.id), conversation)
                    )
    return FailureGroup(title, len(failed_cases), build_table(rows, len(failed_cases), columns), excerpts)


def _build_excerpt(failed: FailedCase, max_lines: int) -> TrialExcerpt | None:
    """Return a crash's log, or else the difference from a passing baseline trial, or else the transcript."""
    trial = failed.trial
    case_id = say("{}", failed.case.record.id)
    if trial.outcome is Outcome.CRASHED and trial.stderr:
        return TrialExcerpt("What it printed", case_id, excerpt_log(trial.stderr, max_lines))
    if trial.reply is None:
        return None
    scope = failed.failure.scope if failed.failure else None
    try:
        steps = list_steps(trial, scope)
    except BlobUnavailable as error:
        return TrialExcerpt("What it did", case_id, TextBlock(f"(not available: {error.cause})"))
    if baseline := failed.case.before:
        passing = [old for old in baseline.trials if old.passed and old.reply]
        with suppress(BlobUnavailable):
            if passing and (diff := diff_steps(list_steps(passing[-1], scope), steps, max_lines)):
                return TrialExcerpt("What changed", case_id, diff)
    if trial.dialogue and not scope:
        # The conversation, which follows, shows every step.
        return None
    return TrialExcerpt("What it did", case_id, format_steps(steps, max_lines))


def _build_state_excerpt(failed: FailedCase, max_lines: int) -> TrialExcerpt | None:
    """Return how the end state differs from that of a trial that passed, or else the end state itself."""
    now = load_end_state(failed.trial)
    if now is None:
        return None
    case_id = say("{}", failed.case.record.id)
    subjects = [failure.subject for failure in failed.trial.failures]
    trials = [*failed.case.record.trials, *(failed.case.before.trials if failed.case.before else ())]
    for passing in (trial for trial in reversed(trials) if trial.is_clean_pass):
        if (before := load_end_state(passing)) is not None:
            lines = diff_end_states(before, now, subjects)
            return (
                TrialExcerpt("State that differs", case_id, make_block(lines, max_lines, "diff"))
                if lines
                else None
            )
    lines = list_end_state(now, subjects)
    return (
        TrialExcerpt("State that it left", case_id, make_block(lines, max_lines, "text")) if lines else None
    )


def _find_main_failure(trial: Trial) -> Failure | None:
    """Prefer a wrong tool call to the wrong answer that it led to."""
    return min(trial.failures, key=lambda failure: failure.scope is None, default=None)

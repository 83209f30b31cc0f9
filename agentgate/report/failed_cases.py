"""Why each case failed, and the grouping of cases that failed alike."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from agentgate.phrase import Phrase, pluralize, say
from agentgate.record import record
from agentgate.records.failure import Failure
from agentgate.records.trial import Outcome, Trial
from agentgate.records.verdict import CaseChange, CaseResult, Violation
from agentgate.report import transcript
from agentgate.report.view import CaseRow, CaseTable, FailureGroup, ReportLimits, TextBlock, TrialExcerpt
from agentgate.stats.tally import Tally

# So few that each can keep a heading that says exactly what is wrong.
_FEW_GROUPS = 3
_EXHIBITS_OF_A_MIXED_GROUP = 3


@record
class FailedCase:
    """One case, with the trial that shows best what is wrong with it."""

    case: CaseResult
    trial: Trial
    failure: Failure | None
    kind: Phrase
    cause: Phrase
    message: Phrase
    before: str
    now: str
    remark: str = ""
    """The message that the user gave the assertion."""

    @property
    def family(self) -> Phrase:
        return self.failure.family() if self.failure else self.kind


def format_fraction(seen: Tally | None) -> str:
    return f"{seen.passes}/{seen.trials}" if seen and seen.trials else "–"


def explain_failure(case: CaseResult) -> FailedCase | None:
    """The case's most common failure."""
    failed = [t for t in case.record.completed_trials() if not t.passed and (t.failures or t.error)]
    if not failed:
        return None
    causes = [_main_failure(trial) or trial.error for trial in failed]
    trial = failed[causes.index(Counter(causes).most_common(1)[0][0])]
    before = format_fraction(case.history) if case.before else case.change.value
    if failure := _main_failure(trial):
        cause = failure.cause(regressed=case.change is CaseChange.REGRESSED)
        return FailedCase(
            case,
            trial,
            failure,
            failure.kind(),
            cause,
            failure.message(),
            before,
            format_fraction(case.seen),
            failure.remark,
        )
    crash = say("the agent crashes: {}", trial.error)
    return FailedCase(
        case, trial, None, say("the agent crashes"), crash, crash, before, format_fraction(case.seen)
    )


def explain_violation(case: CaseResult, violation: Violation) -> FailedCase:
    result = violation.trial.contract_result(violation.contract)
    assert result is not None
    seen, failure = next((seen, seen.failure) for seen in result.observations if seen.failure)
    note = say(" ({})", seen.message) if seen.message else Phrase()
    past = case.before.completed_trials() if case.before else []
    before = format_fraction(Tally(sum(trial.violates(violation.contract) for trial in past), len(past)))
    cause, message = failure.cause(), failure.message() + note
    now = format_fraction(violation.frequency)
    return FailedCase(
        case, violation.trial, failure, failure.kind(), cause, message, before, now, seen.message
    )


def grouped(
    culprits: Sequence[FailedCase], columns: tuple[str, str], room: ReportLimits
) -> list[FailureGroup]:
    """Cases with one cause together, largest group first. Loners join those most like them."""
    members: dict[Phrase, list[FailedCase]] = {}
    rest = list(culprits)
    for likeness in ("cause", "kind", "family"):
        title_of = attrgetter(likeness)
        sizes = Counter(map(title_of, rest))
        for culprit in rest:
            if sizes[title := title_of(culprit)] > 1:
                members.setdefault(title, []).append(culprit)
        rest = [culprit for culprit in rest if sizes[title_of(culprit)] == 1]
        if likeness == "kind" and len(members) + len(rest) <= _FEW_GROUPS:
            break
    ranked = sorted(members.items(), key=lambda item: -len(item[1]))
    ranked += [(culprit.cause, [culprit]) for culprit in rest]
    if len(ranked) > room.groups:
        others = [culprit for _, cases in ranked[room.groups - 1 :] for culprit in cases]
        ranked[room.groups - 1 :] = [(say("other causes" if room.groups > 1 else "various causes"), others)]
    return [_group(title, cases, columns, room) for title, cases in ranked]


def table_of(rows: Sequence[CaseRow], total: int, columns: tuple[str, str]) -> CaseTable:
    return CaseTable(list(rows), total - len(rows), columns)


def _group(
    title: Phrase, culprits: Sequence[FailedCase], columns: tuple[str, str], room: ReportLimits
) -> FailureGroup:
    rows = [
        CaseRow(say("{}", c.case.record.id), c.before, c.now, Phrase() if c.cause == title else c.cause)
        for c in culprits[: room.rows]
    ]
    mixed = any(culprit.kind != culprits[0].kind for culprit in culprits)
    examples = culprits[: min(_EXHIBITS_OF_A_MIXED_GROUP if mixed else 1, room.groups)] if room.lines else []
    exhibits = [exhibit for culprit in examples if (exhibit := _exhibit(culprit, room.lines))]
    return FailureGroup(title, len(culprits), table_of(rows, len(culprits), columns), exhibits)


def _exhibit(culprit: FailedCase, lines: int) -> TrialExcerpt | None:
    trial, before = culprit.trial, culprit.case.before
    case = say("{}", culprit.case.record.id)
    if trial.outcome is Outcome.CRASHED and trial.stderr:
        return TrialExcerpt("What it printed", case, tail(trial.stderr, lines))
    if trial.reply is None:
        return None
    scope = culprit.failure.scope if culprit.failure else None
    now = transcript.list_steps(trial, scope)
    good = [old for old in (before.trials if before else ()) if old.passed and old.reply]
    if good and (diff := transcript.diff_steps(transcript.list_steps(good[-1], scope), now, lines)):
        return TrialExcerpt("What changed", case, diff)
    return TrialExcerpt("What it did", case, transcript.transcript(now, lines))


def tail(log: str, most: int) -> TextBlock:
    lines = log.splitlines()
    left_out = [f"… {pluralize(len(lines) - most, 'earlier line')}"] if len(lines) > most else []
    return TextBlock("\n".join(left_out + lines[-most:]))


def _main_failure(trial: Trial) -> Failure | None:
    """A wrong call comes before the wrong answer that it leads to."""
    return min(trial.failures, key=lambda failure: failure.scope is None, default=None)

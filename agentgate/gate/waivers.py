"""What a person's approval can clear, and the decision once it has.

A waiver lists grounds, each one thing that a verdict stated: this case removed, that case regressed.
So it can follow a change into the merge queue and onto the default branch, and clear nothing else there.
"""

import json
import math
from dataclasses import replace
from statistics import fmean

from agentgate.gate.base_policy import is_inherited
from agentgate.phrase import Phrase, list_names, parse_message, say
from agentgate.records.run import ApprovalRecord, CaseRecord, Run
from agentgate.records.trial import tally_trials
from agentgate.records.verdict import Cause, Decision, Reason, Verdict

DROP_CAUSES = (Cause.REGRESSION, Cause.BROAD_DROP, Cause.SCORE_DROP)
_MOST_DETAILS = 10


def can_waive(run: Run, reason: Reason, *, accepts: bool) -> bool:
    """`accepts` is the stronger word, which also covers a drop, a locked dataset and a run never made."""
    if reason.verdict is Verdict.REVIEW or is_inherited(run, reason.contract):
        return True
    return accepts and reason.cause in (*DROP_CAUSES, Cause.NOT_EVALUATED, Cause.DATASET)


def list_waivable_grounds(decision: Decision, *, accepts: bool) -> tuple[str, ...]:
    """The grounds of this decision that an approval clears."""
    reasons = (reason for reason in decision.reasons if can_waive(decision.run, reason, accepts=accepts))
    return tuple(sorted({ways[0] for reason in reasons for ways in _grounds(decision, reason)}))


def measure_suite_pass_rates(run: Run) -> dict[str, float]:
    """Each suite's pass rate, which bounds what accepting a broad drop in it covers."""
    return {suite: fmean(rates) for suite, rates in _rates(run).items()}


class Accepted:
    """The drops that someone has accepted, as far as they still describe this run."""

    def __init__(self, run: Run) -> None:
        self._grounds = {ground for ground, waiver in _in_force(run).items() if waiver.accepts}

    def drop(self, case: CaseRecord) -> bool:
        return not self._grounds.isdisjoint(_drop_of(case))

    def score_drop(self, suite: str) -> bool:
        return _ground(Cause.SCORE_DROP, suite) in self._grounds


def _in_force(run: Run) -> dict[str, ApprovalRecord]:
    """Each ground with its strongest waiver. A suite that has fallen clearly further is a new matter."""
    rates = _rates(run) if any(waiver.levels for waiver in run.waivers) else {}
    granted: dict[str, ApprovalRecord] = {}
    for waiver in sorted(run.waivers, key=lambda waiver: waiver.accepts):
        # Two runs of an unchanged suite seldom differ by more than this.
        lapsed = {
            _ground("drop", suite)
            for suite, now in rates.items()
            if fmean(now) < waiver.levels.get(suite, 0) - 1 / math.sqrt(len(now))
        }
        granted |= {ground: waiver for ground in waiver.grounds if ground not in lapsed}
    return granted


def _rates(run: Run) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {}
    for case in run.cases:
        if samples := case.completed_trials():
            rates.setdefault(case.suite, []).append(tally_trials(samples).rate)
    return rates


def settled(decision: Decision) -> Decision:
    """Add what the run's origin calls for, and turn each reason that is wholly waived into a note."""
    decision = _with_its_origin(decision)
    run = decision.run
    if not run.waivers:
        return decision
    granted = _in_force(run)
    standing, notes, used = [], [], list[ApprovalRecord]()
    for reason in decision.reasons:
        found = [next(filter(None, map(granted.get, ways)), None) for ways in _grounds(decision, reason)]
        if all(waiver and can_waive(run, reason, accepts=waiver.accepts) for waiver in found):
            used += filter(None, found)
            notes.append(replace(reason, verdict=Verdict.PASS, headline=say("Waived: ") + _in_full(reason)))
        else:
            standing.append(reason)
    if not used:
        return decision
    return replace(decision, reasons=tuple(standing), notes=(describe_waivers(used), *notes, *decision.notes))


def describe_waivers(waivers: list[ApprovalRecord]) -> Reason:
    verb = "accepted" if any(waiver.accepts for waiver in waivers) else "approved"
    people = list_names(dict.fromkeys(waiver.by for waiver in waivers))
    commits = list_names(dict.fromkeys(waiver.commit[:7] for waiver in waivers))
    return Reason(Verdict.PASS, Cause.WAIVED, say(f"{verb} by ") + people + say(" at ") + commits)


def _with_its_origin(decision: Decision) -> Decision:
    run, reasons = decision.run, list(decision.reasons)
    if run.withheld:
        reasons = [reason for reason in reasons if reason.cause is not Cause.UNFINISHED]
        headline = say("not evaluated, because this pull request gets no secrets")
        reasons.append(
            Reason(Verdict.INCOMPLETE, Cause.NOT_EVALUATED, headline, (parse_message(run.withheld),))
        )
    elif run.from_fork:
        why = say("The fork's own code produced them, and could have forged them. Read the change first.")
        reasons.append(Reason(Verdict.REVIEW, Cause.FORK, say("a fork's results need approval"), (why,)))
    return replace(
        decision,
        reasons=tuple(sorted(reasons, key=lambda reason: reason.verdict.rank)),
        report_only=decision.report_only and not run.from_fork,
    )


def _grounds(decision: Decision, reason: Reason) -> list[tuple[str, ...]]:
    """Each thing that the reason states, as the grounds that would clear it, its own first."""
    cases = [decision.run.cases[index] for index in reason.cases]
    found: list[tuple[str, ...]]
    if reason.grounds:
        found = [(_ground(reason.cause, item),) for item in reason.grounds]
    elif reason.cause in (Cause.REGRESSION, Cause.THIN_BASELINE):
        found = [_drop_of(case) for case in cases]
    elif reason.cause is Cause.BROAD_DROP:
        # Which cases show a broad drop is chance, so it is known by their suites.
        found = [(_ground("drop", case.suite),) for case in cases]
    elif is_inherited(decision.run, reason.contract):
        found = [(_ground("contract", reason.contract),)]
    else:
        shown = (
            v for v in decision.violations if (v.contract, v.verdict) == (reason.contract, reason.verdict)
        )
        cases += [decision.run.cases[violation.case] for violation in shown]
        found = [(_ground(reason.cause, reason.contract, *case.key),) for case in cases]
    return found or [(_ground(reason.cause),)]


def _drop_of(case: CaseRecord) -> tuple[str, ...]:
    return _ground("drop", *case.key), _ground("drop", case.suite)


def _ground(*parts: str) -> str:
    return json.dumps(parts)


def _in_full(reason: Reason) -> Phrase:
    text = reason.headline
    for detail in reason.details[:_MOST_DETAILS] if reason.cause in (Cause.WEAKENED, Cause.DATASET) else ():
        text += say(". ") + detail
    return text

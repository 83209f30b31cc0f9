"""Works out which of a decision's reasons a person's approval waives, and applies the run's approvals.

An approval lists *grounds*: stored keys that each name one thing a verdict stated, such as "this case was
removed" or "that case regressed". It can therefore follow a change into the merge queue and onto the default
branch, and waive nothing else there. A plain approval waives what needs review. *Accepting* is stronger, and
also waives a drop, a change to a locked dataset, and a run that was never made.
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
# The most details of a waived reason that its note repeats.
_MAX_DETAILS = 10
# An approved cost may be measured this much higher in a later run, such as the merge queue's.
_COST_TOLERANCE = 0.25


def can_waive(run: Run, reason: Reason, *, accepts: bool) -> bool:
    """Return whether an approval can waive this reason. `accepts` says that it is the stronger kind."""
    if reason.verdict is Verdict.REVIEW or is_inherited(run, reason.contract):
        return True
    return accepts and reason.cause in (*DROP_CAUSES, Cause.NOT_EVALUATED, Cause.DATASET)


def list_waivable_grounds(decision: Decision, *, accepts: bool) -> tuple[str, ...]:
    """Return the grounds to store in an approval of this decision."""
    grounds = {
        alternatives[0]
        for reason in decision.reasons
        if can_waive(decision.run, reason, accepts=accepts)
        for alternatives in _list_grounds(decision, reason)
    }
    return tuple(sorted(grounds))


def measure_suite_pass_rates(run: Run) -> dict[str, float]:
    """Return each suite's pass rate. An approval stores these, to bound how large a drop it accepts."""
    return {suite: fmean(rates) for suite, rates in _list_case_rates(run).items()}


def find_largest_cost_rise(decision: Decision) -> float | None:
    """Return the largest rise in cost or tokens that needs review. An approval stores it as its bound."""
    rises = (reason.cost_rise for reason in decision.reasons if reason.cost_rise is not None)
    return max(rises, default=None)


class AcceptedDrops:
    """The drops that someone has accepted, as far as those approvals still apply to this run."""

    def __init__(self, run: Run) -> None:
        self._grounds = {
            ground for ground, approval in _find_active_approvals(run).items() if approval.accepts
        }

    def covers_case(self, case: CaseRecord) -> bool:
        return not self._grounds.isdisjoint(_list_drop_grounds(case))

    def covers_score(self, suite: str) -> bool:
        return _encode_ground(Cause.SCORE_DROP, suite) in self._grounds


def apply_waivers(decision: Decision) -> Decision:
    """Add the reasons that a fork or a withheld secret calls for, then turn each waived reason into a note.

    A reason is waived only if every one of its grounds is.
    """
    decision = _add_trust_reasons(decision)
    run = decision.run
    if not run.waivers:
        return decision
    unbounded = _find_active_approvals(run)
    remaining = []
    waived = []
    used: list[ApprovalRecord] = []
    for reason in decision.reasons:
        active = _find_active_approvals(run, reason.cost_rise) if reason.cost_rise else unbounded
        approvals = [_find_approval(active, alternatives) for alternatives in _list_grounds(decision, reason)]
        if all(approval and can_waive(run, reason, accepts=approval.accepts) for approval in approvals):
            used += filter(None, approvals)
            headline = say("Waived: ") + _describe_in_full(reason)
            waived.append(replace(reason, verdict=Verdict.PASS, headline=headline))
        else:
            remaining.append(reason)
    if not used:
        return decision
    return replace(
        decision, reasons=tuple(remaining), notes=(describe_waivers(used), *waived, *decision.notes)
    )


def describe_waivers(approvals: list[ApprovalRecord]) -> Reason:
    """Return the note that says who approved, and at which commits."""
    verb = "accepted" if any(approval.accepts for approval in approvals) else "approved"
    people = list_names(dict.fromkeys(approval.by for approval in approvals))
    commits = list_names(dict.fromkeys(approval.commit[:7] for approval in approvals))
    return Reason(Verdict.PASS, Cause.WAIVED, say(f"{verb} by ") + people + say(" at ") + commits)


def _find_active_approvals(run: Run, cost_rise: float = 0.0) -> dict[str, ApprovalRecord]:
    """Return the strongest approval of each ground.

    An accepted drop expires if its suite falls further, and an approved cost if `cost_rise` is well over it.
    """
    case_rates = {}
    if any(approval.levels for approval in run.waivers):
        case_rates = _list_case_rates(run)
    active: dict[str, ApprovalRecord] = {}
    for approval in sorted(run.waivers, key=lambda approval: approval.accepts):
        # Two runs of an unchanged suite of n cases seldom differ by more than 1 / sqrt(n).
        expired = {
            _encode_ground("drop", suite)
            for suite, rates in case_rates.items()
            if fmean(rates) < approval.levels.get(suite, 0) - 1 / math.sqrt(len(rates))
        }
        if approval.cost_rise and 1 + cost_rise > (1 + approval.cost_rise) * (1 + _COST_TOLERANCE):
            expired.add(_encode_ground(Cause.COST_RISE))
        active |= {ground: approval for ground in approval.grounds if ground not in expired}
    return active


def _find_approval(active: dict[str, ApprovalRecord], grounds: tuple[str, ...]) -> ApprovalRecord | None:
    return next((active[ground] for ground in grounds if ground in active), None)


def _list_case_rates(run: Run) -> dict[str, list[float]]:
    """Return the pass rate of each case that has a completed trial, by suite."""
    rates: dict[str, list[float]] = {}
    for case in run.cases:
        if samples := case.completed_trials():
            rates.setdefault(case.suite, []).append(tally_trials(samples).rate)
    return rates


def _add_trust_reasons(decision: Decision) -> Decision:
    """Keep a run from passing if it got no secrets, or if a fork's own code produced it."""
    run = decision.run
    reasons = list(decision.reasons)
    if run.withheld:
        reasons = [reason for reason in reasons if reason.cause is not Cause.UNFINISHED]
        headline = say("not evaluated, because this pull request gets no secrets")
        reasons.append(
            Reason(Verdict.INCOMPLETE, Cause.NOT_EVALUATED, headline, (parse_message(run.withheld),))
        )
    elif run.from_fork:
        detail = say("The fork's own code produced them, and could have forged them. Read the change first.")
        reasons.append(Reason(Verdict.REVIEW, Cause.FORK, say("a fork's results need approval"), (detail,)))
    return replace(
        decision,
        reasons=tuple(sorted(reasons, key=lambda reason: reason.verdict.rank)),
        report_only=decision.report_only and not run.from_fork,
    )


def _list_grounds(decision: Decision, reason: Reason) -> list[tuple[str, ...]]:
    """Return, for each thing that the reason states, the grounds that would waive it, most specific first."""
    cases = [decision.run.cases[index] for index in reason.cases]
    grounds: list[tuple[str, ...]]
    if reason.grounds:
        grounds = [(_encode_ground(reason.cause, item),) for item in reason.grounds]
    elif reason.cause in (Cause.REGRESSION, Cause.THIN_BASELINE):
        grounds = [_list_drop_grounds(case) for case in cases]
    elif reason.cause is Cause.BROAD_DROP:
        # Which cases show a broad drop is a matter of chance, so it is identified by their suites.
        grounds = [(_encode_ground("drop", case.suite),) for case in cases]
    elif is_inherited(decision.run, reason.contract):
        grounds = [(_encode_ground("contract", reason.contract),)]
    else:
        cases += [
            decision.run.cases[violation.case]
            for violation in decision.violations
            if violation.contract == reason.contract and violation.verdict == reason.verdict
        ]
        whole_contract = _encode_ground(reason.cause, reason.contract)
        grounds = [
            (_encode_ground(reason.cause, reason.contract, *case.key), whole_contract) for case in cases
        ]
    return grounds or [(_encode_ground(reason.cause),)]


def _list_drop_grounds(case: CaseRecord) -> tuple[str, ...]:
    """Return the grounds that waive a drop of this case: its own, and that of its whole suite."""
    return _encode_ground("drop", *case.key), _encode_ground("drop", case.suite)


def _encode_ground(*parts: str) -> str:
    return json.dumps(parts)


def _describe_in_full(reason: Reason) -> Phrase:
    """Return the reason's headline, with its details where the headline does not say what changed."""
    text = reason.headline
    if reason.cause in (Cause.WEAKENED, Cause.DATASET):
        for detail in reason.details[:_MAX_DETAILS]:
            text += say(". ") + detail
    return text

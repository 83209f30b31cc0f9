"""The rules that keep a run from passing unless every case really ran.

They ask for each case's planned trials, report the trials that were wanted but never completed, and refuse a
run in which nothing worked.
"""

from collections import defaultdict
from collections.abc import Iterable

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, count_planned_trials, list_case_ids, list_indices
from agentgate.gate.summary import apply_block_on_regression
from agentgate.phrase import Phrase, parse_message, pluralize, say
from agentgate.records.run import EarlyStop
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Cause, Reason, Verdict

# The most distinct causes of missing trials that one reason lists.
_MAX_LISTED_CAUSES = 3

_CasesByStop = dict[EarlyStop, list[CasePair]]


def request_planned_trials(pairing: RunPairing, findings: Findings) -> None:
    """Ask for the trials that every case gets, whatever their outcomes."""
    planned = count_planned_trials(pairing.run)
    for pair in pairing.pairs:
        if len(pair.samples) < planned and not pair.is_reused:
            findings.request_trials(pair, planned - len(pair.samples))


def report_missing_trials(pairing: RunPairing, findings: Findings) -> None:
    """At the end of a run, add a reason for the trials that were wanted but not completed."""
    still_wanted = {index for index, _ in findings.wanted}
    by_stop: _CasesByStop = defaultdict(list)
    never_tried = []
    for pair in pairing.pairs:
        if pair.index not in still_wanted and len(pair.samples) >= len(pair.current.trials):
            continue
        trials = pair.current.head_trials()
        incomplete = next((trial for trial in trials if trial.outcome is Outcome.INCOMPLETE), None)
        if incomplete:
            by_stop[EarlyStop(Outcome.INCOMPLETE, incomplete.error)].append(pair)
        elif pair.index not in still_wanted:
            continue
        elif pairing.run.stop:
            by_stop[pairing.run.stop].append(pair)
        elif trials and trials[-1].outcome is Outcome.OUTAGE:
            by_stop[EarlyStop(Outcome.OUTAGE, trials[-1].error)].append(pair)
        else:
            never_tried.append(pair)

    for outcome, describe in ((Outcome.OUTAGE, _describe_outage), (Outcome.INCOMPLETE, _describe_incomplete)):
        stops = {stop: pairs for stop, pairs in by_stop.items() if stop.outcome is outcome}
        if stops:
            findings.reasons.append(describe(stops, len(pairing.pairs)))
    if never_tried:
        findings.reasons.append(_describe_never_tried(never_tried))


def require_a_result(pairing: RunPairing, findings: Findings) -> None:
    """Refuse a run in which every trial crashed, or in which nothing passed and nothing can be compared.

    Failures that no other rule blocks on, such as known failures, must not add up to a pass.
    """
    first_trial = next((pair.samples[0] for pair in pairing.pairs if pair.samples), None)
    reasons = findings.reasons
    if pairing.run.rules_version >= 2:
        reasons = [apply_block_on_regression(pairing, reason) for reason in reasons]
    already_blocked = any(reason.verdict.rank < Verdict.REVIEW.rank for reason in reasons)
    reused_case_passes = any(trial.passed for pair in pairing.pairs for trial in pair.replayed)
    if already_blocked or first_trial is None or reused_case_passes:
        return
    if all(trial.outcome is Outcome.CRASHED for pair in pairing.pairs for trial in pair.samples):
        headline = say("the agent crashed in every trial")
        details = (say("{}", first_trial.error),)
        findings.reasons.append(
            Reason(Verdict.ERROR, Cause.NOTHING_PASSED, headline, details, log=first_trial.stderr)
        )
        return
    if pairing.comparable or pairing.run.selection or any(trial.passed for trial in pairing.run.trials()):
        return
    cases = list_indices(pairing.pairs)
    findings.reasons.append(Reason(Verdict.FAIL, Cause.NOTHING_PASSED, say("nothing passed"), cases=cases))


def _describe_outage(stops: _CasesByStop, total_cases: int) -> Reason:
    first_stop, first_pairs = next(iter(stops.items()))
    trials = first_pairs[0].current.head_trials()
    log = first_stop.detail
    if not log and trials:
        log = trials[-1].stderr
    hint = first_stop.hint or "This says nothing about the change. Run it again when the outage is over."
    headline = say(f"{_format_share(stops, total_cases)} could not be run")
    return Reason(
        Verdict.ERROR, Cause.OUTAGE, headline, _list_causes(stops), log=log, advice=parse_message(hint)
    )


def _describe_incomplete(stops: _CasesByStop, total_cases: int) -> Reason:
    first_stop, first_pairs = next(iter(stops.items()))
    trials = first_pairs[0].current.head_trials()
    return Reason(
        Verdict.INCOMPLETE,
        Cause.UNFINISHED,
        say(f"{_format_share(stops, total_cases)} could not be judged"),
        _list_causes(stops),
        log=next((trial.stderr for trial in trials if trial.outcome is Outcome.INCOMPLETE), ""),
        advice=parse_message(first_stop.hint),
    )


def _describe_never_tried(pairs: list[CasePair]) -> Reason:
    return Reason(
        Verdict.INCOMPLETE,
        Cause.UNFINISHED,
        say(f"the gate needs more trials of {pluralize(len(pairs), 'case')}"),
        (list_case_ids(pairs),),
        advice=say(
            "Use {} without {}, which makes the trials that it needs.",
            "agentgate run --baseline FILE",
            "--runs",
        ),
    )


def _format_share(stops: _CasesByStop, total_cases: int) -> str:
    affected = sum(map(len, stops.values()))
    return f"{affected:,} of {pluralize(total_cases, 'case')}"


def _list_causes(stops: _CasesByStop) -> tuple[Phrase, ...]:
    return tuple(_describe_stop(stop, pairs) for stop, pairs in list(stops.items())[:_MAX_LISTED_CAUSES])


def _describe_stop(stop: EarlyStop, pairs: Iterable[CasePair]) -> Phrase:
    if stop.outcome is Outcome.OUTAGE:
        # An outage's message may quote the agent, so all of it is untrusted. The other messages are our own.
        cause = say("{}", stop.reason.replace("`", ""))
    else:
        cause = parse_message(stop.reason)
    return cause + say(" (") + list_case_ids(pairs) + say(")")

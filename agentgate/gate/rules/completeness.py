"""The rules that keep a run without evidence from ever being green."""

from collections import defaultdict
from collections.abc import Iterable

from agentgate.gate.findings import Findings, names, positions
from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import Phrase, parse_message, pluralize, say
from agentgate.records.run import CaseRecord, EarlyStop
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Outcome, TrialRole
from agentgate.records.verdict import Cause, Reason, Verdict

_MOST_CAUSES = 3


def want_first_trials(pairing: Pairing, findings: Findings) -> None:
    planned = 1 if pairing.run.is_deterministic else pairing.run.fixed_runs or 1
    for pair in pairing.pairs:
        if len(pair.samples) < planned:
            findings.want(pair, planned - len(pair.samples))


def has_exhausted_retries(case: CaseRecord, role: TrialRole) -> bool:
    """Whether asking again is pointless: the runner has already retried the last trial in vain."""
    on_base = role in BASE_ROLES
    trials = [trial for trial in case.trials if (trial.role in BASE_ROLES) == on_base]
    return bool(trials) and (
        trials[-1].outcome not in COMPLETED_OUTCOMES
        or any(trial.outcome is Outcome.INCOMPLETE for trial in trials)
    )


def account_for_missing(pairing: Pairing, findings: Findings) -> None:
    """At the end of a run, turn every trial that was wanted and not had into a reason."""
    run = pairing.run
    short = {index for index, _ in findings.wanted}
    by_stop: defaultdict[EarlyStop | None, list[Pair]] = defaultdict(list)
    for pair in pairing.pairs:
        if pair.index in short or len(pair.samples) < len(pair.now.trials):
            own = pair.now.head_trials()
            unobserved = next((trial for trial in own if trial.outcome is Outcome.INCOMPLETE), None)
            if unobserved:
                by_stop[EarlyStop(Outcome.INCOMPLETE, unobserved.error)].append(pair)
            elif pair.index in short:
                lost = own and own[-1].outcome is Outcome.OUTAGE
                by_stop[run.stop or (EarlyStop(Outcome.OUTAGE, own[-1].error) if lost else None)].append(pair)
    for outcome in (Outcome.OUTAGE, Outcome.INCOMPLETE):
        stops = {stop: pairs for stop, pairs in by_stop.items() if stop and stop.outcome is outcome}
        if stops:
            findings.reasons.append(_missing(outcome, stops, len(pairing.pairs)))
    if never_asked := by_stop.get(None):
        findings.reasons.append(_needs_more(never_asked))


def require_a_graded_trial(pairing: Pairing, findings: Findings) -> None:
    """Failures that no rule blocks on, as in known failures, must not add up to a pass."""
    trials = [trial for pair in pairing.pairs for trial in pair.samples[:1]]
    if any(reason.verdict.rank < Verdict.REVIEW.rank for reason in findings.reasons) or not trials:
        return
    if all(trial.outcome is Outcome.CRASHED for pair in pairing.pairs for trial in pair.samples):
        findings.reasons.append(
            Reason(
                Verdict.ERROR,
                Cause.NOTHING_PASSED,
                say("the agent crashed in every trial"),
                (say("{}", trials[0].error),),
                log=trials[0].stderr,
            )
        )
    elif not (pairing.comparable or pairing.run.selection or any(t.passed for t in pairing.run.trials())):
        cases = positions(pairing.pairs)
        findings.reasons.append(
            Reason(Verdict.FAIL, Cause.NOTHING_PASSED, say("nothing passed"), cases=cases)
        )


def _missing(outcome: Outcome, stops: dict[EarlyStop, list[Pair]], cases: int) -> Reason:
    every = [pair for pairs in stops.values() for pair in pairs]
    first, first_pairs = next(iter(stops.items()))
    share = f"{len(every):,} of {pluralize(cases, 'case')}"
    details = tuple(_cause(stop, pairs) for stop, pairs in list(stops.items())[:_MOST_CAUSES])
    if outcome is Outcome.INCOMPLETE:
        return Reason(
            Verdict.INCOMPLETE,
            Cause.UNFINISHED,
            say(f"{share} could not be judged"),
            details,
            log=next((t.stderr for t in first_pairs[0].now.head_trials() if t.outcome is outcome), ""),
            advice=parse_message(first.hint),
        )
    trials = first_pairs[0].now.head_trials()
    return Reason(
        Verdict.ERROR,
        Cause.OUTAGE,
        say(f"{share} could not be run"),
        details,
        log=first.detail or (trials[-1].stderr if trials else ""),
        advice=parse_message(
            first.hint or "This says nothing about the change. Run it again when the outage is over."
        ),
    )


def _cause(stop: EarlyStop, pairs: Iterable[Pair]) -> Phrase:
    # An outage's message may quote the agent; the other reasons for stopping are ours.
    reason = (
        say("{}", stop.reason.replace("`", ""))
        if stop.outcome is Outcome.OUTAGE
        else parse_message(stop.reason)
    )
    return reason + say(" (") + names(pairs) + say(")")


def _needs_more(pairs: list[Pair]) -> Reason:
    return Reason(
        Verdict.INCOMPLETE,
        Cause.UNFINISHED,
        say(f"the gate needs more trials of {pluralize(len(pairs), 'case')}"),
        (names(pairs),),
        advice=say(
            "Use {} without {}, which makes the trials that it needs.",
            "agentgate run --baseline FILE",
            "--runs",
        ),
    )

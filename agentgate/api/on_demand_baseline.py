"""Measuring a baseline on the base commit, for a change that has no stored baseline to be compared with."""

from contextlib import suppress
from dataclasses import replace

from agentgate import canonical
from agentgate.api.resume import resume_trials
from agentgate.errors import UsageError
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.phrase import Phrase, parse_message, pluralize, say
from agentgate.records.run import CaseRecord, EarlyStop, Run, SourceRevision
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Cause, Decision
from agentgate.runner.request import RunRequest
from agentgate.runner.session import Session
from agentgate.store.journal import read_journal

_NOT_MEASURED = say("None could be measured on the base commit either: ")
_OUTCOME_OF_EARLY_END = {Cause.OUTAGE: Outcome.OUTAGE, Cause.UNFINISHED: Outcome.INCOMPLETE}


async def measure_baseline_on_demand(
    request: RunRequest, session: Session, head_run: Run, *, resume: bool
) -> tuple[Run | None, Phrase]:
    """Return the baseline, or None, with a note for the report.

    If a baseline could have been measured but for an outage, this also stops `head_run`: going on
    without one could pass a change that it would have caught.
    """
    assert request.base is not None
    base = await session.start_base()
    if base is None:
        if session.base_disk_full:
            reason = f"the disk is too full to measure the base commit: {session.base_problem}"
            hint = "Free some space, or set TMPDIR to another disk."
            head_run.stop = EarlyStop(Outcome.OUTAGE, reason, hint=hint)
        return None, _NOT_MEASURED + parse_message(session.base_problem)

    run = base.new_run(SourceRevision(request.base.commit))
    run.rules_version = head_run.rules_version
    run.local_inputs = head_run.local_inputs
    suites = {case.suite for case in run.cases}
    # A running copy may have been replaced since, so only a commit's trials are resumed.
    if request.journal and not request.base.url:
        journal = request.journal.base_journal
        run.fingerprint = canonical.digest([head_run.fingerprint, request.base.commit, request.base.setup])
        if resume and (unfinished := journal.find_abandoned()):
            with suppress(UsageError):
                resume_trials(run, read_journal(unfinished))
        if session.find_base_doubt(suites):
            # A command loads nothing until it is called, so one case of each suite is run again as proof.
            for case in {case.suite: case for case in run.cases}.values():
                case.trials = []
        session.start_journal(journal, run)

    gate = BaselineGate(run, None)
    decision = gate.decide(await session.run_trials(gate, run, base, confirming=False))
    if gate.baseline is None:
        head_run.stop = _stop_if_ended_early(decision) or head_run.stop
        return None, _NOT_MEASURED + decision.reasons[0].headline
    if doubt := session.find_base_doubt(suites):
        if head_run.base:
            head_run.base = replace(head_run.base, doubt=doubt)
        if request.journal:
            session.start_journal(request.journal.base_journal, replace(run, fingerprint=""))
        return None, _NOT_MEASURED + parse_message(doubt)

    calls = pluralize(sum(trial.usage.calls for trial in run.trials()), "more call")
    note = say(f"No baseline was stored, so one was measured on the base commit, with {calls}")
    cases = [case for case in gate.baseline.cases if _is_trustworthy(case)]
    return replace(gate.baseline, cases=cases), note


def _stop_if_ended_early(decision: Decision) -> EarlyStop | None:
    for reason in decision.reasons:
        if outcome := _OUTCOME_OF_EARLY_END.get(reason.cause):
            why = decision.run.stop.reason if decision.run.stop else reason.headline
            hint = "Run it again, or store a baseline first."
            return EarlyStop(outcome, f"the base commit could not be measured: {why}", reason.log, hint)
    return None


def _is_trustworthy(case: CaseRecord) -> bool:
    """A case that always crashes on the base may only lack a file there, so it must not excuse the head."""
    if case.known_failure:
        return True
    return any(trial.outcome is not Outcome.CRASHED for trial in case.completed_trials())

"""The two use cases that every front end calls: judge a change, and measure a baseline."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from agentgate import canonical
from agentgate.api.request import RunRequest
from agentgate.api.resume import adopt, fingerprint
from agentgate.api.session import Session
from agentgate.api.setup_steps import interruptible
from agentgate.errors import AgentgateError, MissingSecret, UsageError
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.change_gate import ChangeGate
from agentgate.gate.findings import Findings
from agentgate.gate.shards import ShardGate
from agentgate.phrase import Phrase, parse_message, pluralize, say
from agentgate.records.case import Case
from agentgate.records.run import BaseVersion, CaseRecord, CaseSelection, EarlyStop, Run, SourceRevision
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Cause, Decision, Reason, Verdict
from agentgate.store.journal import read_journal

INTERRUPTED = "the run was interrupted"
_CUT_OFF = {Cause.OUTAGE: Outcome.OUTAGE, Cause.UNFINISHED: Outcome.INCOMPLETE}


def judge(request: RunRequest, baseline: Run | None) -> Decision:
    """Run the cases and decide. Without a baseline, one is measured on the base if that is on offer."""
    return interruptible(_judge_all([request], baseline))[0]


def judge_together(requests: Sequence[RunRequest]) -> list[Decision]:
    """Several runs at once, with no baseline."""
    return interruptible(_judge_all(requests, None))


def measure(
    request: RunRequest, previous: Run | None, accept: Sequence[str] = ()
) -> tuple[Decision, Run | None]:
    """The decision about this commit, and the baseline to store if the run is fit to be one."""
    return interruptible(_measure(request, previous, accept))


def run_shard(request: RunRequest, *, first_baseline: bool = False) -> Run:
    """Make the trials of `request.shard`, and decide nothing."""

    async def work() -> Run:
        async with AsyncExitStack() as exits:
            session = Session(request, exits)
            run = _begin(request, session)
            share = ShardGate(run, first_baseline=first_baseline)
            await _until_stopped(session.drive(share, run, session.head, confirms=False), request, run)
        return run

    return interruptible(work())


def require_keys(request: RunRequest) -> None:
    """Raise `MissingSecret` if a run would, and start nothing."""

    async def work() -> None:
        async with AsyncExitStack() as exits:
            try:
                Session(request, exits)
            except MissingSecret:
                raise
            except UsageError:
                return  # Such as a file that `setup` has yet to write. The run itself reports it.

    interruptible(work())


def outline(request: RunRequest) -> Run:
    """The run before its first trial. It needs no key and starts nothing."""

    async def work() -> Run:
        async with AsyncExitStack() as exits:
            return _blank(request, Session(request, exits, keyless=True))

    return interruptible(work())


def ungraded(request: RunRequest, cases: Sequence[Case]) -> Run:
    """One trial of each case. Nothing is judged, so no checker or model is paid for."""
    project = request.project
    config, bare = replace(project.config, contracts=()), [replace(case, checks={}) for case in cases]
    project = replace(project, config=config, cases=bare)
    return judge(replace(request, project=project, selection=CaseSelection(), fixed_runs=1), None).run


def explain_missing_reply(case: CaseRecord, run: Run) -> str:
    return case.trials[-1].error if case.trials else run.stop.reason if run.stop else "no answer"


def with_note(decision: Decision, note: Phrase) -> Decision:
    return replace(decision, notes=(Reason(Verdict.PASS, Cause.BASELINE, note), *decision.notes))


def _blank(request: RunRequest, session: Session) -> Run:
    run = session.new_run(session.head, request.source)
    run.selection, run.fixed_runs = request.selection, request.fixed_runs
    run.first_config, run.terms, run.shard = request.first_config, request.terms, request.shard
    if request.base and not request.fixed_runs:
        run.base = BaseVersion(request.base.commit or "a running copy", request.base.problem)
    return run


def _begin(request: RunRequest, session: Session) -> Run:
    run = _blank(request, session)
    run.fingerprint = fingerprint(request, run)
    if request.earlier:
        adopt(run, request.earlier)
        session.pricing.reprice(run)
    session.keep_in(request.journal, run)
    return run


async def _judge_all(requests: Sequence[RunRequest], baseline: Run | None) -> list[Decision]:
    async with AsyncExitStack() as exits:
        # Every session is made first, so that one missing key is found before any call.
        sessions = [Session(request, exits) for request in requests]
        if len(requests) == 1:
            return [await _judge(requests[0], sessions[0], baseline)]
        return await asyncio.gather(*map(_judge, requests, sessions, [baseline] * len(requests)))


async def _judge(request: RunRequest, session: Session, baseline: Run | None) -> Decision:
    run = _begin(request, session)
    note = Phrase()
    gate: ChangeGate | None = None

    async def work() -> Findings:
        nonlocal gate, note, baseline
        if baseline is None and request.base and not request.first_config:
            baseline, note = await _on_the_spot(request, session, run)
            if run.stop and request.earlier:
                # It may lack no trial, and would then pass with nothing to compare.
                raise AgentgateError(run.stop.reason, hint=run.stop.hint)
        if baseline:
            session.use_baseline(baseline)
        gate = ChangeGate(run, baseline)
        return await session.drive(gate, run, session.head)

    findings = await _until_stopped(work(), request, run)
    gate = gate or ChangeGate(run, baseline)
    decision = gate.decide(findings or gate.assess())
    return with_note(decision, note) if note else decision


async def _measure(
    request: RunRequest, previous: Run | None, accept: Sequence[str]
) -> tuple[Decision, Run | None]:
    async with AsyncExitStack() as exits:
        session = Session(request, exits)
        if previous:
            session.use_baseline(previous)
        run = _begin(request, session)
        gate = BaselineGate(run, previous, accept)
        work = session.drive(gate, run, session.head, confirms=previous is not None)
        findings = await _until_stopped(work, request, run)
    return gate.decide(findings or gate.assess()), gate.baseline


async def _until_stopped(work: Awaitable[Findings], request: RunRequest, run: Run) -> Findings | None:
    """None when a signal or the deadline came first. The trials so far are in the run."""
    deadline = request.project.config.gate.deadline
    try:
        async with asyncio.timeout(deadline):
            return await work
    except TimeoutError:
        reason = f"the deadline of {deadline:g} s was reached"
        run.stop = EarlyStop(Outcome.INCOMPLETE, reason, hint="Raise `gate.deadline`.")
    except asyncio.CancelledError:
        run.stop = EarlyStop(Outcome.INCOMPLETE, INTERRUPTED)
    return None


async def _on_the_spot(request: RunRequest, session: Session, judged: Run) -> tuple[Run | None, Phrase]:
    assert request.base is not None
    failed = say("None could be measured on the base commit either: ")
    base = await session.base()
    if base is None:
        if session.base_lacks_room:
            # That is the machine's trouble, not the base's, and must not pass for having no baseline.
            why = f"the disk is too full to measure the base commit: {session.base_problem}"
            judged.stop = EarlyStop(
                Outcome.OUTAGE, why, hint="Free some space, or set TMPDIR to another disk."
            )
        return None, failed + parse_message(session.base_problem)
    run = session.new_run(base, SourceRevision(request.base.commit))
    # A running copy may have been replaced since, so only a commit's trials are taken up again.
    if request.journal and not request.base.url:
        run.fingerprint = canonical.digest([judged.fingerprint, request.base.commit, request.base.setup])
        if request.earlier and (left := request.journal.base_journal.find_abandoned()):
            with suppress(UsageError):
                adopt(run, read_journal(left))
        session.keep_in(request.journal.base_journal, run)
    gate = BaselineGate(run, None)
    decision = gate.decide(await session.drive(gate, run, base, confirms=False))
    if gate.baseline is None:
        if lost := next((reason for reason in decision.reasons if reason.cause in _CUT_OFF), None):
            # There is a base to compare with. Going on without it could pass what it would have caught.
            why = f"the base commit could not be measured: {run.stop.reason if run.stop else lost.headline}"
            judged.stop = EarlyStop(
                _CUT_OFF[lost.cause], why, lost.log, "Run it again, or store a baseline first."
            )
        return None, failed + decision.reasons[0].headline
    # A case that always crashes there may only lack something in a fresh checkout, so it is no known failure.
    believed = [
        case
        for case in gate.baseline.cases
        if case.known_failure
        or any(trial.outcome is not Outcome.CRASHED for trial in case.completed_trials())
    ]
    calls = pluralize(sum(trial.usage.calls for trial in run.trials()), "more call")
    note = say(f"No baseline was stored, so one was measured on the base commit, with {calls}")
    return replace(gate.baseline, cases=believed), note

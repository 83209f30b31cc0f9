"""Running a loaded project through the gate: the one place that wires baselines, shards and resuming.

`evaluate` reads no stored run and stores none. Its callers bring the baseline and keep the result: the
Python API and the command line under `.agentgate/`, and the action in artifacts.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from agentgate.api.code_digest import digest_code
from agentgate.api.on_demand_baseline import measure_baseline_on_demand
from agentgate.api.resume import CannotResume, InputsChanged, adopt_trials, resume_trials, run_fingerprint
from agentgate.api.reuse import EarlierPushLoader, has_tapes, list_taped_keys, play_tapes
from agentgate.api.run_inputs import digest_local_inputs
from agentgate.checks.base import case_checks
from agentgate.errors import AgentgateError, MissingSecret, OutOfMemory, UsageError
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.change_gate import ChangeGate
from agentgate.gate.findings import Findings
from agentgate.gate.rules.locked_dataset import apply_locked_flag
from agentgate.gate.shards import ShardGate, merge_shards, select_shard_cases
from agentgate.logs import get_logger, redact_logs
from agentgate.memory import explain_lack_of_memory
from agentgate.phrase import Phrase
from agentgate.record import keyword_record, record
from agentgate.records.case import Case
from agentgate.records.run import RULES_VERSION, BaseVersion, CaseRecord, CaseSelection, EarlyStop, Run, Shard
from agentgate.records.trial import Outcome, TrialRole
from agentgate.records.verdict import Cause, Decision, Reason, Verdict
from agentgate.runner.checker_edits import list_edited_checker_files, list_removed_checker_files
from agentgate.runner.checker_files import list_checkers, list_steps
from agentgate.runner.request import RunRequest
from agentgate.runner.session import Session

logger = get_logger(__name__)

_NO_LIVE_TRIALS = EarlyStop(
    Outcome.INCOMPLETE, "live trials need secrets", hint="Run it where there are keys."
)


@record
class MergedShards:
    """The trials of every shard as one run, with what the shards were asked to do."""

    run: Run
    for_baseline: bool
    accept: tuple[str, ...]
    named_baselines: frozenset[str]
    """The ids of the baselines that the shards were told to use."""


@keyword_record
class EvaluationPlan:
    """What to do with a project's trials. By default, decide on a change with nothing to compare it with."""

    baseline: Run | None = None
    """The run to compare with. With `measures_baseline`, it is the baseline to bring up to date."""
    measures_baseline: bool = False
    accept: tuple[str, ...] = ()
    """For a baseline: patterns of the case ids whose drop is taken as the new normal."""
    locked: bool = False
    """For a change: fail if its cases are not those of the baseline."""
    shard: Shard | None = None
    """Run only this share of the cases, and decide nothing."""
    merged: MergedShards | None = None
    """Start from the shards' trials, and run only what else the gate asks for."""
    resume_from: Run | None = None
    """An earlier attempt, whose completed trials are kept."""
    restart_if_changed: bool = False
    """If `resume_from` measured something else, ignore it instead of raising `CannotResume`."""
    is_resumable: bool = True
    """False for a run that is never stored. Its untracked files are then not read to be digested."""
    plays_tapes: bool = False
    """Play the baseline's tapes first, and make live trials only of the cases that they do not settle."""
    earlier_push: EarlierPushLoader | None = None
    """With `plays_tapes`, gives a run whose trials are kept for the cases in which they play the same."""
    only_tapes: bool = False
    """With `plays_tapes`, make no live trial, because the job has no keys."""
    may_stop_early: bool = True
    """Leave the other cases out if the first ones show a dead agent. A resumed run never does."""


@keyword_record
class Evaluation:
    """The outcome of `evaluate`."""

    run: Run
    decision: Decision | None = None
    """None for a shard."""
    new_baseline: Run | None = None
    """The baseline to store, if one was measured and the run is fit to be one."""
    accept: tuple[str, ...] = ()
    """The patterns that were accepted, including those that came with the shards."""
    resumed_trials: int = 0
    """How many completed trials were kept from the earlier attempt."""
    restarted_because: str = ""
    """Why the earlier attempt was ignored."""

    @property
    def decided(self) -> Decision:
        """The decision, for callers that did not ask for a shard."""
        assert self.decision is not None
        return self.decision


class RunOutOfMemory(OutOfMemory):
    """Memory ran out while trials were run. It holds them, for a caller that keeps no journal."""

    def __init__(self, cause: OutOfMemory, run: Run, baseline: Run | None) -> None:
        super().__init__()
        self.message = cause.message
        self.run = replace(run, stop=EarlyStop(Outcome.OUTAGE, self.message, hint=self.hint))
        self.baseline = baseline


def combine_shards(shards: Sequence[Run]) -> MergedShards:
    """Join shards. Raises `UsageError` unless each shard of one split is there exactly once."""
    run = merge_shards(shards)
    labels = [shard_run.shard for shard_run in shards if shard_run.shard]
    patterns = [pattern for label in labels for pattern in label.accept]
    baselines = frozenset(label.baseline for label in labels if label.baseline)
    return MergedShards(run, labels[0].for_baseline, tuple(dict.fromkeys(patterns)), baselines)


async def evaluate(request: RunRequest, plan: EvaluationPlan | None = None) -> Evaluation:
    """Run the trials that the gate asks for, and return its decision.

    Cancelling this while trials run does not raise: the result holds the trials so far, and
    `run.stop.interrupted` is set.
    """
    plan = plan or EvaluationPlan()
    request = replace(request, stored_baseline=request.stored_baseline or plan.baseline)
    if plan.merged:
        accept = tuple(dict.fromkeys([*plan.accept, *plan.merged.accept]))
        plan = replace(plan, accept=accept, plays_tapes=plan.plays_tapes and not plan.merged.run.skips_tapes)
    if plan.plays_tapes:
        request = replace(request, taped_keys=list_taped_keys(plan.baseline))
    with redact_logs(request.redactor):
        async with AsyncExitStack() as exits:
            return await _Evaluator(request, plan, Session(request, exits)).evaluate()


async def evaluate_together(requests: Sequence[RunRequest], carousel: str) -> list[Decision]:
    """Run a carousel's projects at the same time, each with nothing to compare it with."""
    async with AsyncExitStack() as exits:
        for request in requests:
            exits.enter_context(redact_logs(request.redactor))
        # Every session is made first, so that one missing key is found before any call.
        evaluators = [_Evaluator(request, EvaluationPlan(), Session(request, exits)) for request in requests]
        for evaluator in evaluators:
            evaluator.join_carousel(carousel)
        if len(evaluators) == 1:
            return [(await evaluators[0].evaluate()).decided]
        evaluations = await asyncio.gather(*(evaluator.evaluate() for evaluator in evaluators))
        return [evaluation.decided for evaluation in evaluations]


async def run_without_checks(request: RunRequest, cases: Sequence[Case]) -> Run:
    """Run each case once with no checks or contracts, so that no checker or judge is paid for."""
    config = replace(request.project.config, contracts=())
    project = replace(request.project, config=config, cases=[replace(case, checks={}) for case in cases])
    evaluation = await evaluate(replace(request, project=project, selection=CaseSelection(), fixed_runs=1))
    return evaluation.run


async def require_keys(request: RunRequest) -> None:
    """Raise `MissingSecret` if a run would, without starting anything."""
    async with AsyncExitStack() as exits:
        try:
            Session(request, exits)
        except MissingSecret:
            raise
        except UsageError:
            return  # Such as a file that `setup` has yet to write. The run itself reports it.


async def describe_run(request: RunRequest) -> Run:
    """Return the run as it is before its first trial. This needs no key and starts nothing."""
    async with AsyncExitStack() as exits:
        return _empty_run(request, Session(request, exits, without_keys=True))


def explain_missing_reply(case: CaseRecord, run: Run) -> str:
    if case.trials:
        return case.trials[-1].error
    return run.stop.reason if run.stop else "no answer"


def with_note(decision: Decision, note: Phrase) -> Decision:
    """Return the decision with a note about its baseline put first."""
    return replace(decision, notes=(Reason(Verdict.PASS, Cause.BASELINE, note), *decision.notes))


class _Evaluator:
    """One evaluation: the run that is being filled with trials, and the session that makes them."""

    def __init__(self, request: RunRequest, plan: EvaluationPlan, session: Session) -> None:
        self._request = request
        self._plan = plan
        self._session = session
        self._run = _empty_run(request, session)
        self._has_earlier_trials = False

    def join_carousel(self, carousel: str) -> None:
        self._run.carousel = carousel

    async def evaluate(self) -> Evaluation:
        plan = self._plan
        run = self._run
        if plan.shard:
            run.shard = replace(plan.shard, for_baseline=plan.measures_baseline, accept=plan.accept)
        run.skips_tapes = not plan.plays_tapes and has_tapes(self._request.stored_baseline)
        run.fingerprint = run_fingerprint(self._request, run)
        if plan.is_resumable:
            run.local_inputs = digest_local_inputs(self._request)
        if plan.measures_baseline or (plan.plays_tapes and has_tapes(plan.baseline)):
            run.code_digest = digest_code(self._request)
        if run.base and plan.baseline:
            run.base = replace(run.base, is_past_baseline=not _is_measured_on(plan.baseline, run.base.label))
        evaluation = self._adopt_earlier_trials()
        self._session.start_journal(self._request.journal, run)
        logger.debug("Run %s has %d cases", run.id, len(run.cases))
        if plan.shard:
            await self._run_shard()
            return evaluation
        if plan.measures_baseline:
            decision, new_baseline = await self._measure_baseline()
            return replace(evaluation, decision=decision, new_baseline=new_baseline, accept=plan.accept)
        return replace(evaluation, decision=await self._decide_on_change())

    def _adopt_earlier_trials(self) -> Evaluation:
        """Start from an earlier attempt, or else from the shards. An attempt at a merge includes theirs."""
        plan = self._plan
        restarted_because = ""
        if plan.resume_from:
            self._session.rounds.memory.note_resumed()
            try:
                resume_trials(self._run, plan.resume_from)
            except InputsChanged as error:
                # The shards are not used either, since they may have been run before that change too.
                return Evaluation(run=self._run, restarted_because=error.message)
            except CannotResume as error:
                if not plan.restart_if_changed:
                    raise
                restarted_because = error.message
            else:
                self._reopen_cases_of_unseen_checkers()
                self._note_earlier_trials()
                resumed = sum(len(case.completed_trials()) for case in self._run.cases)
                logger.debug("Resuming from run %s, with %d trials", plan.resume_from.id, resumed)
                return Evaluation(run=self._run, resumed_trials=resumed)
        if plan.merged:
            adopt_trials(self._run, plan.merged.run)
            self._note_earlier_trials()
        return Evaluation(run=self._run, restarted_because=restarted_because)

    def _reopen_cases_of_unseen_checkers(self) -> None:
        """A journal does not say what the checkers loaded, so a passing case of each is run again."""
        head = self._session.head
        seen = set(self._run.checker_files)
        for case, stored in zip(head.cases, self._run.cases, strict=True):
            contracts = head.grader.contracts_for(case, TrialRole.SAMPLE)
            assertions = [assertion for contract in contracts for assertion in contract.assertions]
            checkers = list_checkers([*case_checks(case).values(), *assertions]).keys() | list_steps([case])
            if checkers - seen and stored.trials and all(trial.is_clean_pass for trial in stored.trials):
                seen |= checkers
                stored.trials = []

    def _note_earlier_trials(self) -> None:
        self._session.pricing.reprice(self._run)
        self._has_earlier_trials = True

    async def _run_shard(self) -> None:
        is_first_baseline = self._plan.measures_baseline and self._plan.baseline is None

        async def run_trials() -> Findings:
            replayed = await self._play_tapes(self._plan.baseline)
            share = ShardGate(self._run, first_baseline=is_first_baseline, replayed=replayed)
            return await self._session.run_trials(share, self._run, self._session.head, confirming=False)

        if self._plan.baseline and has_tapes(self._plan.baseline):
            self._session.use_baseline(self._plan.baseline)
        await self._until_stopped(run_trials())

    async def _play_tapes(self, baseline: Run | None) -> set[int]:
        """Return the positions of the cases that need no live trial so far."""
        plan = self._plan
        if not (plan.plays_tapes and baseline and has_tapes(baseline)):
            return set()
        share = select_shard_cases(self._run.cases, plan.shard) if plan.shard else None
        return await play_tapes(
            self._session,
            self._run,
            baseline,
            is_merge=plan.measures_baseline,
            share=share,
            earlier_push=plan.earlier_push,
        )

    async def _measure_baseline(self) -> tuple[Decision, Run | None]:
        previous = self._plan.baseline
        if previous:
            self._session.use_baseline(previous)
        gate: BaselineGate | None = None

        async def run_trials() -> Findings:
            nonlocal gate
            await self._play_tapes(previous)
            gate = BaselineGate(self._run, previous, self._plan.accept)
            return await self._session.run_trials(
                gate, self._run, self._session.head, confirming=previous is not None
            )

        findings = await self._until_stopped(run_trials())
        gate = gate or BaselineGate(self._run, previous, self._plan.accept)
        decision = gate.decide(findings or gate.assess())
        return decision, gate.baseline

    async def _decide_on_change(self) -> Decision:
        request = self._request
        run = self._run
        baseline = self._plan.baseline
        note = Phrase()
        gate: ChangeGate | None = None

        async def run_trials() -> Findings:
            nonlocal baseline, note, gate
            if baseline is None and request.base and not request.adds_gate:
                baseline, note = await measure_baseline_on_demand(
                    request, self._session, run, resume=self._has_earlier_trials
                )
                if run.stop and self._has_earlier_trials:
                    # A resumed run may lack no trial, and would then pass with nothing to compare with.
                    raise AgentgateError(run.stop.reason, hint=run.stop.hint)
            if baseline:
                self._session.use_baseline(baseline)
            await self._play_tapes(baseline)
            may_stop_early = self._plan.may_stop_early and self._plan.resume_from is None
            gate = ChangeGate(run, baseline, may_stop_early=may_stop_early)
            if self._plan.only_tapes and gate.assess().wanted:
                run.stop = run.stop or _NO_LIVE_TRIALS
            return await self._session.run_trials(gate, run, self._session.head)

        findings = await self._until_stopped(run_trials())
        run.edited_checker_files = list_edited_checker_files(request, self._session.head, run)
        run.edited_checker_files += list_removed_checker_files(request, run, baseline)
        gate = gate or ChangeGate(run, baseline)
        decision = gate.decide(findings or gate.assess())
        if note:
            decision = with_note(decision, note)
        if self._plan.locked:
            decision = apply_locked_flag(decision)
        return decision

    async def _until_stopped(self, trials: Awaitable[Findings]) -> Findings | None:
        """Return None if the deadline or a cancellation came first. The trials so far are in the run."""
        deadline = self._request.project.config.gate.deadline
        try:
            async with asyncio.timeout(deadline):
                return await trials
        except TimeoutError:
            reason = f"the deadline of {deadline:g} s was reached"
            self._run.stop = EarlyStop(Outcome.INCOMPLETE, reason, hint="Raise `gate.deadline`.")
        except (Exception, asyncio.CancelledError) as error:
            # If the loop itself runs out of memory, it cancels the run and gives that as the reason.
            reasons = [reason for reason in (error, *error.args) if isinstance(reason, BaseException)]
            if cause := next(filter(None, map(explain_lack_of_memory, reasons)), None):
                raise RunOutOfMemory(cause, self._run, self._session.baseline) from None
            if isinstance(error, Exception):
                raise
            self._run.stop = EarlyStop(Outcome.INCOMPLETE, "the run was interrupted", interrupted=True)
        return None


def _is_measured_on(baseline: Run, commit: str) -> bool:
    return baseline.source.commit == commit and not (
        baseline.environment and baseline.environment.uncommitted
    )


def _empty_run(request: RunRequest, session: Session) -> Run:
    run = session.head.new_run(request.source)
    run.rules_version = RULES_VERSION
    run.selection = request.selection
    run.fixed_runs = request.fixed_runs
    run.first_config = request.adds_gate
    run.terms = request.base_policy
    if request.base and not request.fixed_runs:
        run.base = BaseVersion(request.base.commit or "a running copy", request.base.unusable_because)
    return run

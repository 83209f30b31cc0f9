"""The main loop: the gate asks for trials and they are run, until no more are wanted or possible."""

import asyncio
import errno
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from agentgate.agents.process import ProcessContext
from agentgate.agents.worker_limit import WorkerLimit
from agentgate.config.project import Project
from agentgate.datasets.mocks import reject_unsupported_mocks
from agentgate.datasets.selection import select_cases
from agentgate.errors import AgentgateError
from agentgate.gate.change_gate import Gate
from agentgate.gate.findings import Findings
from agentgate.logs import get_logger
from agentgate.memory import raise_if_out_of_memory
from agentgate.records.case import Case
from agentgate.records.replay import Replay, ReplayRequest, ReplayRole
from agentgate.records.run import Run
from agentgate.records.trial import BASE_ROLES, Outcome, TrialRole
from agentgate.redact import Redactor
from agentgate.runner.budget import Budget
from agentgate.runner.check_digests import find_check_aliases, leave_outputs_out_of_checks
from agentgate.runner.journal_writer import JournalWriter
from agentgate.runner.pricing import Pricing
from agentgate.runner.project_version import ProjectVersion
from agentgate.runner.request import RunRequest
from agentgate.runner.rounds import RoundRunner
from agentgate.runner.sanitizer import Sanitizer
from agentgate.runner.scheduling import run_jobs
from agentgate.runner.setup_steps import SetupStepFailed
from agentgate.runner.trials import TrialJob
from agentgate.runner.wanted_trials import (
    TrialKey,
    WantedTrials,
    has_doubtful_judgement,
    has_just_crashed,
    interleave_trials,
    select_possible,
)
from agentgate.store.journal import Journal

if TYPE_CHECKING:
    from agentgate.runner.base_proof import BaseProof

logger = get_logger(__name__)

# Long enough for a restart or a blip at the provider to pass, before crashes are held against a change.
_PAUSE_AFTER_CRASH_SECONDS = 2.0

# How many earlier cases are run again to look for a leak, if replies vary and so many cases are suspects.
_EARLIER_CASES_IF_NOISY = 2


class Session:
    """The head and the base of one evaluation, which share a budget. Everything stops with `exits`."""

    def __init__(self, request: RunRequest, exits: AsyncExitStack, *, without_keys: bool = False) -> None:
        """A session `without_keys` can describe a run, and must not be asked for trials."""
        self._request = request
        self._exits = exits
        self._without_keys = without_keys
        project = leave_outputs_out_of_checks(request.project, request.stored_baseline, request.environment)
        self._budget = _build_budget(project)
        self.pricing = Pricing(project.config.prices)
        self._trials_requested = 0
        self._trials_finished = 0
        self._journal_writers: dict[str, JournalWriter] = {}

        self._base: ProjectVersion | None = None
        self._base_proof: BaseProof | None = None
        self._single_worker: ProjectVersion | None = None
        self.baseline: Run | None = None
        self.rounds = RoundRunner(request.concurrency or project.config.concurrency, request.latencies)
        self._workers = self.rounds.workers
        self._in_order_workers = WorkerLimit(1, spreads_repeats=False)
        self.base_problem = request.base.unusable_because if request.base else ""
        """Why the base cannot be run, once that is known."""
        self.base_disk_full = False

        processes = ProcessContext(
            project.file.parent,
            request.environment,
            request.in_container,
            request.withheld_variables,
            request.dotenv_variables,
            workers=self._workers,
        )
        self._processes = processes
        self.head = self._build_version(project, select_cases(project.cases, request.selection), processes)

    def use_baseline(self, baseline: Run) -> None:
        """Price a stored run from today's table, and reuse its judges' results."""
        self.baseline = baseline
        self.head.runner.crashing_cases = {
            case.key
            for case in baseline.cases
            if all(trial.outcome is Outcome.CRASHED for trial in case.completed_trials())
        }
        self.rounds.note_latencies(baseline.cases)
        self.pricing.reprice(baseline)
        self.head.use_baseline(baseline)

    def start_journal(self, journal: Journal | None, run: Run) -> None:
        """Write the run to the journal now, and each of its trials as it ends."""
        if journal:
            self._journal_writers[run.id] = JournalWriter(journal, run)

    async def run_trials(
        self, gate: Gate, run: Run, version: ProjectVersion, *, confirming: bool = True
    ) -> Findings:
        """Run rounds of trials until the gate wants no more, and return its last findings.

        `confirming` says that a case is only repeated because something is suspected, so its repeats
        must not be graded from the judges' cache.
        """
        started = time.monotonic()
        has_paused = False
        is_first_round = True
        try:
            while True:
                findings = gate.assess()
                wanted = select_possible(findings.wanted, run, is_first_round=is_first_round)
                if not wanted:
                    return findings
                logger.debug("The gate asks for %d trials", sum(wanted.values()))
                if not has_paused and any(has_just_crashed(run.cases[index]) for index, _ in wanted):
                    has_paused = True
                    await asyncio.sleep(_PAUSE_AFTER_CRASH_SECONDS)
                await self._run_round(wanted, run, version, confirming)
                if run.stop or self.base_problem or not all(trial.passed for trial in run.trials()):
                    self.rounds.memory.raise_if_killed()
                is_first_round = False
        finally:
            for checker, files in version.digest_checker_files().items():
                run.checker_files[checker] = run.checker_files.get(checker, {}) | files
            if run.checker_files:
                run.check_aliases = find_check_aliases(version.cases, run, version.project.root)
            run.notes = tuple(dict.fromkeys((*run.notes, *version.capture_notes, *self._budget.notes)))
            run.seconds = round(run.seconds + time.monotonic() - started, 3)

    async def play_tapes(
        self, wanted: Sequence[ReplayRequest], run: Run
    ) -> list[tuple[ReplayRequest, Replay]]:
        """Play tapes in a round of their own. Nothing is played if the head or the base cannot start."""
        # This is imported late, so that a run without tapes loads nothing that reads them.
        from agentgate.runner.replays import ReplayRound

        started = time.monotonic()
        head = self.head
        try:
            await head.runner.start(head.grading)
            run.stop = head.runner.stop
            needs_base = any(request.role is ReplayRole.BASE for request in wanted)
            base = await self.start_base() if needs_base and not run.stop else None
            if needs_base and run.base and not base:
                run.base = replace(run.base, problem=self.base_problem)
            if run.stop or (needs_base and not base):
                return []
            replays = ReplayRound(wanted, run, head, base)
            self._trials_requested += len(wanted)
            with self._keep_masked(run, [side.redactor for side in (head, base) if side]):
                results = await replays.play(self.rounds, self._count_finished_trial)
            if base:
                self._examine_base(
                    run, {run.cases[it.case].suite for it in wanted if it.role is ReplayRole.BASE}
                )
            return results
        finally:
            run.seconds = round(run.seconds + time.monotonic() - started, 3)

    async def start_base(self) -> ProjectVersion | None:
        """Return the base version, starting it if need be; or None, with the reason in `base_problem`."""
        if self._base is None and self._request.base and not self.base_problem:
            from agentgate.runner.base_checkout import prepare_base

            try:
                base = await prepare_base(self._request, self._exits)
                request = self._request
                project = leave_outputs_out_of_checks(
                    base.project, request.stored_baseline, request.environment
                )
                # The base's agent answers the head's cases.
                reject_unsupported_mocks(self.head.cases, project.config)
                self._base_proof = base.proof
                # With one worker for both, each trial of the head would end the base's, and the reverse.
                self._workers.size = max(self._workers.size, 2)
                processes = replace(base.processes, workers=self._workers)
                self._base = self._build_version(project, self._select_base_cases(project), processes)
                await self._base.runner.start()
            except AgentgateError as error:
                raise_if_out_of_memory(error)
                self.base_disk_full = _is_disk_full(error)
                self.base_problem = Sanitizer(self._request.redactor).clean_message(error.message)
                logger.debug("The base cannot be run: %s", self.base_problem)
        if self._base and self._base.runner.stop:
            self.base_problem = self._base.runner.stop.reason
        if self.base_problem:
            self.rounds.memory.raise_if_killed()
            return None
        return self._base

    def find_base_doubt(self, suites: Iterable[str]) -> str:
        """Return why the base's trials of these suites are not shown to be its own, or an empty string."""
        environments = self._base and self._base.runner.environments
        step_logs = environments.step_files.logs.values() if environments else ()
        doubt = self._base_proof.find_doubt(suites, step_logs) if self._base_proof else ""
        return Sanitizer(self._request.redactor).clean_message(doubt)

    async def _run_round(
        self, wanted: WantedTrials, run: Run, version: ProjectVersion, confirming: bool
    ) -> None:
        if all(role is TrialRole.IN_ORDER for _, role in wanted):
            await self._run_in_order([index for index, _ in wanted], run)
            return
        await version.runner.start(version.grading)
        needs_base = run.base is not None and any(role in BASE_ROLES for _, role in wanted)
        base = await self.start_base() if needs_base else None
        if base or not needs_base:
            try:
                await self._run_jobs(wanted, run, version, base, confirming)
            finally:
                if version is self.head:
                    self._note_earlier_cases(run)
                if base:
                    self._examine_base(run)

        run.stop = version.runner.stop
        if base and base.runner.stop and base.runner.stop.outcome is Outcome.INCOMPLETE:
            # The budget is shared, so reaching it on the base ends the whole run.
            run.stop = run.stop or base.runner.stop
        elif needs_base and run.base and await self.start_base() is None:
            run.base = replace(run.base, problem=self.base_problem)

    def _examine_base(self, run: Run, replayed_suites: Iterable[str] = ()) -> None:
        if run.base and self._base_proof and not run.base.doubt:
            asked = {case.suite for case in run.cases if len(case.head_trials()) < len(case.trials)}
            doubt = self.find_base_doubt(asked.union(replayed_suites))
            run.base = replace(run.base, doubt=doubt, is_proved=not doubt)

    def _note_earlier_cases(self, run: Run) -> None:
        """Store with each case whose first trial failed what its worker had run before it.

        Only the cases that precede it in the project count, and in that order. Otherwise an old leak, which
        the baseline never met, could be blamed on a change because its trials started in another order.
        """
        earlier_cases = self._processes.earlier_cases
        if not earlier_cases:
            return
        positions = {case.key: index for index, case in enumerate(run.cases)}
        for index, case in enumerate(run.cases):
            samples = case.completed_trials()
            if len(samples) == 1 and not samples[0].passed and not case.ran_after:
                preceding = {
                    key for key in earlier_cases.get(case.key, ()) if positions.get(key, index) < index
                }
                case.ran_after = tuple(sorted(preceding, key=positions.__getitem__))

    async def _run_in_order(self, indices: Sequence[int], run: Run) -> None:
        """Run each case after those that came before its first trial, all in one fresh worker."""
        head = self.head
        positions = {case.key: index for index, case in enumerate(run.cases)}
        first_earlier = 0 if self.baseline and self.baseline.steady else -_EARLIER_CASES_IF_NOISY
        order: list[TrialKey] = []
        for index in indices:
            order += [
                (positions[key], TrialRole.LEAD_IN) for key in run.cases[index].ran_after[first_earlier:]
            ]
            order.append((index, TrialRole.IN_ORDER))
        if self._single_worker is None:
            config = head.project.config
            cases = [case for case in head.cases if config.agent_for_suite(case.suite).has_workers]
            processes = replace(self._processes, workers=self._in_order_workers)
            self._single_worker = self._build_version(head.project, cases, processes)
        runner = self._single_worker.runner
        await self._workers.end_idle_workers()
        await head.runner.start(head.grading)
        await runner.start()
        jobs = [
            TrialJob(
                runner, head.grader, head.cases[index], run.cases[index], role, role is TrialRole.IN_ORDER
            )
            for index, role in order
        ]
        redactors = [side.redactor for side in (head, self._single_worker)]
        if not head.runner.stop:
            with self._keep_masked(run, redactors):
                await run_jobs(jobs, 1, self._make_job_callback(run, jobs, order))
        await self._in_order_workers.end_idle_workers()
        run.stop = head.runner.stop or runner.stop

    async def _run_jobs(
        self,
        wanted: WantedTrials,
        run: Run,
        version: ProjectVersion,
        base: ProjectVersion | None,
        confirming: bool,
    ) -> None:
        uncached = {
            index
            for index, _ in wanted
            if run.cases[index].trials and (confirming or has_doubtful_judgement(run.cases[index]))
        }
        order = list(interleave_trials(wanted))
        jobs = []
        for index, role in order:
            # The base's agent answers the head's case, and the head's checks grade it.
            runner = base.runner if base and role in BASE_ROLES else version.runner
            case = version.cases[index]
            jobs.append(
                TrialJob(runner, version.grader, case, run.cases[index], role, uncached=index in uncached)
            )
        redactors = [side.redactor for side in (version, base) if side]
        with self._keep_masked(run, redactors):
            await self.rounds.run(jobs, version, self._make_job_callback(run, jobs, order))

    @contextmanager
    def _keep_masked(self, run: Run, redactors: Sequence[Redactor]) -> Iterator[None]:
        """A credential may first be seen on the wire after another trial's output has shown it."""
        known_before = [redactor.learned for redactor in redactors]
        writer = self._journal_writers.get(run.id)
        try:
            with writer.watch(redactors) if writer else nullcontext():
                yield
        finally:
            for redactor, before in zip(redactors, known_before, strict=True):
                if redactor.learned > before:
                    Sanitizer(redactor).clean_run(run)

    def _make_job_callback(
        self, run: Run, jobs: Sequence[TrialJob], order: Sequence[TrialKey]
    ) -> Callable[[int], None]:
        """Return the function that journals a finished job, given its position, and reports progress."""
        first_number = self._trials_requested
        self._trials_requested += len(jobs)
        writer = self._journal_writers.get(run.id)

        def on_job_finished(position: int) -> None:
            if writer:
                case_index, _ = order[position]
                writer.append((first_number + position, case_index, jobs[position].trials))
            self._count_finished_trial()

        return on_job_finished

    def _count_finished_trial(self) -> None:
        self._trials_finished += 1
        self._request.on_progress(self._trials_finished, self._trials_requested)

    def _select_base_cases(self, base: Project) -> list[Case]:
        """A filtered run has no use for the base's other cases."""
        if not self._request.selection:
            return base.cases
        selected = {case.key for case in self.head.cases}
        return [case for case in base.cases if case.key in selected] or base.cases[:1]

    def _build_version(
        self, project: Project, cases: Sequence[Case], processes: ProcessContext
    ) -> ProjectVersion:
        return ProjectVersion(
            self._request,
            project,
            cases,
            processes,
            budget=self._budget,
            pricing=self.pricing,
            exits=self._exits,
            without_keys=self._without_keys,
        )


def _is_disk_full(error: AgentgateError) -> bool:
    if isinstance(error, SetupStepFailed):
        return error.is_disk_full
    cause = error.__context__
    return isinstance(cause, OSError) and cause.errno == errno.ENOSPC


def _build_budget(project: Project) -> Budget:
    caps = project.config.gate
    if project.kind == "replayed" and project.config.replay.judge != "live":
        # A replay is priced like the calls that it repeats, but spends nothing.
        caps = replace(caps, max_cost_usd=None)
    return Budget(caps)

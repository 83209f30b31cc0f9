"""The loop: the gate asks for trials, the runner makes them, until nothing more is wanted or possible."""

import asyncio
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from agentgate import canonical
from agentgate.agents.http import HttpSettings
from agentgate.agents.process import ProcessContext
from agentgate.agents.settings import AgentSettings
from agentgate.audit import provenance
from agentgate.capture.session import CaptureSession
from agentgate.checks.judging.cache import is_clear_pass
from agentgate.config.policy import build_policy
from agentgate.config.project import Project
from agentgate.datasets.selection import select_cases
from agentgate.errors import AgentgateError, UsageError
from agentgate.gate.change_gate import Gate
from agentgate.gate.findings import Findings
from agentgate.gate.rules.completeness import has_exhausted_retries
from agentgate.llm.client import ModelClient
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.checks import needs_a_model, walk_check
from agentgate.records.run import CaseRecord, Run, SourceRevision
from agentgate.records.run_kind import is_deterministic
from agentgate.records.trial import BASE_ROLES, Outcome, TrialRole
from agentgate.redact import Redactor
from agentgate.runner.agent_factory import build_agent
from agentgate.runner.budget import Budget
from agentgate.runner.examiner import GradingResources
from agentgate.runner.git import has_uncommitted_changes
from agentgate.runner.grading import Grader
from agentgate.runner.journal_writer import JournalWriter
from agentgate.runner.pricing import Pricing
from agentgate.runner.request import RunRequest
from agentgate.runner.sanitizer import Sanitizer
from agentgate.runner.setup_steps import SetupStepFailed
from agentgate.runner.trials import TrialJob, TrialRunner, run_jobs
from agentgate.store.journal import Journal
from agentgate.version import __version__

# Long enough for a restart or a blip at the provider to pass, before crashes are held against a change.
_PAUSE_AFTER_CRASHES = 2.0
_NO_ROOM = "No space left on device"

Wanted = Mapping[tuple[int, TrialRole], int]


@record
class ProjectVersion:
    """One version of the project, the change or its base, with all that runs and grades its cases."""

    project: Project
    cases: Sequence[Case]
    caller: TrialRunner
    grader: Grader
    examiners: GradingResources
    studio: CaptureSession


class _Unasked(ModelClient):
    def require(self, model: str, *, embeddings: bool = False) -> None:
        """No call will be made, so nothing can stop one."""


class Session:
    """The agents of one invocation. They start when first needed, and all stop with `exits`."""

    def __init__(self, request: RunRequest, exits: AsyncExitStack, *, keyless: bool = False) -> None:
        """A `keyless` session can describe a run, and must not be driven."""
        self._models = _Unasked if keyless else ModelClient
        self._request = request
        self._exits = exits
        self._keep = Sanitizer(request.redactor)
        caps = request.project.config.gate
        # A replay is priced like the calls that it repeats, but spends nothing.
        free = request.project.kind == "replayed" and request.project.config.replay.judge != "live"
        self._budget = Budget(replace(caps, max_cost_usd=None) if free else caps)
        self.pricing = Pricing(request.project.config.prices)
        self._done = self._asked = 0
        self._scribes: dict[str, JournalWriter] = {}
        self._base: ProjectVersion | None = None
        self.base_problem = request.base.unusable_because if request.base else ""
        self.base_disk_full = False
        project = request.project
        where = ProcessContext(project.file.parent, request.environment, request.in_container)
        self.head = self._side(project, select_cases(project.cases, request.selection), where)

    def new_run(self, side: ProjectVersion, source: SourceRevision) -> Run:
        project, agent, now = side.project, side.caller.agent, datetime.now(UTC)
        request = self._request
        return Run(
            format="agentgate-run",
            version=1,
            id=f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}",
            started=now.isoformat(timespec="seconds"),
            agentgate=__version__,
            kind=project.kind,
            config=str(request.project.loaded_from),
            flags=project.options.flags,
            source=source,
            policy=build_policy(project.config),
            notes=(*project.notes, *agent.list_notes(project.cases)),
            shared_recordings=side.studio.shared_digests(),
            files=provenance.describe_input_files(project, side.studio.dispatcher.stored),
            environment=provenance.describe_environment(
                request.environment,
                in_container=request.in_container,
                uncommitted=bool(source.commit)
                and has_uncommitted_changes(project.root, request.environment),
            ),
            models=provenance.list_configured_models(project.config),
            cases=[self._record(case, side.studio.digest(case.key)) for case in side.cases],
        )

    def use_baseline(self, baseline: Run) -> None:
        """Price a stored run from today's table, and spare the judges the replies that it holds."""
        self.pricing.reprice(baseline)
        if self.head.examiners.asks_a_model:
            old = {case.key: case.checks for case in baseline.cases}
            cases = (case for case in self.head.cases if case.key in old)
            self.head.grader.new_checks = {case.key: case.checks.keys() - old[case.key] for case in cases}
        self.head.examiners.judges.memory.remember(
            one for trial in baseline.trials() for one in trial.opinions
        )

    def start_journal(self, journal: Journal | None, run: Run) -> None:
        """Write the run down now, and each of its trials as it ends."""
        if journal:
            self._scribes[run.id] = JournalWriter(journal, run)

    async def run_trials(
        self, gate: Gate, run: Run, side: ProjectVersion, *, confirms: bool = True
    ) -> Findings:
        """With `confirms`, every trial after a case's first is made because something is suspected."""
        began, paused, tried = time.monotonic(), False, False
        try:
            while wanted := _possible((findings := gate.assess()).wanted, run, tried=tried):
                if not paused and any(_just_crashed(run.cases[index]) for index, _ in wanted):
                    paused = True
                    await asyncio.sleep(_PAUSE_AFTER_CRASHES)
                await self._round(wanted, run, side, confirms)
                tried = True
            return findings
        finally:
            run.notes = tuple(dict.fromkeys((*run.notes, *side.studio.notes)))
            run.seconds = round(run.seconds + time.monotonic() - began, 3)

    async def base(self) -> ProjectVersion | None:
        """The base version, started; or None, with the reason in `base_problem`."""
        if self._base is None and self._request.base and not self.base_problem:
            try:
                project, where = await self._prepare_base()
                self._base = self._side(project, self._counterparts(project), where)
                await self._base.caller.start()
            except AgentgateError as error:
                printed = error.log if isinstance(error, SetupStepFailed) else ""
                self.base_disk_full = _NO_ROOM in error.message + printed
                self.base_problem = self._keep.clean_message(error.message)
        if self._base and (stop := self._base.caller.stop):
            self.base_problem = stop.reason
        return None if self.base_problem else self._base

    async def _round(self, wanted: Wanted, run: Run, side: ProjectVersion, confirms: bool) -> None:
        await side.caller.start(side.examiners)
        on_base = run.base is not None and any(role in BASE_ROLES for _, role in wanted)
        base = await self.base() if on_base else None
        if base or not on_base:
            suspects = {
                at for at, _ in wanted if run.cases[at].trials and (confirms or _is_in_doubt(run.cases[at]))
            }
            turns = list(_in_turns(wanted))
            jobs = [
                TrialJob(
                    (base if base and role in BASE_ROLES else side).caller,
                    side.grader,
                    side.cases[at],
                    run.cases[at],
                    role,
                    uncached=at in suspects,
                )
                for at, role in turns
            ]
            masks = [one.studio.dispatcher.stored for one in (side, base) if one]
            with _masking_what_is_learned(run, masks):
                concurrency = self._request.concurrency or side.project.config.concurrency
                await run_jobs(jobs, concurrency, self._ticker(run, jobs, turns, masks))
        run.stop = side.caller.stop
        if base and base.caller.stop and base.caller.stop.outcome is Outcome.INCOMPLETE:
            run.stop = run.stop or base.caller.stop
        elif on_base and run.base and await self.base() is None:
            run.base = replace(run.base, problem=self.base_problem)

    def _counterparts(self, base: Project) -> list[Case]:
        """A filtered run has no use for the base's other cases."""
        if not self._request.selection:
            return base.cases
        chosen = {case.key for case in self.head.cases}
        return [case for case in base.cases if case.key in chosen] or base.cases[:1]

    async def _prepare_base(self) -> tuple[Project, ProcessContext]:
        from agentgate.runner.base_checkout import BaseNotIsolated, check_out_base

        request, project = self._request, self._request.project
        offer = request.base
        assert offer is not None
        if not offer.url:
            try:
                scratch = tempfile.TemporaryDirectory(prefix="agentgate-base-", ignore_cleanup_errors=True)
                return await check_out_base(
                    request, offer, Path(self._exits.enter_context(scratch)).resolve()
                )
            except OSError as error:
                raise AgentgateError(f"it cannot be checked out: {error.strerror}") from None

        def at_the_base(agent: AgentSettings) -> AgentSettings:
            if (
                not isinstance(agent, HttpSettings)
                or agent.url == offer.url
                or agent != project.config.agents[0]
            ):
                raise BaseNotIsolated(
                    "its address needs a single `http` agent, and must not be that agent's own"
                )
            return replace(agent, url=offer.url, start=None)

        where = ProcessContext(project.root, request.environment, request.in_container)
        return replace(project, config=project.config.with_agents(at_the_base)), where

    def _side(self, project: Project, cases: Sequence[Case], where: ProcessContext) -> ProjectVersion:
        config = project.config
        models = self._models(
            where.environment, config.providers, in_action=where.in_container, folder=where.folder
        )
        self._exits.push_async_callback(models.close)
        _refuse_judges(project, cases)
        request, mask = self._request, self._request.redactor.with_secrets(models.list_secrets())
        at_once = request.concurrency or config.concurrency
        studio = CaptureSession(project, cases, where, mask, request.recorder, request.listener, at_once)
        self._exits.push_async_callback(studio.close)
        agent = build_agent(
            project, dict.fromkeys(case.suite for case in cases), where, models, studio.wrap_agent
        )
        examiners = GradingResources(config, cases, where, models)
        self._exits.push_async_callback(agent.close)
        self._exits.push_async_callback(examiners.close)
        keep = Sanitizer(mask)
        caller = TrialRunner(
            agent, keep, self._budget, self.pricing, deterministic=is_deterministic(project.kind)
        )
        grader = Grader(config, examiners, self.pricing, keep, self._request.on_reply)
        return ProjectVersion(project, examiners.cases, caller, grader, examiners, studio)

    def _record(self, case: Case, recording: str) -> CaseRecord:
        return CaseRecord(
            case.suite,
            case.id,
            case.place,
            self._keep.clean_value(case.input),
            canonical.digest(case.identity),
            tuple(sorted(case.checks)),
            case.tags,
            case.known_failure and self._keep.clean_message(case.known_failure),
            recording=recording,
            user_messages=case.user_messages,
        )

    def _ticker(
        self,
        run: Run,
        jobs: Sequence[TrialJob],
        turns: Sequence[tuple[int, TrialRole]],
        masks: Sequence[Redactor],
    ) -> Callable[[int], None]:
        """What to do when one of a round's jobs has ended."""
        first, self._asked = self._asked, self._asked + len(jobs)
        if scribe := self._scribes.get(run.id):
            scribe.watch(masks)

        def tick(number: int) -> None:
            if scribe:
                scribe.append((first + number, turns[number][0], jobs[number].trials))
            self._done += 1
            self._request.on_progress(self._done, self._asked)

        return tick


@contextmanager
def _masking_what_is_learned(run: Run, masks: Sequence[Redactor]) -> Iterator[None]:
    """The proxy may first see a credential after another trial has shown it."""
    known = [mask.learned for mask in masks]
    try:
        yield
    finally:
        for mask, before in zip(masks, known, strict=True):
            if mask.learned > before:
                Sanitizer(mask).clean_run(run)


def _refuse_judges(project: Project, cases: Sequence[Case]) -> None:
    """A replay promises to stay offline, and a check that is skipped would be a false pass."""
    if project.kind != "replayed" or project.config.replay.judge == "live":
        return
    for case in cases:
        if any(needs_a_model(part) for check in case.checks.values() for part in walk_check(check)):
            raise UsageError(
                f"the case `{case.id}` has a check that asks a model, and a replay calls none",
                place=case.place,
                hint="Allow those calls with `replay: {judge: live}`, or choose other cases with `--suite`.",
            )


def _possible(wanted: Wanted, run: Run, *, tried: bool) -> Wanted:
    """Until something was `tried`, any lost call is an earlier command's, and says nothing about now."""
    if run.stop:
        return {}
    if most := run.fixed_runs:
        left = {
            key: min(trials, most - len(run.cases[key[0]].completed_trials()))
            for key, trials in wanted.items()
        }
        wanted = {key: trials for key, trials in left.items() if trials > 0}
    return {
        (index, role): trials
        for (index, role), trials in wanted.items()
        if role is not TrialRole.RETRY and not (tried and has_exhausted_retries(run.cases[index], role))
    }


def _is_in_doubt(case: CaseRecord) -> bool:
    """One slip of a judge must not make a case a known failure, nor one lucky score a reliable one."""
    return not all(is_clear_pass(opinion) for trial in case.trials for opinion in trial.opinions)


def _just_crashed(case: CaseRecord) -> bool:
    return bool(case.trials) and case.trials[-1].outcome is Outcome.CRASHED


def _in_turns(wanted: Wanted) -> Iterator[tuple[int, TrialRole]]:
    """One trial of each, then a second of each: repeats are spread out, and the two sides alternate."""
    waiting, turn = sorted(wanted), 0
    while waiting:
        yield from waiting
        turn += 1
        waiting = [key for key in waiting if wanted[key] > turn]

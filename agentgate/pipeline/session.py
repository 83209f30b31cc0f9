"""The loop: the gate asks for trials, the runner makes them, until nothing more is wanted or possible."""

import asyncio
import secrets
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from agentgate import __version__, canonical
from agentgate.agents.base import Workplace
from agentgate.agents.build import build_agent
from agentgate.engine.budget import Budget
from agentgate.engine.grading import Grader
from agentgate.engine.runner import Caller, Job, run_jobs
from agentgate.engine.storable import Storable
from agentgate.errors import AgentgateError, Place
from agentgate.gate.decide import Gate
from agentgate.gate.evidence import is_stuck
from agentgate.gate.findings import Findings
from agentgate.model.agents import HttpAgent, RecordedAgent
from agentgate.model.case import Case, Project
from agentgate.model.policy import Policy
from agentgate.model.run import ON_BASE, CaseRecord, Outcome, Role, Run, Source
from agentgate.pipeline.request import Request

# Long enough for a restart or a blip at the provider to pass, before crashes are held against a change.
_PAUSE_AFTER_CRASHES = 2.0

Wanted = Mapping[tuple[int, Role], int]


class Session:
    """The agents of one invocation. They start when first needed, and all stop with `exits`."""

    def __init__(self, request: Request, exits: AsyncExitStack) -> None:
        self._request = request
        self._exits = exits
        self._keep = Storable(request.mask)
        self._budget = Budget(request.project.config.gate)
        self._done = self._asked = 0
        self._base: tuple[Project, Caller] | None = None
        self.base_problem = request.base.problem if request.base else ""
        project = request.project
        self.head = self._caller(
            project, Workplace(project.file.parent, request.environment, request.in_container)
        )

    def new_run(self, project: Project, cases: Sequence[Case], source: Source) -> Run:
        now = datetime.now(UTC)
        return Run(
            format="agentgate-run",
            version=1,
            id=f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}",
            started=now.isoformat(timespec="seconds"),
            agentgate=__version__,
            kind="recorded" if isinstance(project.config.agent, RecordedAgent) else "live",
            config=str(self._request.project.file),
            source=source,
            policy=Policy.of(project.config),
            cases=[self._record(case) for case in cases],
        )

    async def drive(self, gate: Gate, run: Run, cases: Sequence[Case], caller: Caller) -> Findings:
        began, paused = time.monotonic(), False
        try:
            while wanted := _possible((findings := gate.assess()).wanted, run):
                if not paused and any(_just_crashed(run.cases[index]) for index, _ in wanted):
                    paused = True
                    await asyncio.sleep(_PAUSE_AFTER_CRASHES)
                await self._round(wanted, run, cases, caller)
            return findings
        finally:
            run.seconds = round(time.monotonic() - began, 3)

    async def base(self) -> tuple[Project, Caller] | None:
        """The base version, started; or None, with the reason in `base_problem`."""
        if self._base is None and self._request.base and not self.base_problem:
            try:
                project, where = await self._prepare_base()
                self._base = project, self._caller(project, where)
                await self._base[1].start()
            except AgentgateError as error:
                self.base_problem = self._keep.message(error.message)
        if self._base and (stop := self._base[1].stop):
            self.base_problem = stop.reason
        return None if self.base_problem else self._base

    async def _round(self, wanted: Wanted, run: Run, cases: Sequence[Case], caller: Caller) -> None:
        await caller.start()
        on_base = run.base is not None and any(role in ON_BASE for _, role in wanted)
        base = await self.base() if on_base else None
        if base or not on_base:
            jobs = [
                Job(base[1] if base and role in ON_BASE else caller, cases[index], run.cases[index], role)
                for index, role in _in_turns(wanted)
            ]
            self._asked += len(jobs)
            await run_jobs(
                jobs, self._request.concurrency or self._request.project.config.concurrency, self._tick
            )
        run.stop = caller.stop
        if on_base and run.base and await self.base() is None:
            run.base = replace(run.base, problem=self.base_problem)

    async def _prepare_base(self) -> tuple[Project, Workplace]:
        from agentgate.pipeline.checkout import NotIsolated, check_out

        request, project = self._request, self._request.project
        assert request.base is not None
        if not request.base.url:
            scratch = tempfile.TemporaryDirectory(prefix="agentgate-base-", ignore_cleanup_errors=True)
            return await check_out(request, request.base, Path(self._exits.enter_context(scratch)).resolve())
        agent = project.config.agent
        if not isinstance(agent, HttpAgent) or agent.url == request.base.url:
            raise NotIsolated("its address needs an `http` agent, and must not be that agent's own")
        config = replace(project.config, agent=replace(agent, url=request.base.url, start=None))
        return replace(project, config=config), Workplace(
            project.root, request.environment, request.in_container
        )

    def _caller(self, project: Project, where: Workplace) -> Caller:
        config = project.config
        agent = build_agent(config.agent, where, Place(str(project.file)))
        self._exits.push_async_callback(agent.close)
        exact = isinstance(config.agent, RecordedAgent)
        return Caller(agent, Grader(config.contracts, self._keep), self._keep, self._budget, exact=exact)

    def _record(self, case: Case) -> CaseRecord:
        return CaseRecord(
            case.suite,
            case.id,
            case.place,
            self._keep.value(case.input),
            canonical.digest(case.input),
            tuple(sorted(case.checks)),
            case.tags,
            case.known_failure and self._keep.message(case.known_failure),
        )

    def _tick(self) -> None:
        self._done += 1
        self._request.progress(self._done, self._asked)


def _possible(wanted: Wanted, run: Run) -> Wanted:
    if run.stop or (run.fixed_runs and any(case.trials for case in run.cases)):
        return {}
    return {
        (index, role): trials
        for (index, role), trials in wanted.items()
        if role is not Role.RETRY and not is_stuck(run.cases[index], role)
    }


def _just_crashed(case: CaseRecord) -> bool:
    return bool(case.trials) and case.trials[-1].outcome is Outcome.CRASHED


def _in_turns(wanted: Wanted) -> Iterator[tuple[int, Role]]:
    """One trial of each, then a second of each: repeats are spread out, and the two sides alternate."""
    waiting, turn = sorted(wanted), 0
    while waiting:
        yield from waiting
        turn += 1
        waiting = [key for key in waiting if wanted[key] > turn]

"""Runs the rounds of one session, with what lasts from round to round: workers, latencies and memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from agentgate.agents.worker_limit import WorkerLimit
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord
from agentgate.runner.memory_watch import MemoryWatch
from agentgate.runner.project_version import ProjectVersion
from agentgate.runner.scheduling import measure_latency, run_jobs
from agentgate.runner.trials import TrialJob


class RoundRunner:
    """The head and the base share its `workers`."""

    def __init__(self, concurrency: int, latencies: Mapping[CaseKey, float]) -> None:
        self.workers = WorkerLimit(concurrency)
        self.memory = MemoryWatch()
        self._latencies = dict(latencies)

    def note_latencies(self, cases: Iterable[CaseRecord]) -> None:
        """Remember how long these cases took, in place of what was known of them."""
        for case in cases:
            if case.trials and (latency := measure_latency(case)) is not None:
                self._latencies[case.key] = latency

    async def run(
        self,
        jobs: Sequence[TrialJob],
        version: ProjectVersion,
        on_done: Callable[[int], None],
        *,
        max_concurrency: int | None = None,
    ) -> None:
        """Run the jobs, and call `on_done` with the index of each that ends."""
        if self.memory.needs_measuring:
            await run_jobs(jobs[:1], 1, on_done)
            await self.workers.end_idle_workers()
            self.memory.fit_to_limit()
            self.workers.size = min(self.workers.size, self.memory.max_concurrency)
            await self.run(
                jobs[1:], version, lambda index: on_done(index + 1), max_concurrency=max_concurrency
            )
            return
        cases = {job.record.key: job.record for job in jobs if self._latencies or job.record.trials}
        self.note_latencies(cases.values())
        latencies = {key: self._latencies[key] for key in cases if key in self._latencies}
        has_workers = any(agent.has_workers for agent in version.project.config.agents)
        workers = self.workers if has_workers else None
        concurrency = min(
            version.concurrency, self.memory.max_concurrency, max_concurrency or version.concurrency
        )
        await run_jobs(jobs, concurrency, on_done, workers=workers, latencies=latencies)

"""Decides in which order the trials of one round start, and runs them in a fixed pool of asyncio tasks.

The slowest cases start first. After that a task prefers a trial that an idle worker can take, so that few
processes are started. The order in which trials are recorded depends on neither.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from statistics import median_low

from agentgate.agents.base import Agent
from agentgate.agents.worker_limit import WorkerLimit
from agentgate.errors import AgentgateError
from agentgate.logs import get_logger
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord
from agentgate.records.trial import Outcome
from agentgate.runner.trials import TrialJob, TrialRunner

logger = get_logger(__name__)

# Cases whose latencies are within this factor keep their order, so that noise does not shuffle them.
_LATENCY_STEP = 1.5
# Starting a case early saves at most its own latency, so differences under this are not worth a change.
_MIN_LATENCY_MS = 50.0
# A crash has no latency. If it was quick, nothing is lost by starting it first.
_CRASH_LATENCY_MS = 3_600_000.0


def measure_latency(case: CaseRecord) -> float | None:
    """Return the mean milliseconds of a case's trials. One that only ever crashed may have timed out."""
    trials = case.completed_trials()
    latencies = [trial.usage.latency_ms for trial in trials if trial.usage.latency_ms is not None]
    if latencies:
        return sum(latencies) / len(latencies)
    if trials and all(trial.outcome is Outcome.CRASHED for trial in trials):
        return _CRASH_LATENCY_MS
    return None


def list_uneven_latencies(cases: Sequence[CaseRecord]) -> dict[CaseKey, float]:
    """Return the cases' latencies if any is worth starting early, and otherwise nothing."""
    if not any((trial.usage.latency_ms or 0) > _MIN_LATENCY_MS for case in cases for trial in case.trials):
        return {}
    latencies = {case.key: latency for case in cases if (latency := measure_latency(case)) is not None}
    return latencies if rank_slow_cases(latencies) else {}


def rank_slow_cases(latencies: Mapping[CaseKey, float]) -> dict[CaseKey, float]:
    """Return a positive rank, higher for slower, for each case that is clearly slower than the median."""
    if not latencies:
        return {}
    usual = max(median_low(latencies.values()), _MIN_LATENCY_MS)
    return {
        key: math.floor(math.log(latency / usual, _LATENCY_STEP))
        for key, latency in latencies.items()
        if latency > usual * _LATENCY_STEP
    }


class _JobQueue:
    """The jobs that one group of tasks has yet to start."""

    def __init__(self, jobs: Sequence[TrialJob], order: list[int], workers: WorkerLimit | None) -> None:
        """`order` holds indices of `jobs`. Without `workers`, they start strictly in that order."""
        self.size = len(order)
        self.started = 0
        self._jobs = jobs
        self._order = order
        self._workers = workers
        self._is_taken = bytearray(len(order))
        self._front = 0
        self._agents = {index: jobs[index].runner.agent.route(jobs[index].case) for index in order if workers}
        self._waiting = Counter(self._agents.values())
        self._last_agents: dict[int, Agent] = {}
        self._resume_at: dict[int, int] = {}

    def take(self, task: int) -> int:
        """Return the index of the next job for the task that has this number."""
        position = self._front = self._is_taken.index(0, self._front)
        if self._workers:
            if not self._is_ready(position):
                position = self._find_ready(task) or self._find_unserved(task) or position
            agent = self._last_agents[task] = self._agents[self._order[position]]
            self._waiting[agent] -= 1
        self._is_taken[position] = 1
        self.started += 1
        return self._order[position]

    def restore_order(self) -> None:
        """Start the remaining jobs in the order in which they were given."""
        positions = [position for position in range(self.size) if not self._is_taken[position]]
        for position, index in zip(positions, sorted(self._order[it] for it in positions), strict=True):
            self._order[position] = index
            self._jobs[index].starts_early = False

    def _find_ready(self, task: int) -> int:
        """Return the position of a job that needs no new process, or 0 if there is none."""
        if not (self._workers and self._workers.has_idle_worker):
            return 0
        # This task's worker was unfit for the jobs that it passed over before, and most likely still is.
        resume_at = self._resume_at.get(task, 0)
        found = self._find(self._is_ready, resume_at, self.size) or self._find(self._is_ready, 0, resume_at)
        self._resume_at[task] = found
        return found

    def _find_unserved(self, task: int) -> int:
        """Return the position of a job whose agent no other task is calling, or 0 if there is none.

        Tasks that all turned to the same agent would start a worker each, and then again for the next agent.
        """
        served = {agent for other, agent in self._last_agents.items() if other != task}
        unserved = (+self._waiting).keys() - served
        if not unserved or self._jobs[self._order[self._front]].starts_early:
            return 0
        return self._find(lambda position: self._agents[self._order[position]] in unserved, 0, self.size)

    def _find(self, is_wanted: Callable[[int], bool], start: int, end: int) -> int:
        position = self._is_taken.find(0, start, end)
        while position >= 0 and not is_wanted(position):
            position = self._is_taken.find(0, position + 1, end)
        return max(position, 0)

    def _is_ready(self, position: int) -> bool:
        index = self._order[position]
        return self._agents[index].is_ready_for(self._jobs[index].case)


async def run_jobs(
    jobs: Sequence[TrialJob],
    concurrency: int,
    on_done: Callable[[int], None],
    *,
    workers: WorkerLimit | None = None,
    latencies: Mapping[CaseKey, float] | None = None,
) -> None:
    """Run the jobs, and call `on_done` with the index of each that ends.

    With a concurrency of 1 they run in the given order. `workers` is given if an agent has any. Every
    finished trial is added to its case's record, even when this is cancelled.
    """
    progressed = asyncio.Event()

    async def work(queue: _JobQueue, task: int, lead: int) -> None:
        while queue.started < queue.size:
            if len(queues) > 1:
                if any((queue.started - lead) * it.size > it.started * queue.size for it in queues):
                    progressed.clear()
                    await progressed.wait()
                    continue
                progressed.set()
            index = queue.take(task)
            job = jobs[index]
            if job.runner.stop:
                continue
            try:
                await job.runner.run(job)
            except asyncio.CancelledError:
                if job.trials:
                    on_done(index)
                raise
            on_done(index)
            if job.starts_early and _has_crashed_unexpectedly(job):
                # Whether the agent hangs on every case, or only on slow ones, is shown by the others.
                queue.restore_order()
            # Other replies that have come are graded first, so that this does not count in the next call's
            # latency. Doing the same step of many trials in a row also takes less CPU time.
            await asyncio.sleep(0)

    logger.debug("Running %d trials, up to %d at a time", len(jobs), concurrency)
    queues = _build_queues(jobs, concurrency, workers, latencies or {})
    try:
        await _run_together(
            work(queue, number, count)
            for queue, count in queues.items()
            for number in range(min(count, queue.size))
        )
    finally:
        # Trials are recorded in the order of the jobs. Failures often finish sooner, and would come first.
        for job in jobs:
            job.record.trials += job.trials


async def _run_together(coroutines: Iterable[Coroutine[object, object, None]]) -> None:
    """An `AgentgateError` is raised as it is, because inside a group it would be reported as a bug."""
    failure: BaseException | None = None
    try:
        async with asyncio.TaskGroup() as tasks:
            for coroutine in coroutines:
                tasks.create_task(coroutine)
    except* AgentgateError as group:
        failure = group.exceptions[0]
    if failure:
        raise failure


def _build_queues(
    jobs: Sequence[TrialJob],
    concurrency: int,
    workers: WorkerLimit | None,
    latencies: Mapping[CaseKey, float],
) -> dict[_JobQueue, int]:
    """Return each queue with its number of tasks.

    If the head and the base need workers, each gets its own queue and tasks, so that neither ends the other's
    workers. The two advance in step, because their trials are compared as having met the same conditions.
    """
    order = list(range(len(jobs)))
    if concurrency == 1:
        return {_JobQueue(jobs, order, None): 1}
    if len(jobs) > concurrency and (ranks := rank_slow_cases(latencies)):
        order.sort(key=lambda index: -ranks.get(jobs[index].record.key, 0))
        for job in jobs:
            job.starts_early = job.record.key in ranks
    sides: dict[TrialRunner, list[int]] = {}
    for index in order if workers else ():
        sides.setdefault(jobs[index].runner, []).append(index)
    if len(sides) < 2:
        return {_JobQueue(jobs, order, workers): concurrency}
    smaller, larger = sorted(sides.values(), key=len)
    share = max(1, concurrency * len(smaller) // len(jobs))
    return {_JobQueue(jobs, smaller, workers): share, _JobQueue(jobs, larger, workers): concurrency - share}


def _has_crashed_unexpectedly(job: TrialJob) -> bool:
    has_crashed = any(trial.outcome is Outcome.CRASHED for trial in job.trials)
    return has_crashed and not job.runner.expects_crash(job.case)

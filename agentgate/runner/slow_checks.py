"""Applies quick checks on the event loop, and slow ones in worker processes.

Calls in flight share that loop, so a slow check there would delay them and count as their latency. A thread
would not help, because the libraries that compare texts and validate schemas keep the interpreter's lock.
"""

import asyncio
import math
import os
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from agentgate.agents.base import AgentError
from agentgate.agents.process import ProcessContext
from agentgate.agents.worker_pool import WORKER_SCRIPTS, WorkerPool, WorkerProgram
from agentgate.checks.base import Check
from agentgate.checks.context import CheckContext, CheckResult, GradingServices, Unobservable
from agentgate.errors import AgentgateError
from agentgate.logs import get_logger
from agentgate.records.slow_work import MUST_BE_QUICK, SlowWork

logger = get_logger(__name__)

# A check that has twice in a row taken this long is slow. Once may be an import, or a busy machine.
_SLOW_SECONDS = 0.02
_SLOW_TIMES_IN_A_ROW = 2
_START_SECONDS = 120
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class CheckDispatcher:
    """No process is started until a check is slow, and then no more than there are cores."""

    def __init__(self, processes: ProcessContext) -> None:
        # The worker imports from its folder, so that must not be the project's. It needs no secret either.
        variables = {name: it for name, it in processes.environment.items() if name in _LOADER_VARIABLES}
        own = replace(processes, folder=Path(__file__).parents[2], environment=variables)
        command = [sys.executable, "-u", str(WORKER_SCRIPTS / "python_worker.py")]
        path = {"PYTHONPATH": os.pathsep.join(entry for entry in sys.path if Path(entry).is_absolute())}
        target = "agentgate.checks.offline:apply_packed_check"
        program = WorkerProgram(command, target, path, _START_SECONDS, "", sys.maxsize, "its process")
        self._pool = WorkerPool(program, own)
        self._cores = asyncio.Semaphore(os.cpu_count() or 1)
        self._slow_times: Counter[int] = Counter()

    async def apply(
        self,
        check: Check,
        context: CheckContext,
        services: GradingServices,
        turn_scores: Mapping[int, float] | None,
    ) -> CheckResult:
        """Return what `Check.apply` returns. Raises `Unobservable`."""
        if MUST_BE_QUICK.get() or check.needs_services:
            return await check.apply(context, services, turn_scores)
        slow_times = self._slow_times
        if slow_times and slow_times[id(check)] >= _SLOW_TIMES_IN_A_ROW:
            return await self._apply_in_worker(check, context, turn_scores)
        started = perf_counter()
        token = MUST_BE_QUICK.set(True)
        try:
            result = await check.apply(context, services, turn_scores)
        except SlowWork:
            result = None
        finally:
            MUST_BE_QUICK.reset(token)
        if result is None:
            return await self._apply_in_worker(check, context, turn_scores)
        if perf_counter() - started > _SLOW_SECONDS:
            slow_times[id(check)] += 1
        elif slow_times:
            slow_times.pop(id(check), None)
        return result

    async def close(self) -> None:
        await self._pool.close()

    async def _apply_in_worker(
        self, check: Check, context: CheckContext, turn_scores: Mapping[int, float] | None
    ) -> CheckResult:
        from agentgate.checks.offline import pack, unpack

        logger.debug("Applying a slow `%s` check of case %s in a worker", check.key, context.case.id)
        # Copies of the replies hold nothing that has been parsed from them.
        replies, earlier = ([replace(it) for it in turns] for turns in (context.replies, context.earlier))
        context = CheckContext(replace(context.case, checks={}), replies, earlier)
        async with self._cores:
            try:
                answer, _ = await self._pool.call({"input": pack((check, context, turn_scores))}, math.inf)
            except AgentError as error:
                message = f"a slow `{check.key}` check of case `{context.case.id}` gave no result: {error}"
                raise AgentgateError(message, hint="Add `--resume`, or re-run the job.") from None
        result = unpack(answer)
        if isinstance(result, CheckResult):
            return result
        raise Unobservable(result)

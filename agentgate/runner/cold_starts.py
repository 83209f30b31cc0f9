"""Keeps the slow first call of a new worker from making a case miss its limit on latency every time.

Each repeat of a case goes to a worker that has not run it, which is often a new one. An agent that sets
itself up in its first call would then be too slow in every trial that is to confirm a failure, also on the
base commit. So a case that was too slow may go to the same worker again, unless that answers it from memory.
"""

import math
from statistics import median

from agentgate.agents.worker_limit import LimitedWorker, WorkerLimit
from agentgate.records.case import CaseKey
from agentgate.records.failure import Problem
from agentgate.records.run import Run
from agentgate.records.trial import Trial

# A repeated reply is taken to come from memory if it took under this share of an earlier trial's time.
_REMEMBERED_SHARE = 0.5
# A trial that missed its limit may have spent most of its time setting up.
_REMEMBERED_SHARE_OF_SLOW = 0.1
# Differences between shorter times than this are noise.
_MIN_THRESHOLD_MS = 2.5


class ColdStarts:
    """Decides, after each trial of one version, whether its worker may be given the same case again."""

    def __init__(self, workers: WorkerLimit, baseline: Run | None) -> None:
        self._workers = workers
        self._thresholds_ms: dict[CaseKey, float] = {}
        """For each case, the latency under which a repeated reply is taken to come from memory."""
        self._slow_cases: set[CaseKey] = set()
        self._remembered_cases: set[CaseKey] = set()
        self._last_replies: dict[tuple[CaseKey, LimitedWorker | None], str] = {}
        """The reply that a worker gave to a case which it may get again."""
        for case in baseline.cases if baseline else ():
            for trial in case.completed_trials():
                self._note_latency(case.key, trial)

    def accept_trial(self, case: CaseKey, conversation_id: str, trial: Trial) -> bool:
        """Return False if the trial repeats a reply from its worker's memory, and so must be run again."""
        if _is_too_slow(trial):
            self._slow_cases.add(case)
        worker = self._workers.find_worker(case, conversation_id) if case in self._slow_cases else None
        last_reply = self._last_replies.pop((case, worker), None)
        if last_reply is None:
            self._note_latency(case, trial)
        elif last_reply == trial.reply_id and self._is_too_quick(case, trial):
            self._remembered_cases.add(case)
            return False
        if worker and case not in self._remembered_cases:
            self._last_replies[case, worker] = trial.reply_id
            del worker.conversations[case]
        return True

    def _note_latency(self, case: CaseKey, trial: Trial) -> None:
        if trial.usage.latency_ms is not None:
            share = _REMEMBERED_SHARE_OF_SLOW if _is_too_slow(trial) else _REMEMBERED_SHARE
            threshold = share * trial.usage.latency_ms
            self._thresholds_ms[case] = min(self._thresholds_ms.get(case, math.inf), threshold)

    def _is_too_quick(self, case: CaseKey, trial: Trial) -> bool:
        """The case's own trials may all have been first calls, so the other cases' latencies count too."""
        if trial.usage.latency_ms is None or case not in self._thresholds_ms:
            return False
        threshold = min(self._thresholds_ms[case], median(self._thresholds_ms.values()))
        return threshold > _MIN_THRESHOLD_MS and trial.usage.latency_ms < threshold


def _is_too_slow(trial: Trial) -> bool:
    asserted = (it.failure for contract in trial.contracts for it in contract.observations if it.failure)
    failures = (*trial.failures, *asserted)
    return any((failure.problem, failure.subject) == (Problem.TOO_HIGH, "latency_ms") for failure in failures)

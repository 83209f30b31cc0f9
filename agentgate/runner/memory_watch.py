"""Notices that the kernel killed one of a run's processes for lack of memory, and fits a run to a limit."""

import resource

from agentgate import limits, memory

# The largest reply is held about twice while it arrives, and many times over while it is read and stored.
_BYTES_IN_FLIGHT = 3 * limits.MAX_REPLY_BYTES
_BYTES_TO_GRADE = 12 * limits.MAX_REPLY_BYTES
# A thread that waits for a child process reserves a stack and an arena, which `ulimit -v` counts.
_THREAD_BYTES = 72 * limits.MB


class MemoryWatch:
    """What one run knows about its memory."""

    def __init__(self) -> None:
        self._kills_at_start = memory.count_oom_kills()
        self.needs_measuring = False
        """Whether one trial is to run alone and have its workers ended, before `fit_to_limit` is called."""
        self.max_concurrency = limits.MAX_CONCURRENCY

    def raise_if_killed(self) -> None:
        """Raise `MemoryError` if the kernel has killed a process beside us. Call it after any failure."""
        if memory.count_oom_kills() > self._kills_at_start:
            raise memory.ChildOutOfMemory("the kernel killed a process, and trials failed")

    def note_resumed(self) -> None:
        """The earlier attempt may have run out of memory, and this one must not do the same."""
        self.needs_measuring = memory.has_process_limit() or memory.measure_shared_room() is not None

    def fit_to_limit(self) -> None:
        """Allow as many trials as fit, if each has the largest reply and the largest ended process."""
        self.needs_measuring = False
        largest_process = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        for room, bytes_per_trial in (
            (memory.measure_process_room(), _BYTES_IN_FLIGHT + _THREAD_BYTES),
            (memory.measure_shared_room(), _BYTES_IN_FLIGHT + largest_process),
        ):
            if room is not None:
                fitting = max(1, (room - _BYTES_TO_GRADE) // bytes_per_trial)
                self.max_concurrency = min(self.max_concurrency, fitting)

"""Reports a lack of memory that ends this process before Python can: a native abort, or the kernel's kill.

Under a tight limit the process forks at its start. The child does the work, and the parent only waits for it.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from agentgate import limits, memory
from agentgate.errors import OutOfMemory

# With more room than this it is an agent that fills a cgroup, and the runner itself reports that.
_TIGHT_BYTES = 2048 * limits.MB
_FORWARDED_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_NATIVE_FAILURES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)
# The dynamic loader exits with this when it cannot allocate a thread's local storage.
_LOADER_FAILURE = 127
_PR_SET_PDEATHSIG = 1
_M_ARENA_MAX = -8
_SI_KERNEL = 0x80


def supervise_if_memory_is_limited() -> None:
    """Call this before any thread or process is started. It returns in the process that is to do the work."""
    if sys.platform != "linux":
        return
    if not memory.has_process_limit() and (memory.measure_shared_room() or _TIGHT_BYTES) >= _TIGHT_BYTES:
        return
    import ctypes

    kills = memory.count_oom_kills()
    awaited = {*_FORWARDED_SIGNALS, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if child := os.fork():
        _exit_like(_wait_for(child, awaited), kills)
    # Killing the process that the user started must end the work too.
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if hasattr(libc, "mallopt"):
        # glibc would reserve 64 MB for each thread, and Python 3.11 waits for each child process in one.
        libc.mallopt(_M_ARENA_MAX, 1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def exit_if_out_of_memory() -> Iterator[None]:
    """Report a lack of memory that escapes the block. Python would exit with 1, which means `fail`."""
    try:
        yield
    except Exception as error:
        if memory.explain_lack_of_memory(error):
            _exit_out_of_memory()
        raise


def _exit_out_of_memory() -> NoReturn:
    """Print the error and exit, with as little memory as possible."""
    with suppress(OSError, MemoryError):
        os.write(2, f"error: {OutOfMemory()}\n".encode())
    os._exit(OutOfMemory.exit_code)


def _wait_for(child: int, awaited: set[signal.Signals]) -> int:
    """Return the child's exit code, which is negative if a signal ended it."""
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        elif (received.si_signo, received.si_code) != (signal.SIGINT, _SI_KERNEL):
            # A terminal's Ctrl-C has reached the child already.
            os.kill(child, received.si_signo)


def _exit_like(code: int, kills_before: int) -> NoReturn:
    if code == -signal.SIGKILL and memory.count_oom_kills() > kills_before:
        _exit_out_of_memory()
    if (-code in _NATIVE_FAILURES or code == _LOADER_FAILURE) and memory.has_process_limit():
        _exit_out_of_memory()
    os._exit(code if code >= 0 else 128 - code)

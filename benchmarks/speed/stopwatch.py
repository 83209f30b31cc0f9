"""Runs a command, and prints its exit code, wall seconds, peak megabytes and CPU seconds. Linux only.

The memory and the CPU time are those of the command and all its descendants together. This is a small process
of its own, because a child's peak memory starts at its parent's.
"""

import ctypes
import os
import resource
import sys
import threading
import time
from pathlib import Path

SAMPLE_SECONDS = 0.025
PR_SET_CHILD_SUBREAPER = 36
PAGE_MEGABYTES = resource.getpagesize() / 1024 / 1024


def measure_megabytes(family, seen):
    """Add new descendants to `family`, and return their memory. Shared libraries count once."""
    private = shared = 0
    for pid in sorted(int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()):
        try:
            if pid not in seen:
                seen.add(pid)
                if int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]) in family:
                    family.add(pid)
            # A process counts from its second sample. While it starts, it shows its parent's pages.
            elif pid in family and pid != os.getpid():
                _, resident, mapped = map(int, Path(f"/proc/{pid}/statm").read_bytes().split()[:3])
                private += resident - mapped
                shared = max(shared, mapped)
        except (FileNotFoundError, ProcessLookupError):
            continue
    return (private + shared) * PAGE_MEGABYTES


def sample_memory(samples):
    family = {os.getpid()}
    seen = set()
    while True:
        samples.append(measure_megabytes(family, seen))
        time.sleep(SAMPLE_SECONDS)


def main():
    # Orphans become our children, so that their CPU time is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    samples = []
    began = time.perf_counter()
    child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ)
    threading.Thread(target=sample_memory, args=(samples,), daemon=True).start()
    _, status = os.waitpid(child, 0)
    seconds = time.perf_counter() - began
    try:
        while True:
            os.wait()
    except ChildProcessError:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = max([used.ru_maxrss / 1024, *samples])
    print(
        "\n", [os.waitstatus_to_exitcode(status), seconds, megabytes, used.ru_utime + used.ru_stime], end=""
    )


main()

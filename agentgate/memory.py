"""Recognises that memory ran out, and reads the limits on it. Only Linux says what they are.

Inside agentgate a lack of memory travels as `MemoryError`, which nothing handles as an agent's failure or an
outage. The command line, the action and the API turn it into `OutOfMemory`.
"""

import errno
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentgate.errors import OutOfMemory

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_STATUS = Path("/proc/self/status")
# Version 1 of cgroups writes a number near 2**63 where there is no limit.
_NO_LIMIT = 2**60
_STATUS_FIELDS = {resource.RLIMIT_AS: "VmSize:", resource.RLIMIT_DATA: "VmData:"}

# The words of Python, the loader, libc, Rust, C++, V8 and zstd for an allocation that failed.
# Other names that end in `MemoryError` are most likely about what an agent remembers.
_ALLOCATION_FAILURE = (
    r"(?m)^(?:builtins\.|numpy\S*|\S*(?:OutOf|Arrow))?MemoryError\b"
    r"|^memory allocation of \d+ bytes failed|Array buffer allocation failed"
    r"|failed to map segment from shared object|cannot map zero-fill pages|[Cc]annot allocate memory"
    r"|std::bad_alloc|JavaScript heap out of memory|Fatal process (?:OOM|out of memory)"
    r"|Allocation error : not enough memory"
)


def mentions_allocation_failure(text: str) -> bool:
    """Return whether a library's error, or what a process printed as it died, says that memory ran out."""
    return re.search(_ALLOCATION_FAILURE, text) is not None


class ChildOutOfMemory(MemoryError):
    """One of the run's processes ran out of memory. The message says which."""


def explain_lack_of_memory(error: BaseException | None) -> OutOfMemory | None:
    """Return the error to show if this one, or one that it groups or arose from, is a lack of memory."""
    while error is not None:
        if isinstance(error, OutOfMemory):
            return error
        if isinstance(error, BaseExceptionGroup):
            return next(filter(None, map(explain_lack_of_memory, error.exceptions)), None)
        if isinstance(error, ChildOutOfMemory):
            return OutOfMemory(str(error))
        if isinstance(error, MemoryError) or _is_native_allocation_failure(error):
            return OutOfMemory()
        error = error.__cause__ or error.__context__
    return None


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise `MemoryError` for a lack of memory. Call it before an error is put down to anything else."""
    if explain_lack_of_memory(error):
        raise MemoryError from error


@contextmanager
def report_lack_of_memory() -> Iterator[None]:
    """Raise `OutOfMemory` in place of any error in the block that is a lack of memory."""
    try:
        yield
    except Exception as error:
        explained = explain_lack_of_memory(error)
        if explained is None or explained is error:
            raise
        raise explained from None


def _is_native_allocation_failure(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, ImportError) or type(error).__name__ == "ZstdError":
        return mentions_allocation_failure(str(error))
    # A thread needs room for its stack. Native code that fails to allocate often does not say why it failed.
    is_thread = isinstance(error, RuntimeError) and str(error).startswith(
        ("can't start new", "can't allocate")
    )
    is_native = isinstance(error, SystemError) or type(error).__name__ == "PanicException"
    return (is_thread or is_native) and has_process_limit()


def has_process_limit() -> bool:
    """Return whether this process's own memory is limited, as by `ulimit -v` or `ulimit -d`."""
    return any(resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in _STATUS_FIELDS)


def measure_process_room() -> int | None:
    """Return how many more bytes this process may allocate, or None if it has no limit of its own."""
    rooms = []
    for kind, field in _STATUS_FIELDS.items():
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            rooms.append(limit - 1024 * (_read_number(_OWN_STATUS, field) or 0))
    return min(rooms, default=None)


def measure_shared_room() -> int | None:
    """Return how many more bytes this process and its children may use, or None if no cgroup limits them."""
    rooms = []
    for folder in _list_cgroups():
        limit = _read_number(folder / "memory.max") or _read_number(folder / "memory.limit_in_bytes")
        if limit and limit < _NO_LIMIT:
            # Cached files are left out, because the kernel gives them up first.
            statistics = folder / "memory.stat"
            rooms.append(
                limit - (_read_number(statistics, "anon") or _read_number(statistics, "total_rss") or 0)
            )
    return min(rooms, default=None)


def count_oom_kills() -> int:
    """Return how many processes of our cgroup the kernel has killed for lack of memory."""
    for folder in _list_cgroups():
        for name in ("memory.events", "memory.oom_control"):
            if (count := _read_number(folder / name, "oom_kill")) is not None:
                return count
    return 0


def _list_cgroups() -> Iterator[Path]:
    """Yield the folder of our memory cgroup and then its parents'. In a container only the last exists."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                own = Path(path.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / folder for folder in (own, *own.parents))


def _read_number(file: Path, field: str = "") -> int | None:
    """Return the number that follows `field` at the start of a line, or else the file's only number."""
    with suppress(OSError, ValueError):
        if not field:
            return int(file.read_bytes())
        for line in file.read_bytes().splitlines():
            if line.split()[:1] == [field.encode()]:
                return int(line.split()[1])
    return None

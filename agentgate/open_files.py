"""Raises the limit on open files, so that many agent processes can run at once.

The limit belongs to the whole process, so only the command line and the action call this, as they start.
"""

import resource
from contextlib import suppress

from agentgate import limits

# A call holds up to three pipes or sockets, and the base version's agent has as many again.
_FILES_PER_CALL = 6
_OTHER_FILES = 256


def raise_open_file_limit() -> None:
    """Make room for the highest `concurrency`. The usual limit, 256 or 1,024, is too low for it."""
    needed = _FILES_PER_CALL * limits.MAX_CONCURRENCY + _OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    if hard != resource.RLIM_INFINITY:
        needed = min(needed, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))

"""Ports for the servers that tests start.

A port that the system chooses can be given to another process before the server binds it. These lie below the
range that the system chooses from, and each pytest worker has a block of its own.
"""

import os
import socket
from contextlib import suppress
from itertools import count

_BLOCK_SIZE = 300
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 20_000 + _WORKER % 40 * _BLOCK_SIZE
# Two test runs on one machine start at different places in a block.
_offsets = count(os.getpid())


def free_port():
    for _ in range(_BLOCK_SIZE):
        port = _FIRST_PORT + next(_offsets) % _BLOCK_SIZE
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError(f"none of the {_BLOCK_SIZE} ports from {_FIRST_PORT} is free")

"""Ends the agent's process groups when agentgate is killed outright and cannot do so itself."""

import atexit
import subprocess
from contextlib import suppress
from functools import cache

# Its input ends when we do, however that comes about. A shell starts in a millisecond.
_SCRIPT = """
while read -r verb id; do
    if [ "$verb" = watch ]; then groups="$groups -$id "
    else case $groups in *" -$id "*) groups="${groups%% -$id *}${groups#* -$id }";; esac
    fi
done
for group in $groups; do kill -s KILL -- "$group"; done
"""


def watch(group: int) -> None:
    _tell(f"watch {group}\n")


def forget(group: int) -> None:
    _tell(f"forget {group}\n")


def _tell(line: str) -> None:
    # A run is worth more than its safety net.
    with suppress(OSError):
        if pipe := _watchdog().stdin:
            pipe.write(line.encode())


@cache
def _watchdog() -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={},
        start_new_session=True,
    )
    atexit.register(process.communicate)
    return process

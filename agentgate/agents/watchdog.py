"""Kills a run's child processes when agentgate itself is killed and cannot clean up.

A small shell script is told each process group through a pipe. The pipe closes when agentgate dies, however
that happens, and the script then kills the groups that are left.
"""

import subprocess
from contextlib import suppress

# It is a shell script because a shell starts in a millisecond.
_SCRIPT = """
while read -r verb id; do
    if [ "$verb" = watch ]; then groups="$groups -$id "
    else case $groups in *" -$id "*) groups="${groups%% -$id *}${groups#* -$id }";; esac
    fi
done
for group in $groups; do kill -s KILL -- "$group"; done
"""


class Watchdog:
    """The watchdog of one run. Its shell runs only while it is needed, so there is nothing to close."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._owners: set[object] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        """Have this process group killed if agentgate dies."""
        self._groups.add(group)
        self._send(f"watch {group}\n")

    def forget(self, group: int) -> None:
        """Stop watching a group that has been killed. Forgetting it twice does no harm."""
        if group in self._groups:
            self._groups.remove(group)
            self._send(f"forget {group}\n")
            self._stop_if_idle()

    def keep_running_for(self, owner: object) -> None:
        """Keep the shell between the short-lived processes that `owner` starts, until `release`."""
        self._owners.add(owner)

    def release(self, owner: object) -> None:
        self._owners.discard(owner)
        self._stop_if_idle()

    def _send(self, line: str) -> None:
        # The run goes on without this safety net if the shell cannot be started or has died.
        with suppress(OSError):
            if self._shell is None:
                self._shell = _start_shell()
            assert self._shell.stdin is not None
            self._shell.stdin.write(line.encode())

    def _stop_if_idle(self) -> None:
        if self._shell is None or self._groups or self._owners:
            return
        # Closing the pipe would not be enough, since a fork of this process may hold it open.
        with self._shell as shell:
            self._shell = None
            shell.kill()


def _start_shell() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={},
        start_new_session=True,
    )

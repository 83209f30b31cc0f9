"""The `.agentgate` folder beside a config, where agentgate keeps what it stores between commands."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agentgate.errors import AgentgateError
from agentgate.records.run_kind import RunKind
from agentgate.store.atomic_file import write_file

STATE_FOLDER = ".agentgate"


class StateFolder:
    """The state folder of one config file, with the paths of its latest run and its local baseline."""

    def __init__(self, config: Path, kind: RunKind = "live") -> None:
        self.folder = config.parent / STATE_FOLDER
        self.latest = self.folder / "latest.json"
        self.journals = self.folder / "unfinished"
        self._lost_run_marker = self.folder / "latest.lost"
        # A replayed run is compared only with its own kind, so it must not replace the live baseline.
        if kind in ("replayed", "replayed-tools"):
            self.baseline = self.folder / f"baseline-{kind}.json"
        else:
            self.baseline = self.folder / "baseline.json"

    def prepare(self) -> None:
        """Create the folder, with a `.gitignore` that keeps all of it out of git."""
        gitignore = self.folder / ".gitignore"
        if not gitignore.exists():
            write_file(gitignore, b"*\n")

    def save_latest(self, data: Iterable[bytes]) -> AgentgateError | None:
        """Save an encoded run as the latest one.

        An error is returned instead of raised, so that a run in a read-only checkout still gets its verdict.
        """
        try:
            self.prepare()
            write_file(self.latest, data)
        except AgentgateError as error:
            self._mark_run_as_lost()
            return error
        with suppress(OSError):
            self._lost_run_marker.unlink(missing_ok=True)
        return None

    def may_lack_last_run(self) -> bool:
        """Return whether a run may have been made since the latest that is stored."""
        if self._lost_run_marker.exists():
            return True
        if not self.latest.exists():
            return False
        if not os.access(self.folder, os.W_OK):
            return True  # A later run could have left no trace here.
        stored_at = self.latest.stat().st_mtime_ns
        for journal in self.journals.glob("*"):
            with suppress(FileNotFoundError):
                if journal.stat().st_mtime_ns > stored_at:
                    return True
        return False

    def _mark_run_as_lost(self) -> None:
        try:
            self._lost_run_marker.touch()
        except OSError:
            # Renaming needs no room on the disk.
            with suppress(OSError):
                self.latest.replace(self._lost_run_marker)

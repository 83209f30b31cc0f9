"""Each trial on disk as soon as it is made, so that a process that is killed loses none.

A journal's first record is the run as it began. Each later one lists the trials that ended since.
"""

import fcntl
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter, ValidationError

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import AgentgateError
from agentgate.model.run import Run, Trial
from agentgate.store.runs import State, decode, encode

Entry = tuple[int, int, list[Trial]]
"""A trial's place in the order asked, its case's index, and the trial with its lost calls and retries."""

# The record separator, which JSON text never holds.
_END = b"\x1e"


@cache
def _entries() -> TypeAdapter[list[Entry]]:
    return TypeAdapter(list[Entry])


class Journal:
    """Nothing here may cost a verdict: where it cannot be written, the run goes on without it."""

    def __init__(self, state: State, purpose: Json) -> None:
        """Only a command with an equal `purpose` goes on from a journal, or clears it away."""
        self._state, self._purpose = state, purpose
        self._folder, self._name = state.folder / "unfinished", canonical.digest(purpose)
        self._file: BinaryIO | None = None
        self._path: Path | None = None

    @cached_property
    def of_the_base(self) -> "Journal":
        """For a baseline that is measured on the base commit before the run. It ends with this one."""
        return Journal(self._state, [self._purpose, "base"])

    def left(self) -> Path | None:
        """The newest journal that no running command is writing."""
        return max(self._abandoned(), key=lambda path: path.stat().st_mtime_ns, default=None)

    def begin(self, run: Run) -> None:
        """Start with all that the run holds. It takes the place of what this journal had."""
        path = self._folder / f"{self._name}-{run.id}"
        draft = path.with_name(f"{path.name}.tmp")
        with suppress(OSError, AgentgateError):
            self._close()
            self._state.prepare()
            self._folder.mkdir(exist_ok=True)
            self._file = draft.open("wb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._write(encode(run))
            if self._file:
                self._path = draft.replace(path)

    def add(self, entries: list[Entry]) -> None:
        self._write(_entries().dump_json(entries, exclude_defaults=True))

    def rewrite(self, change: Callable[[Run], None]) -> None:
        with suppress(OSError, AgentgateError):
            if self._path:
                change(run := recovered(self._path))
                self.begin(run)

    def end(self, *, keep: bool) -> None:
        """Remove the journals that earlier commands left, and this one unless it is still needed."""
        for journal in (self.of_the_base, self):
            journal._clear(keep=keep)

    def _clear(self, *, keep: bool) -> None:
        keep = keep and self._file is not None
        self._close()
        with suppress(OSError):
            for path in self._abandoned(drafts=True):
                if not (keep and path == self._path):
                    path.unlink(missing_ok=True)
            self._folder.rmdir()

    def _write(self, record: bytes) -> None:
        try:
            if self._file:
                self._file.writelines((record, _END))
                self._file.flush()
        except OSError:
            self._close()

    def _close(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()

    def _abandoned(self, *, drafts: bool = False) -> list[Path]:
        found = []
        for path in self._folder.glob(f"{self._name}-*"):
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                found += [path] * (drafts or path.suffix != ".tmp")
        return found


def recovered(path: Path) -> Run:
    """The run, with every trial that was written whole. Raises `UsageError`."""
    head, *records = path.read_bytes().split(_END)
    run, entries = decode(head, str(path)), []
    with suppress(ValidationError):
        for record in records:
            entries += _entries().validate_json(record)
    for _, index, trials in sorted(entries, key=lambda entry: entry[0]):
        run.cases[index].trials += trials
    run.seconds += max(path.stat().st_mtime - datetime.fromisoformat(run.started).timestamp(), 0)
    return run

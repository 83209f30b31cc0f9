"""Each trial on disk as soon as it is made, so that a process that is killed loses none.

A journal's first record is the run as it began. Each later one lists the trials that ended since.
"""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter, ValidationError

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.records.run import Run, Trial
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
        return max(self._abandoned(), default=(0, None))[1]

    def was_begun(self) -> bool:
        """Whether some command has yet to store its verdict, be it running or unable to write."""
        return any(self._folder.glob(f"{self._name}-*"))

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

    def end(self, *, keep: bool, stored: bool = False) -> None:
        """Remove the journals that earlier commands left, and this one unless it is still needed.

        `stored` says that the run is in another file, which then has more than a journal that broke off.
        """
        self.of_the_base._clear(keep=keep, stored=False)
        self._clear(keep=keep, stored=stored)

    def _clear(self, *, keep: bool, stored: bool) -> None:
        whole = self._file is not None
        self._close()
        if keep and not (whole or stored):
            return
        keep = keep and whole
        with suppress(OSError):
            for _, path in self._abandoned(drafts=True):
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

    def _abandoned(self, *, drafts: bool = False) -> list[tuple[int, Path]]:
        """Each with the time of its last write."""
        found = []
        for path in self._folder.glob(f"{self._name}-*"):
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if drafts or path.suffix != ".tmp":
                    found.append((os.fstat(file.fileno()).st_mtime_ns, path))
        return found


def recovered(path: Path) -> Run:
    """The run, with every trial that was written whole. Raises `UsageError`."""
    try:
        ended, (head, *records) = path.stat().st_mtime, path.read_bytes().split(_END)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", place=Place(str(path))) from None
    run, entries = decode(head, str(path)), []
    with suppress(ValidationError):
        for record in records:
            entries += _entries().validate_json(record)
    for _, index, trials in sorted(entries, key=lambda entry: entry[0]):
        run.cases[index].trials += trials
    run.seconds += max(ended - datetime.fromisoformat(run.started).timestamp(), 0)
    return run

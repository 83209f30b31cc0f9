"""The journal that `--resume` reads. Each trial is appended as it ends, so a killed process loses none.

A journal's first record is the run as it began. Each later record lists the trials that have ended since.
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
from agentgate.logs import get_logger
from agentgate.records.run import Run
from agentgate.records.trial import Trial
from agentgate.store.runs import decode_run, encode_run
from agentgate.store.state import StateFolder

logger = get_logger(__name__)

JournalEntry = tuple[int, int, list[Trial]]
"""The order in which a trial was requested, its case's index, and the trial with its outages and retries.

It is a tuple because it is stored as a JSON array.
"""

# JSON text never contains the ASCII record separator.
_RECORD_SEPARATOR = b"\x1e"


@cache
def _entries_adapter() -> TypeAdapter[list[JournalEntry]]:
    return TypeAdapter(list[JournalEntry])


class Journal:
    """The journal of one command. If it cannot be written, the run continues without it.

    The writer holds a lock on its file, so a journal file that is not locked has been abandoned.
    """

    def __init__(self, state: StateFolder, purpose: Json) -> None:
        """`purpose` identifies the command. Only one with an equal purpose resumes or removes its journal."""
        self._state = state
        self._purpose = purpose
        self._folder = state.folder / "unfinished"
        self._prefix = canonical.digest(purpose)
        self._file: BinaryIO | None = None
        self._path: Path | None = None

    @cached_property
    def base_journal(self) -> "Journal":
        """The journal of a baseline that is measured on demand on the base commit. It ends with this one."""
        return Journal(self._state, [self._purpose, "base"])

    def find_abandoned(self) -> Path | None:
        """Return the newest journal file that no running command is writing."""
        abandoned = self._list_abandoned()
        if not abandoned:
            return None
        _, path = max(abandoned)
        return path

    def has_unfinished_run(self) -> bool:
        """Return whether a command has yet to store its verdict, because it is running or could not write."""
        return any(self._folder.glob(f"{self._prefix}-*"))

    def begin(self, run: Run) -> None:
        """Start a journal file with everything that the run holds so far, replacing this run's last one."""
        path = self._folder / f"{self._prefix}-{run.id}"
        temporary = path.with_name(f"{path.name}.tmp")
        with suppress(OSError, AgentgateError):
            self._close()
            self._state.prepare()
            self._folder.mkdir(exist_ok=True)
            self._file = temporary.open("wb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._write_record(encode_run(run))
            if self._file:
                self._path = temporary.replace(path)
                logger.debug("Writing the journal %s", path)

    def add(self, entries: list[JournalEntry]) -> None:
        self._write_record(_entries_adapter().dump_json(entries, exclude_defaults=True))

    def rewrite(self, change: Callable[[Run], None]) -> None:
        """Read the journal back, let `change` modify the run in place, and write it again."""
        with suppress(OSError, AgentgateError):
            if self._path:
                run = read_journal(self._path)
                change(run)
                self.begin(run)

    def end(self, *, keep: bool, stored: bool = False) -> None:
        """Remove the journals that earlier commands abandoned, and this one too unless `keep` is set.

        `stored` says that the run is also in another file. That file then has more trials than a journal
        whose writing failed part of the way.
        """
        self.base_journal._clean_up(keep=keep, stored=False)
        self._clean_up(keep=keep, stored=stored)

    def _clean_up(self, *, keep: bool, stored: bool) -> None:
        is_complete = self._file is not None
        self._close()
        if keep and not is_complete and not stored:
            # The journals on disk are all that is left to resume from.
            return
        keeps_own_file = keep and is_complete
        with suppress(OSError):
            for _, path in self._list_abandoned(include_temporary=True):
                if not (keeps_own_file and path == self._path):
                    path.unlink(missing_ok=True)
            self._folder.rmdir()

    def _write_record(self, data: bytes) -> None:
        try:
            if self._file:
                self._file.writelines((data, _RECORD_SEPARATOR))
                self._file.flush()
        except OSError as error:
            logger.debug("Continuing without a journal: %s", error)
            self._close()

    def _close(self) -> None:
        file = self._file
        self._file = None
        with suppress(OSError):
            if file:
                file.close()

    def _list_abandoned(self, *, include_temporary: bool = False) -> list[tuple[int, Path]]:
        """Return the modification time and the path of each journal file that is not locked."""
        abandoned = []
        for path in self._folder.glob(f"{self._prefix}-*"):
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if include_temporary or path.suffix != ".tmp":
                    abandoned.append((os.fstat(file.fileno()).st_mtime_ns, path))
        return abandoned


def read_journal(path: Path) -> Run:
    """Rebuild a run from a journal file, with every trial that was fully written. Raises `UsageError`."""
    try:
        last_written = path.stat().st_mtime
        first_record, *trial_records = path.read_bytes().split(_RECORD_SEPARATOR)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", place=Place(str(path))) from None
    run = decode_run(first_record, str(path))
    entries: list[JournalEntry] = []
    # The last record is empty, or was cut short when the process died.
    with suppress(ValidationError):
        for data in trial_records:
            entries += _entries_adapter().validate_json(data)
    for _, case_index, trials in sorted(entries, key=lambda entry: entry[0]):
        run.cases[case_index].trials += trials
    run.seconds += max(last_written - datetime.fromisoformat(run.started).timestamp(), 0)
    return run

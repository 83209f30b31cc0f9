"""The journal that `--resume` reads. Each trial is appended as it ends, so a killed process loses none.

A journal's first JSON record is the run as it began. Each later one lists the trials that have ended since.
Each blob is a record too, which comes before the trials that refer to it.
"""

import fcntl
import io
import os
import struct
from collections.abc import Callable, Iterator, Mapping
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
from agentgate.records.blob import Blob, BlobUnavailable
from agentgate.records.run import Run
from agentgate.records.trial import Trial
from agentgate.store.blobs import NOT_KEPT, CompressedSource, OpenFile, read_frames
from agentgate.store.runs import decode_index, encode_index
from agentgate.store.state import StateFolder

logger = get_logger(__name__)

JournalEntry = tuple[int, int, list[Trial]]
"""The order in which a trial was requested, its case's index, and the trial with its outages and retries.

It is a tuple because it is stored as a JSON array.
"""

# JSON text never contains the ASCII record separator.
_RECORD_SEPARATOR = b"\x1e"
# A blob's record starts with a byte that JSON never does, then has the blob's id and the length of its frame.
_BLOB_MARKER = b"\x1d"
_BLOB_HEADER = struct.Struct(">c32sQ")
# The blobs of the trials that end together are written in one call.
_BUFFER_BYTES = 256 * 1024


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
        self._written_blobs: set[str] = set()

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
            self._file = temporary.open("wb", buffering=_BUFFER_BYTES)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._written_blobs.clear()
            blobs: dict[str, Blob] = {}
            self._write_record(b"".join(encode_index(run, blobs)), blobs)
            if self._file:
                self._path = temporary.replace(path)
                logger.debug("Writing the journal %s", path)

    def add(self, entries: list[JournalEntry]) -> None:
        blobs: dict[str, Blob] = {}
        self._write_record(_entries_adapter().dump_json(entries, exclude_defaults=True, context=blobs), blobs)

    def rewrite(self, change: Callable[[Run], None]) -> None:
        """Read the journal back, let `change` modify the run in place, and write it again."""
        with suppress(OSError, AgentgateError):
            if self._path:
                run, _ = _read_trials(self._path)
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

    def _write_record(self, data: bytes, blobs: Mapping[str, Blob]) -> None:
        try:
            if self._file:
                for blob, frame in read_frames(blobs[id] for id in blobs if id not in self._written_blobs):
                    header = _BLOB_HEADER.pack(_BLOB_MARKER, blob.id.encode(), len(frame))
                    self._file.writelines((header, frame))
                    self._written_blobs.add(blob.id)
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


class _JournalFile(CompressedSource):
    """Reads a journal's JSON records, and later the blobs that lie between them."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._frames: dict[bytes, tuple[int, int]] = {}

    def read_records(self) -> Iterator[bytes]:
        """Yield each JSON record. The last is empty, or was cut short."""
        file = self._file.file
        size = os.fstat(file.fileno()).st_size
        position = 0
        while True:
            header = self._file.read_range(position, _BLOB_HEADER.size)
            if header.startswith(_BLOB_MARKER) and len(header) == _BLOB_HEADER.size:
                _, id, length = _BLOB_HEADER.unpack(header)
                position += _BLOB_HEADER.size
                self._frames[id] = (position, min(length, size))
                position = min(position + length, size)
                continue
            record = self._read_until_separator(position)
            yield record
            position += len(record) + len(_RECORD_SEPARATOR)
            if position > size:
                return

    def find_frame(self, blob: Blob) -> bytes:
        if place := self._frames.get(blob.id.encode()):
            return self._file.read_range(*place)
        raise BlobUnavailable(NOT_KEPT)

    def _read_until_separator(self, position: int) -> bytes:
        record = bytearray()
        while chunk := self._file.read_range(position + len(record), io.DEFAULT_BUFFER_SIZE):
            start, separator, _ = chunk.partition(_RECORD_SEPARATOR)
            record += start
            if separator:
                break
        return bytes(record)


def read_journal(path: Path) -> Run:
    """Rebuild a run from a journal file, with every trial that was fully written. Raises `UsageError`."""
    run, last_written = _read_trials(path)
    run.seconds += max(last_written - datetime.fromisoformat(run.started).timestamp(), 0)
    return run


def _read_trials(path: Path) -> tuple[Run, float]:
    """Return the run with its trials, and when the file was last written."""
    try:
        last_written = path.stat().st_mtime
        journal = _JournalFile(OpenFile(path.open("rb")))
        first_record, *trial_records = journal.read_records()
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", place=Place(str(path))) from None
    run = decode_index(first_record, str(path), journal)
    entries: list[JournalEntry] = []
    # The last record is empty, or was cut short when the process died.
    with suppress(ValidationError):
        for data in trial_records:
            entries += _entries_adapter().validate_json(data, context=journal)
    for _, case_index, trials in sorted(entries, key=lambda entry: entry[0]):
        run.cases[case_index].trials += trials
    return run, last_written

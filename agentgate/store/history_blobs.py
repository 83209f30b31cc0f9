"""The blobs of the history's runs. Each is stored once, for as long as some run file refers to it."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from agentgate import limits
from agentgate.records.blob import Blob, BlobUnavailable
from agentgate.store.blobs import NOT_KEPT, CompressedSource, read_frames
from agentgate.store.database import HistoryError, transaction

# Writing this much takes a fraction of the time for which other commands wait for the database.
_BYTES_PER_TRANSACTION = 16 * limits.MB
_INSERT_BLOB = "INSERT OR IGNORE INTO blobs VALUES (?, ?)"


class HistoryBlobs(CompressedSource):
    """Reads blobs from a history database. It holds no lock between reads."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def find_frame(self, blob: Blob) -> bytes:
        try:
            with transaction(self._path) as db:
                return _TransactionBlobs(db).find_frame(blob)
        except HistoryError as error:
            raise BlobUnavailable(error.message) from None


class _TransactionBlobs(CompressedSource):
    """Reads blobs inside a transaction that is already open."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def find_frame(self, blob: Blob) -> bytes:
        row = self._db.execute("SELECT packed FROM blobs WHERE id = ?", (blob.id,)).fetchone()
        if row is None:
            raise BlobUnavailable(NOT_KEPT)
        frame: bytes = row["packed"]
        return frame


def copy_blobs(path: Path, blobs: Iterable[Blob]) -> None:
    """Store the missing blobs in short transactions, so that a large run locks out no other command."""
    if not (blobs := list(blobs)):
        return
    with transaction(path, writes=True) as db:
        missing = _select_missing(db, blobs)
    batch: list[tuple[str, bytes]] = []
    size = 0
    for blob, frame in read_frames(missing):
        batch.append((blob.id, frame))
        size += len(frame)
        if size >= _BYTES_PER_TRANSACTION:
            _insert_batch(path, batch)
            size = 0
    _insert_batch(path, batch)


def link_blobs(db: sqlite3.Connection, body: str, blobs: Iterable[Blob]) -> None:
    """Note that a run file refers to these blobs, and store any that were pruned since `copy_blobs`."""
    blobs = list(blobs)
    db.executemany(
        _INSERT_BLOB, ((blob.id, frame) for blob, frame in read_frames(_select_missing(db, blobs)))
    )
    db.executemany(
        "INSERT OR IGNORE INTO blob_uses VALUES (?, ?, ?)", ((body, blob.id, blob.size) for blob in blobs)
    )


def list_blobs(db: sqlite3.Connection, body: str) -> dict[str, Blob]:
    """Return the blobs of a run file by their ids. They can be read until the transaction ends."""
    source = _TransactionBlobs(db)
    rows = db.execute("SELECT blob, size FROM blob_uses WHERE body = ?", (body,))
    return {id: Blob(id, size, source) for id, size in rows}


def delete_unused_blobs(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM blob_uses WHERE body NOT IN (SELECT digest FROM bodies)")
    db.execute("DELETE FROM blobs WHERE id NOT IN (SELECT blob FROM blob_uses)")


def _select_missing(db: sqlite3.Connection, blobs: Iterable[Blob]) -> list[Blob]:
    return [
        blob for blob in blobs if not db.execute("SELECT 1 FROM blobs WHERE id = ?", (blob.id,)).fetchone()
    ]


def _insert_batch(path: Path, batch: list[tuple[str, bytes]]) -> None:
    if batch:
        with transaction(path, writes=True) as db:
            db.executemany(_INSERT_BLOB, batch)
        batch.clear()

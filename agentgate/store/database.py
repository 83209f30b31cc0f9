"""Opens the history's SQLite file, migrates its schema, and turns SQLite's errors into `HistoryError`.

The database uses SQLite's rollback journal. Unlike a write-ahead log, that works on network drives and lets
the file be read in a read-only folder.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from agentgate.errors import AgentgateError, Place

Migration = Sequence[str]

MIGRATIONS: Sequence[Migration] = (
    (
        "CREATE TABLE bodies (digest TEXT PRIMARY KEY, packed BLOB NOT NULL)",
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            saved REAL NOT NULL,
            role TEXT NOT NULL,
            kind TEXT NOT NULL,
            config TEXT NOT NULL,
            origin TEXT NOT NULL,
            carousel TEXT NOT NULL,
            whole INTEGER NOT NULL,
            point TEXT NOT NULL,
            verdict TEXT,
            headline TEXT NOT NULL,
            accept TEXT NOT NULL,
            body TEXT NOT NULL UNIQUE,
            measured TEXT,
            against TEXT
        )""",
        "CREATE TABLE tags (name TEXT PRIMARY KEY, run TEXT NOT NULL REFERENCES runs (id))",
    ),
    (
        "CREATE TABLE blobs (id TEXT PRIMARY KEY, packed BLOB NOT NULL)",
        "CREATE TABLE blob_uses (body TEXT, blob TEXT, size INTEGER, PRIMARY KEY (body, blob)) WITHOUT ROWID",
    ),
)
"""Step N takes the schema from version N - 1 to N. Add steps; never change one that was released."""

WAIT_SECONDS = 5.0
"""How long another process may hold the file before this one gives up."""

# This schema lacks only the blobs, which none of its runs has. So it can be read without being written.
_READABLE_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"agnt")
_DAMAGED_HINT = "Nothing in it was changed. Move it away to start a new history."
_HINTS = {
    sqlite3.SQLITE_BUSY: "Another program is using it. Try again when that has finished.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED_HINT,
    sqlite3.SQLITE_NOTADB: _DAMAGED_HINT,
}


class HistoryError(AgentgateError):
    """The history cannot be used. Its file has not been changed."""


@contextmanager
def transaction(
    path: Path, *, writes: bool = False, migrations: Sequence[Migration] = MIGRATIONS
) -> Iterator[sqlite3.Connection]:
    """Open the database for one transaction, which is committed only if the block ends without an error.

    Reading a file that does not exist finds an empty history, and does not create the file.
    """
    try:
        target = path.absolute() if writes or path.exists() else ":memory:"
        with closing(sqlite3.connect(target, timeout=WAIT_SECONDS, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA foreign_keys = ON")
            # What is pruned must not stay behind in the unused part of a page.
            db.execute("PRAGMA secure_delete = ON")
            _migrate(db, path, migrations, writes=writes)
            # A writer takes the lock at once. SQLite cannot wait for a lock that is requested after a read.
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield db
            db.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        hint = _HINTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")
        raise HistoryError(f"cannot use the history: {error}", place=Place(str(path)), hint=hint) from None
    except (UnicodeDecodeError, IndexError):
        # Python's driver raises these when the name of a table or a column is garbled.
        raise HistoryError("the history is damaged", place=Place(str(path)), hint=_DAMAGED_HINT) from None


def damaged_entry_error(path: Path, what: str) -> HistoryError:
    """Return the error for damage that affects only one run."""
    return HistoryError(f"{what} is damaged", place=Place(str(path)), hint="The other runs are not affected.")


def _migrate(db: sqlite3.Connection, path: Path, migrations: Sequence[Migration], *, writes: bool) -> None:
    version = _read_schema_version(db, path, len(migrations))
    if version == len(migrations) or (
        version == _READABLE_VERSION and not writes and migrations is MIGRATIONS
    ):
        return
    if version == 0:
        # This makes the file shrink when runs are pruned. It cannot be set once there is a table.
        db.execute("PRAGMA auto_vacuum = FULL")
    db.execute("BEGIN IMMEDIATE")
    # The version is read again under the lock, because another process may have migrated the file.
    for step in migrations[_read_schema_version(db, path, len(migrations)) :]:
        for statement in step:
            db.execute(statement)
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {len(migrations)}")
    db.execute("COMMIT")


def _read_schema_version(db: sqlite3.Connection, path: Path, newest: int) -> int:
    """Raises `HistoryError` for another program's database, or a schema newer than `newest`."""
    version, application_id, table_count = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if table_count and application_id != _APPLICATION_ID:
        raise HistoryError("it is another program's database", place=Place(str(path)), hint=_DAMAGED_HINT)
    if version > newest:
        message = f"the history has schema version {version}, and this agentgate reads up to {newest}"
        raise HistoryError(message, place=Place(str(path)), hint="Upgrade agentgate.")
    return int(version)

"""The history's SQLite file: opening it, bringing its schema up to date, and saying what is wrong with it.

It keeps SQLite's rollback journal, which unlike a write-ahead log works on network drives and can be read
in a read-only folder.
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
)
"""Step N takes the schema from version N - 1 to N. Add steps; never change one that was released."""

WAIT_SECONDS = 5.0
"""How long another process may hold the file before this one gives up."""

_APPLICATION = int.from_bytes(b"agnt")
_DAMAGED = "Nothing in it was changed. Move it away to start a new history."
_HINTS = {
    sqlite3.SQLITE_BUSY: "Another program is using it. Try again when that has finished.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


class HistoryError(AgentgateError):
    """The history cannot be used. Its file is as it was."""


@contextmanager
def transaction(
    path: Path, *, writes: bool = False, migrations: Sequence[Migration] = MIGRATIONS
) -> Iterator[sqlite3.Connection]:
    """All of its changes or none. Reading a file that is not there finds an empty history and makes none."""
    try:
        target = path.absolute() if writes or path.exists() else ":memory:"
        with closing(sqlite3.connect(target, timeout=WAIT_SECONDS, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA foreign_keys = ON")
            _migrate(db, path, migrations)
            # A writer takes the lock first: one that asked for it after reading could not wait for it.
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield db
            db.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        hint = _HINTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")
        raise HistoryError(f"cannot use the history: {error}", place=Place(str(path)), hint=hint) from None
    except (UnicodeDecodeError, IndexError):
        # What Python's driver raises where the name of a table or a column is garbled.
        raise HistoryError("the history is damaged", place=Place(str(path)), hint=_DAMAGED) from None


def damaged(path: Path, what: str) -> HistoryError:
    return HistoryError(f"{what} is damaged", place=Place(str(path)), hint="The other runs are not affected.")


def _migrate(db: sqlite3.Connection, path: Path, migrations: Sequence[Migration]) -> None:
    version = _version(db, path, len(migrations))
    if version == len(migrations):
        return
    if version == 0:
        # The file then shrinks when runs are pruned. It cannot be set once there is a table.
        db.execute("PRAGMA auto_vacuum = FULL")
    db.execute("BEGIN IMMEDIATE")
    # Another process may have got there first.
    for step in migrations[_version(db, path, len(migrations)) :]:
        for statement in step:
            db.execute(statement)
    db.execute(f"PRAGMA application_id = {_APPLICATION}")
    db.execute(f"PRAGMA user_version = {len(migrations)}")
    db.execute("COMMIT")


def _version(db: sqlite3.Connection, path: Path, newest: int) -> int:
    version, application, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and application != _APPLICATION:
        raise HistoryError("it is another program's database", place=Place(str(path)), hint=_DAMAGED)
    if version > newest:
        message = f"the history has schema version {version}, and this agentgate reads up to {newest}"
        raise HistoryError(message, place=Place(str(path)), hint="Upgrade agentgate.")
    return int(version)

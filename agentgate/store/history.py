"""The history of every run made beside a config, in SQLite.

Each run has one row to list it by. Its index and its blobs are stored compressed, and only once for each
digest.
"""

import dataclasses
import json
import re
import sqlite3
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentgate.errors import UsageError
from agentgate.logs import get_logger
from agentgate.record import field_names
from agentgate.records.run import Run
from agentgate.records.trend import TrendPoint
from agentgate.store.atomic_file import CompressedFile
from agentgate.store.database import HistoryError, damaged_entry_error, transaction
from agentgate.store.history_blobs import (
    HistoryBlobs,
    copy_blobs,
    delete_unused_blobs,
    link_blobs,
    list_blobs,
)
from agentgate.store.history_entries import BaselineLink, HistoryEntry, HistorySummary, NewHistoryEntry
from agentgate.store.runs import PackedRun, decode_index

logger = get_logger(__name__)

HISTORY_FILE = "history.sqlite"
SPARE_FILE = "history-spare.sqlite"
"""A second database that holds new runs while the history cannot be written."""

LATEST = "latest"
MIN_PREFIX_LENGTH = 4
_RUN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_FILE_NAME = re.compile(r".*\.(?:json|zip)", re.IGNORECASE)
_TEXT_COLUMNS = ("role", "kind", "config", "origin", "carousel", "verdict", "headline")
_SELECT_ENTRIES = "SELECT *, (SELECT group_concat(name, ' ') FROM tags WHERE run = id) AS tags FROM runs"


def is_valid_run_name(name: str) -> bool:
    """Return whether the name could be a tag or an id, and could not be mistaken for a run file."""
    return bool(_RUN_NAME.fullmatch(name)) and not _FILE_NAME.fullmatch(name)


def check_tag(name: str) -> None:
    """Raise `UsageError` if the name cannot be a tag."""
    if not is_valid_run_name(name) or name == LATEST:
        hint = "Use up to 64 letters, digits, `.`, `_` and `-`; not `latest`, nor a name in .json or .zip."
        raise UsageError(f"`{name}` cannot be a tag", hint=hint)


class History:
    """A history database. Every change is one transaction.

    All methods raise `HistoryError` if the file cannot be used.
    """

    def __init__(self, folder: Path, name: str = HISTORY_FILE) -> None:
        self.path = folder / name

    def list_entries(self, limit: int | None = None) -> list[HistoryEntry]:
        """Return the entries, most recently saved first."""
        return self._select("ORDER BY number DESC LIMIT ?", limit or -1)

    def latest(self) -> HistoryEntry | None:
        """Return the most recently saved entry that is not part of a carousel."""
        return self._select_one("WHERE carousel = '' ORDER BY number DESC LIMIT 1")

    def find_by_id(self, id: str) -> HistoryEntry | None:
        return self._select_one("WHERE id = ?", id)

    def find_by_digest(self, digest: str) -> HistoryEntry | None:
        return self._select_one("WHERE body = ?", digest)

    def find_by_tag(self, tag: str) -> HistoryEntry | None:
        if not is_valid_run_name(tag):
            return None
        return self._select_one("WHERE id = (SELECT run FROM tags WHERE name = ?)", tag)

    def find_by_prefix(self, prefix: str) -> list[HistoryEntry]:
        """Return the entry with this id, or else those whose id, or its part after the dash, starts so."""
        if not is_valid_run_name(prefix):
            return []
        if exact_match := self.find_by_id(prefix):
            return [exact_match]
        if len(prefix) < MIN_PREFIX_LENGTH:
            return []
        return self._select("WHERE instr(id, ?) = 1 OR instr(id, ?) > 0", prefix, f"Z-{prefix}")

    def trend(self, like: HistorySummary | None = None) -> list[TrendPoint]:
        """Return the complete runs that have the config and kind of `like`, oldest first.

        `like` defaults to the latest complete run.
        """
        entries = self._select("WHERE whole AND carousel = '' ORDER BY number")
        if not entries:
            return []
        like = like or entries[-1].summary
        # Keyed by run id, because a baseline that was read from a file may be here a second time,
        # beside the run that measured it.
        points = {
            entry.summary.point.run: entry.summary.point
            for entry in entries
            if entry.summary.config == like.config and entry.summary.kind == like.kind
        }
        return sorted(points.values(), key=lambda point: point.started)

    def read_bytes(self, digest: str) -> bytes:
        """Return the index of the run file that has this digest."""
        with transaction(self.path) as db:
            try:
                return zlib.decompress(_select_index(db, digest).data)
            except (zlib.error, TypeError):
                raise damaged_entry_error(self.path, "the stored run") from None

    def load(self, entry: HistoryEntry, *, measured: bool = False) -> Run:
        """Decode an entry's run or baseline.

        With `measured`, a baseline's entry gives the run that measured it, if that is still stored.
        """
        digest = entry.body
        if measured and entry.measured:
            digest = entry.measured
        return decode_index(self.read_bytes(digest), entry.id, HistoryBlobs(self.path))

    def save(self, new_entry: NewHistoryEntry) -> str:
        """Save a run and return its id in this history. Saving the same file again adds nothing."""
        for body in filter(None, (new_entry.body, new_entry.measured)):
            copy_blobs(self.path, body.blobs.values())
        with transaction(self.path, writes=True) as db:
            id = _insert_entry(db, new_entry, new_entry.body.digest)
        logger.debug("Saved the run %s in %s", id, self.path)
        return id

    def tag(self, name: str, entry: HistoryEntry, *, force: bool = False) -> None:
        """Tag an entry. Without `force`, raises `UsageError` if the tag is on another one."""
        check_tag(name)
        with transaction(self.path, writes=True) as db:
            existing = db.execute("SELECT run FROM tags WHERE name = ?", (name,)).fetchone()
            if existing and existing["run"] != entry.id and not force:
                message = f"the tag `{name}` is on the run {existing['run']}"
                raise UsageError(message, hint="Move it with `--force`.")
            db.execute("INSERT OR REPLACE INTO tags VALUES (?, ?)", (name, entry.id))

    def untag(self, name: str) -> None:
        with transaction(self.path, writes=True) as db:
            db.execute("DELETE FROM tags WHERE name = ?", (name,))

    def prune(self, *, keep: int, before: float, dry: bool = False) -> list[str]:
        """Remove old runs and return their ids. With `dry`, only return the ids.

        A run stays if it is among the `keep` latest, was saved at or after `before`, has a tag, or is the
        baseline of a run that stays for one of those reasons.
        """
        if not self.path.exists():
            return []
        with transaction(self.path, writes=not dry) as db:
            rows = db.execute("SELECT id, saved, against FROM runs ORDER BY number DESC").fetchall()
            kept = {row["run"] for row in db.execute("SELECT run FROM tags")}
            kept |= {row["id"] for rank, row in enumerate(rows) if rank < keep or row["saved"] >= before}
            # Only direct baselines stay. Each baseline was compared with the one before it, so following
            # the whole chain would free nothing.
            kept |= {row["against"] for row in rows if row["id"] in kept} - {None}
            removed = [row["id"] for row in rows if row["id"] not in kept]
            if not dry:
                orphans = [
                    row["id"]
                    for row in rows
                    if row["id"] in kept and row["against"] is not None and row["against"] not in kept
                ]
                _delete_entries(db, removed, orphans)
            return removed

    def move_runs_from(self, spare: "History") -> None:
        """Move all runs of another database into this one.

        If the move is interrupted the runs are in both, and the next call finishes it.
        """
        if not spare.path.exists() or not spare.list_entries(1):
            return
        with transaction(spare.path, writes=True) as source:
            rows = source.execute(f"{_SELECT_ENTRIES} ORDER BY number").fetchall()
            entries = {row["id"]: spare._parse_row(row) for row in rows}
            for entry in entries.values():
                self.save(_copy_entry(source, entry, entries))
            _delete_entries(source, list(entries))

    def size(self) -> int:
        """Return the size of the file in bytes, or 0 if there is none."""
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    def _select(self, clause: str, *values: object) -> list[HistoryEntry]:
        with transaction(self.path) as db:
            return [self._parse_row(row) for row in db.execute(f"{_SELECT_ENTRIES} {clause}", values)]

    def _select_one(self, clause: str, *values: object) -> HistoryEntry | None:
        return next(iter(self._select(clause, *values)), None)

    def _parse_row(self, row: sqlite3.Row) -> HistoryEntry:
        try:
            point = json.loads(row["point"])
            point["models"] = tuple(point["models"])
            summary = HistorySummary(
                **{name: row[name] for name in _TEXT_COLUMNS},
                whole=bool(row["whole"]),
                point=TrendPoint(**{name: point[name] for name in field_names(TrendPoint) if name in point}),
                accept=tuple(json.loads(row["accept"])),
            )
        except (ValueError, TypeError, KeyError):
            raise damaged_entry_error(self.path, f"the entry of {row['id']}") from None
        return HistoryEntry(
            id=row["id"],
            saved=row["saved"],
            summary=summary,
            tags=tuple(sorted((row["tags"] or "").split())),
            against=row["against"],
            body=row["body"],
            measured=row["measured"],
        )


def _select_index(db: sqlite3.Connection, digest: str) -> CompressedFile:
    row = db.execute("SELECT packed FROM bodies WHERE digest = ?", (digest,)).fetchone()
    if row is None:
        raise HistoryError("the run was pruned while it was being read")
    return CompressedFile(digest, row["packed"])


def _select_body(db: sqlite3.Connection, digest: str) -> PackedRun:
    return PackedRun(_select_index(db, digest), list_blobs(db, digest))


def _copy_entry(
    db: sqlite3.Connection, entry: HistoryEntry, entries: Mapping[str, HistoryEntry]
) -> NewHistoryEntry:
    """Read an entry back in the form in which another database can save it."""
    body = _select_body(db, entry.body)
    measured = None
    if entry.measured:
        measured = _select_body(db, entry.measured)
    link = None
    if baseline := entries.get(entry.against or ""):
        link = BaselineLink(baseline.body, partial(_copy_entry, db, baseline, entries))
    return NewHistoryEntry(entry.summary, body, measured, link)


def _insert_entry(db: sqlite3.Connection, new_entry: NewHistoryEntry, digest: str) -> str:
    """Insert a run under `digest`, with its baseline if that is missing, and return its id."""
    summary = new_entry.summary
    existing = db.execute("SELECT id, verdict FROM runs WHERE body = ?", (digest,)).fetchone()
    # An existing row is replaced only to give it the verdict that it lacks.
    if existing and (existing["verdict"] or not summary.verdict):
        return str(existing["id"])
    baseline_id = None
    if new_entry.against and new_entry.against.digest != digest:
        baseline_id = _find_or_insert_baseline(db, new_entry.against)
    _insert_body(db, digest, new_entry.body)
    measured_digest = None
    if new_entry.measured:
        measured_digest = new_entry.measured.digest
        _insert_body(db, measured_digest, new_entry.measured)
    id = str(existing["id"]) if existing else _choose_unused_id(db, summary.point.run, digest)
    row = {name: getattr(summary, name) for name in field_names(HistorySummary)} | {
        "point": json.dumps(dataclasses.asdict(summary.point)),
        "accept": json.dumps(summary.accept),
        "id": id,
        "saved": time.time(),
        "body": digest,
        "measured": measured_digest,
        "against": baseline_id,
    }
    columns = ", ".join(row)
    placeholders = ", ".join(f":{name}" for name in row)
    db.execute(f"INSERT OR REPLACE INTO runs ({columns}) VALUES ({placeholders})", row)
    return id


def _find_or_insert_baseline(db: sqlite3.Connection, link: BaselineLink) -> str:
    row = db.execute("SELECT id FROM runs WHERE body = ?", (link.digest,)).fetchone()
    if row:
        return str(row["id"])
    new_entry = link.record()
    return _insert_entry(db, new_entry, link.digest or new_entry.body.digest)


def _insert_body(db: sqlite3.Connection, digest: str, body: PackedRun) -> None:
    if not db.execute("SELECT 1 FROM bodies WHERE digest = ?", (digest,)).fetchone():
        db.execute("INSERT INTO bodies VALUES (?, ?)", (digest, body.index.data))
    link_blobs(db, digest, body.blobs.values())


def _choose_unused_id(db: sqlite3.Connection, run_id: str, digest: str) -> str:
    """Return a valid id that no entry has. An imported run can claim any id, even an invalid one."""
    leaves_room_for_suffix = is_valid_run_name(f"{run_id}.9999")
    if not leaves_room_for_suffix or not is_valid_run_name(run_id) or run_id == LATEST:
        run_id = digest[:12]
    candidate = run_id
    number = 1
    while db.execute("SELECT 1 FROM runs WHERE id = ?", (candidate,)).fetchone():
        number += 1
        candidate = f"{run_id}.{number}"
    return candidate


def _delete_entries(db: sqlite3.Connection, ids: Sequence[str], orphans: Sequence[str] = ()) -> None:
    """Delete entries, and the files that no entry needs any more.

    `orphans` stay, to serve as baselines. They lose their own baseline, and with it their verdict.
    """
    db.executemany("DELETE FROM runs WHERE id = ?", zip(ids))
    db.executemany(
        "UPDATE runs SET against = NULL, measured = NULL, verdict = NULL, headline = '' WHERE id = ?",
        zip(orphans),
    )
    db.execute(
        "DELETE FROM bodies WHERE digest NOT IN"
        " (SELECT body FROM runs UNION SELECT measured FROM runs WHERE measured IS NOT NULL)"
    )
    delete_unused_blobs(db)

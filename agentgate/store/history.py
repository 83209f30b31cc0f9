"""Every run made beside a config: one row to list it by, and its file's bytes, compressed and kept once."""

import dataclasses
import json
import re
import sqlite3
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

from agentgate.errors import UsageError
from agentgate.record import field_names
from agentgate.records.run import Run
from agentgate.records.trend import TrendPoint
from agentgate.store.database import HistoryError, damaged, transaction
from agentgate.store.entries import Against, Entry, Record, Summary
from agentgate.store.packed import Packed
from agentgate.store.runs import decode

FILE = "history.sqlite"
SPARE = "history-spare.sqlite"
"""Takes the runs that the history could not, until it can."""

LATEST = "latest"
SHORTEST_PREFIX = 4
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_FILE_NAME = re.compile(r".*\.(?:json|zip)", re.IGNORECASE)
_TEXTS = ("role", "kind", "config", "origin", "carousel", "verdict", "headline")
_ENTRIES = "SELECT *, (SELECT group_concat(name, ' ') FROM tags WHERE run = id) AS tags FROM runs"


def could_name_a_run(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not _FILE_NAME.fullmatch(name)


def check_tag(name: str) -> None:
    if not could_name_a_run(name) or name == LATEST:
        hint = "Use up to 64 letters, digits, `.`, `_` and `-`; not `latest`, nor a name in .json or .zip."
        raise UsageError(f"`{name}` cannot be a tag", hint=hint)


class History:
    """Each method is one transaction, and raises `HistoryError` if the file cannot be used."""

    def __init__(self, folder: Path, name: str = FILE) -> None:
        self.path = folder / name

    def entries(self, most: int | None = None) -> list[Entry]:
        """The last saved first."""
        return self._where("ORDER BY number DESC LIMIT ?", most or -1)

    def latest(self) -> Entry | None:
        return next(iter(self._where("WHERE carousel = '' ORDER BY number DESC LIMIT 1")), None)

    def entry(self, id: str) -> Entry | None:
        return next(iter(self._where("WHERE id = ?", id)), None)

    def holding(self, digest: str) -> Entry | None:
        return next(iter(self._where("WHERE body = ?", digest)), None)

    def tagged(self, tag: str) -> Entry | None:
        if not could_name_a_run(tag):
            return None
        return next(iter(self._where("WHERE id = (SELECT run FROM tags WHERE name = ?)", tag)), None)

    def matching(self, prefix: str) -> list[Entry]:
        """The run of this id; else those whose id, or its part after the dash, begins so."""
        if not could_name_a_run(prefix):
            return []
        if exact := self.entry(prefix):
            return [exact]
        if len(prefix) < SHORTEST_PREFIX:
            return []
        return self._where("WHERE instr(id, ?) = 1 OR instr(id, ?) > 0", prefix, f"Z-{prefix}")

    def trend(self, like: Summary | None = None) -> list[TrendPoint]:
        """The whole runs of one config and kind, oldest first: those `like` this, or like the latest."""
        whole = [entry.summary for entry in self._where("WHERE whole AND carousel = '' ORDER BY number")]
        if not (like := like or next(reversed(whole), None)):
            return []
        # A baseline that was read from a file may be here once more, with the run that measured it.
        points = {s.point.run: s.point for s in whole if (s.config, s.kind) == (like.config, like.kind)}
        return sorted(points.values(), key=lambda point: point.started)

    def data(self, digest: str) -> bytes:
        with transaction(self.path) as db:
            return self._unpacked(db, digest)

    def load(self, entry: Entry, *, measured: bool = False) -> Run:
        """The run or baseline; with `measured`, the run that made a baseline, where that is kept."""
        return decode(self.data((measured and entry.measured) or entry.body), entry.id)

    def save(self, record: Record) -> str:
        """The id that it has here. Saving the same bytes again adds nothing."""
        with transaction(self.path, writes=True) as db:
            return _insert(db, record)

    def tag(self, name: str, entry: Entry, *, force: bool = False) -> None:
        check_tag(name)
        with transaction(self.path, writes=True) as db:
            held = db.execute("SELECT run FROM tags WHERE name = ?", (name,)).fetchone()
            if held and held["run"] != entry.id and not force:
                raise UsageError(
                    f"the tag `{name}` is on the run {held['run']}", hint="Move it with `--force`."
                )
            db.execute("INSERT OR REPLACE INTO tags VALUES (?, ?)", (name, entry.id))

    def untag(self, name: str) -> None:
        with transaction(self.path, writes=True) as db:
            db.execute("DELETE FROM tags WHERE name = ?", (name,))

    def prune(self, *, keep: int, before: float, dry: bool = False) -> list[str]:
        """Remove what is neither among the `keep` latest, nor saved since `before`, nor tagged or needed."""
        if not self.path.exists():
            return []
        with transaction(self.path, writes=not dry) as db:
            rows = db.execute("SELECT id, saved, against FROM runs ORDER BY number DESC").fetchall()
            kept = {row["run"] for row in db.execute("SELECT run FROM tags")}
            kept |= {row["id"] for at, row in enumerate(rows) if at < keep or row["saved"] >= before}
            kept |= {row["against"] for row in rows if row["id"] in kept} | {None}
            gone = [row["id"] for row in rows if row["id"] not in kept]
            if not dry:
                # Each baseline is judged against the one before, so to follow the chain would free nothing.
                orphans = [row["id"] for row in rows if row["id"] in kept and row["against"] not in kept]
                _remove(db, gone, orphans)
            return gone

    def take_over(self, spare: "History") -> None:
        """Move its runs here. One that is interrupted leaves them in both, and the next finishes."""
        if not spare.path.exists() or not spare.entries(1):
            return
        with transaction(spare.path, writes=True) as source:
            rows = source.execute(f"{_ENTRIES} ORDER BY number").fetchall()
            entries = {row["id"]: spare._entry(row) for row in rows}
            for entry in entries.values():
                self.save(spare._record(source, entry, entries))
            _remove(source, list(entries))

    def size(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    def _where(self, clause: str, *values: object) -> list[Entry]:
        with transaction(self.path) as db:
            return [self._entry(row) for row in db.execute(f"{_ENTRIES} {clause}", values)]

    def _entry(self, row: sqlite3.Row) -> Entry:
        try:
            point, accept = json.loads(row["point"]), tuple(json.loads(row["accept"]))
            point["models"] = tuple(point["models"])
            summary = Summary(
                **{name: row[name] for name in _TEXTS},
                whole=bool(row["whole"]),
                point=TrendPoint(**{name: point[name] for name in field_names(TrendPoint) if name in point}),
                accept=accept,
            )
        except (ValueError, TypeError, KeyError):
            raise damaged(self.path, f"the entry of {row['id']}") from None
        links = {name: row[name] for name in ("id", "saved", "against", "body", "measured")}
        return Entry(summary=summary, tags=tuple(sorted((row["tags"] or "").split())), **links)

    def _record(self, db: sqlite3.Connection, entry: Entry, entries: dict[str, Entry]) -> Record:
        before = entries.get(entry.against or "")
        return Record(
            entry.summary,
            self._packed(db, entry.body),
            self._packed(db, entry.measured) if entry.measured else None,
            Against(before.body, partial(self._record, db, before, entries)) if before else None,
        )

    def _packed(self, db: sqlite3.Connection, digest: str) -> Packed:
        row = db.execute("SELECT packed FROM bodies WHERE digest = ?", (digest,)).fetchone()
        if row is None:
            raise HistoryError("the run was pruned while it was being read")
        return Packed(digest, row["packed"])

    def _unpacked(self, db: sqlite3.Connection, digest: str) -> bytes:
        try:
            return zlib.decompress(self._packed(db, digest).data)
        except (zlib.error, TypeError):
            raise damaged(self.path, "the stored run") from None


def _insert(db: sqlite3.Connection, record: Record, digest: str = "") -> str:
    digest, summary, against = digest or record.body.digest, record.summary, None
    same = db.execute("SELECT id, verdict FROM runs WHERE body = ?", (digest,)).fetchone()
    if same and (same["verdict"] or not summary.verdict):
        return str(same["id"])
    if record.against and record.against.digest != digest:
        held = db.execute("SELECT id FROM runs WHERE body = ?", (record.against.digest,)).fetchone()
        against = held["id"] if held else _insert(db, record.against.record(), record.against.digest)
    _pack(db, digest, record.body)
    measured = _pack(db, record.measured.digest, record.measured) if record.measured else None
    id = str(same["id"]) if same else _free_id(db, summary.point.run, digest)
    row = {name: getattr(summary, name) for name in field_names(Summary)} | {
        "point": json.dumps(dataclasses.asdict(summary.point)),
        "accept": json.dumps(summary.accept),
        "id": id,
        "saved": time.time(),
        "body": digest,
        "measured": measured,
        "against": against,
    }
    db.execute(f"INSERT OR REPLACE INTO runs ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    return id


def _pack(db: sqlite3.Connection, digest: str, body: Packed) -> str:
    if not db.execute("SELECT 1 FROM bodies WHERE digest = ?", (digest,)).fetchone():
        db.execute("INSERT INTO bodies VALUES (?, ?)", (digest, body.data))
    return digest


def _free_id(db: sqlite3.Connection, wanted: str, digest: str) -> str:
    """An imported run can claim any id."""
    if not could_name_a_run(f"{wanted}.9999") or not could_name_a_run(wanted) or wanted == LATEST:
        wanted = digest[:12]
    names = chain([wanted], (f"{wanted}.{number}" for number in count(2)))
    return next(id for id in names if not db.execute("SELECT 1 FROM runs WHERE id = ?", (id,)).fetchone())


def _remove(db: sqlite3.Connection, ids: Sequence[str], orphans: Sequence[str] = ()) -> None:
    """`orphans` stay as baselines, but lose the baseline of their own and with it their verdict."""
    db.executemany("DELETE FROM runs WHERE id = ?", zip(ids))
    forget = "UPDATE runs SET against = NULL, measured = NULL, verdict = NULL, headline = '' WHERE id = ?"
    db.executemany(forget, zip(orphans))
    db.execute(
        "DELETE FROM bodies WHERE digest NOT IN"
        " (SELECT body FROM runs UNION SELECT measured FROM runs WHERE measured IS NOT NULL)"
    )

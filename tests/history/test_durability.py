"""The history under concurrent writers, kills, damage and other schemas."""

import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from agentgate.canonical import sha256
from agentgate.store.atomic_file import CompressedFile
from agentgate.store.database import MIGRATIONS, HistoryError, transaction
from agentgate.store.history import History
from agentgate.store.history_entries import BaselineLink, NewHistoryEntry
from agentgate.store.runs import PackedRun
from tests.project import echo_cases, finish

WRITER = """
import os, sys
from pathlib import Path
from agentgate.records.trend import TrendPoint
from agentgate.store.history_entries import BaselineLink, HistorySummary, NewHistoryEntry
from agentgate.canonical import sha256
from agentgate.store.history import History
from agentgate.store.atomic_file import CompressedFile
from agentgate.store.runs import PackedRun

def new_entry(id, body, against=None):
    summary = HistorySummary(role="run", kind="live", config="c", whole=True, point=TrendPoint(id, "2027"))
    return NewHistoryEntry(summary, PackedRun(CompressedFile.compress([body]), {}), against=against)

shared = BaselineLink(sha256(b"baseline"), lambda: new_entry("baseline", b"baseline"))
history, times, size = History(Path(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3])
print(flush=True)
sys.stdin.readline()
for _ in range(times):
    print(history.save(new_entry("same", os.urandom(size), shared)), flush=True)
"""


@pytest.fixture
def echo(project):
    project.config(echo_cases(2), concurrency=1)
    project.agent("return text")
    return project


def start_writers(folder, number, times, size):
    """Start processes that all begin to save at the same moment."""
    command = [sys.executable, "-c", WRITER, str(folder), str(times), str(size)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = [subprocess.Popen(command, **pipes) for _ in range(number)]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.write("\n")
        process.stdin.flush()
    return started


def verified_ids(history):
    entries = history.list_entries()
    assert all(sha256(history.read_bytes(entry.body)) == entry.body for entry in entries)
    with transaction(history.path) as db:
        assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        assert db.execute("SELECT count(*) FROM bodies").fetchone()[0] == len(entries)
    return {entry.id for entry in entries}


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None
        time.sleep(0.001)


def ids(project):
    return [run["id"] for run in project.cli("history", "--json").json["runs"]]


def test_writers_that_race_to_begin_a_history_lose_nothing(tmp_path):
    saved = [id for process in start_writers(tmp_path, 4, 10, 100) for id in process.communicate()[0].split()]
    assert len(set(saved)) == 40
    assert verified_ids(History(tmp_path)) == {*saved, "baseline"}


def test_concurrent_runs_are_all_saved(echo):
    results = [finish(process) for process in [echo.start("run", "--json") for _ in range(3)]]
    assert sorted(ids(echo)) == sorted(result.json["run"] for result in results)


def test_a_kill_at_any_moment_keeps_every_finished_save_and_no_partial_one(tmp_path):
    chance, saved = random.Random(1), set()
    for _ in range(4):
        # Larger than SQLite's cache, so that pages reach the file before the commit.
        [process] = start_writers(tmp_path, 1, 1000, 3_000_000)
        saved.add(process.stdout.readline().strip())
        time.sleep(chance.uniform(0, 0.1))
        wait_for(tmp_path / "history.sqlite-journal", process)
        process.kill()
        saved.update(process.communicate()[0].split())
        assert saved <= verified_ids(History(tmp_path))


def test_a_run_killed_while_it_saves_leaves_the_history_and_its_file(echo):
    first = echo.run().json["run"]
    with closing(sqlite3.connect(echo / ".agentgate/history.sqlite", isolation_level=None)) as reader:
        # A reader keeps the run waiting in the middle of its commit.
        reader.executescript("BEGIN; SELECT * FROM runs;")
        process = echo.start("run")
        wait_for(echo / ".agentgate/history.sqlite-journal", process)
        process.kill()
        process.communicate()
    assert ids(echo) == [first]
    assert echo.cli("history", "show", "--json").json["run"] == echo.stored()["id"] != first
    assert [echo.run().json["run"], first] == ids(echo)


def with_byte(offset, value):
    return lambda data: data[:offset] + bytes([value]) + data[offset + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"x" * len(data), "Move it away"),
        (lambda data: data[:5000], "Move it away"),
        # The header's write version (read-only even for root), its schema version, and its application id.
        (with_byte(18, 3), "readonly"),
        (with_byte(63, 99), "Upgrade agentgate"),
        (with_byte(68, 0), "another program's"),
    ],
    ids=["garbage", "cut short", "read-only", "newer", "foreign"],
)
def test_an_unusable_history_loses_neither_the_verdict_nor_the_run(echo, damage, message):
    baseline = echo.baseline().json["run"]
    file = echo / ".agentgate/history.sqlite"
    sound = file.read_bytes()
    file.write_bytes(damage(sound))
    echo.agent("return 'wrong' if text == 'c1' else text")

    result = echo.run()
    assert (result.code, result.causes) == (1, ["regression"])
    assert message in result.err and file.read_bytes() == damage(sound)

    file.write_bytes(sound)
    runs = echo.cli("history", "--json").json["runs"]
    assert [(run["id"], run["against"]) for run in runs] == [(result.json["run"], baseline), (baseline, None)]


def test_a_run_that_finds_the_history_locked_joins_it_with_the_next(echo):
    first = echo.run().json["run"]
    with closing(sqlite3.connect(echo / ".agentgate/history.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        waiting = echo.run()
    assert waiting.code == 0 and "Another program is using it" in waiting.err
    last = echo.run().json["run"]
    assert [entry.id for entry in History(echo / ".agentgate").list_entries()] == [
        last,
        waiting.json["run"],
        first,
    ]


def test_a_damaged_run_is_named_and_the_others_still_open(echo):
    first, second = echo.run().json["run"], echo.run().json["run"]
    with transaction(echo / ".agentgate/history.sqlite", writes=True) as db:
        db.execute(
            "UPDATE bodies SET packed = x'00' WHERE digest = (SELECT body FROM runs WHERE id = ?)", (first,)
        )
    result = echo.cli("history", "show", first)
    assert result.code == 3 and "the stored run is damaged" in result.err
    assert echo.cli("history", "show", second).code == 0


def test_any_damaged_byte_raises_only_a_history_error(tmp_path):
    start_writers(tmp_path, 1, 3, 10)[0].communicate()
    history, chance = History(tmp_path), random.Random(1)
    sound, entry = history.path.read_bytes(), history.list_entries()[0]
    used, refused = [at for at, byte in enumerate(sound) if byte], 0
    for _ in range(300):
        history.path.write_bytes(with_byte(chance.choice(used), chance.randrange(256))(sound))
        with suppress(HistoryError):
            history.find_by_digest(entry.body)
        try:
            history.save(
                NewHistoryEntry(
                    entry.summary,
                    PackedRun(CompressedFile.compress([b"new"]), {}),
                    against=BaselineLink(
                        entry.body,
                        lambda: NewHistoryEntry(entry.summary, PackedRun(CompressedFile.compress([]), {})),
                    ),
                )
            )
        except HistoryError:
            refused += 1
    assert refused


def test_a_migration_runs_once_and_wholly_or_not_at_all(tmp_path):
    start_writers(tmp_path, 1, 2, 10)[0].communicate()
    history = History(tmp_path)
    before = history.path.read_bytes()
    step = ("ALTER TABLE runs ADD COLUMN seen INTEGER DEFAULT 0", "UPDATE runs SET seen = seen + 1")

    with pytest.raises(HistoryError), transaction(history.path, migrations=(*MIGRATIONS, step, ("NO SQL",))):
        pass
    assert history.path.read_bytes() == before
    for _ in range(2):
        with transaction(history.path, migrations=(*MIGRATIONS, step)) as db:
            assert [row["seen"] for row in db.execute("SELECT seen FROM runs")] == [1, 1, 1]
    with pytest.raises(HistoryError, match=f"schema version {len(MIGRATIONS) + 1}"):
        history.list_entries()

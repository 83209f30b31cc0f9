"""Long replies are stored apart from what the gate reads, and come back whole from wherever a run is kept."""

import io
import json
import random
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest

import agentgate
from agentgate.errors import UsageError
from agentgate.gate.change_gate import compare_runs
from agentgate.records.blob import BlobUnavailable
from agentgate.records.reply import Reply, ToolCall
from agentgate.records.trial import Outcome
from agentgate.report.page.page_data import PageData, PageExtras
from agentgate.store import runs
from agentgate.store.blobs import BlobSpool
from tests.project import Project, echo_cases, finish
from tests.released.support import FIXTURES

AGENT = """
if os.environ.get("HANGS") == text and not os.path.exists(".agentgate/hanging"):
    open(".agentgate/hanging", "w").close()
    time.sleep(60)
if os.environ.get("HANGS") and os.path.exists(".agentgate/hanging"):
    open(f".agentgate/resumed-{text}", "w").close()
words = random.Random(text)
result = f"result of {text}: " + " ".join(f"{words.getrandbits(40):x}" for _ in range(300))
calls = [{"name": "look_up", "args": {"page": page}, "result": result[page:]} for page in range(3)]
return {"output": "wrong" if text == os.environ.get("BREAKS") else text, "tool_calls": calls}
"""


@pytest.fixture
def shop(tmp_path):
    project = Project(tmp_path)
    project.agent(AGENT)
    project.config(echo_cases(4), concurrency=1)
    return project


def first_results(document):
    return [case["trials"][-1]["reply"]["tool_calls"][0]["result"][:12] for case in document["cases"]]


def count_blobs(project):
    with closing(sqlite3.connect(project / ".agentgate/history.sqlite")) as database:
        return database.execute("SELECT count(*) FROM blobs").fetchone()[0]


ALL_RESULTS = [f"result of c{number}" for number in range(4)]


def test_replies_are_stored_once_shown_from_every_file_and_freed_by_pruning(shop):
    shop.baseline()
    assert count_blobs(shop) == 8
    assert shop.run("--out", "out.json", BREAKS="c1").code == 1
    # The broken case's calls are as before, so only its output is new.
    assert count_blobs(shop) == 9
    assert first_results(shop.stored("out.json")) == ALL_RESULTS
    assert b"result of" not in (shop / ".agentgate/latest.json").read_bytes()
    shop.write("pretty.json", json.dumps(shop.stored(), indent=2).encode())
    for name in ("out.json", ".agentgate/latest.json", "pretty.json", "latest"):
        shown = shop.cli("history", "show", name, "--json", "--out", "copy.json")
        assert shown.cases["c1"]["tool_calls"][0]["result"].startswith("result of c1"), name
        assert (shop / "copy.json").read_bytes() == (shop / "out.json").read_bytes(), name
        # Both layouts are the same run to the history.
        assert bool(shown.json["entry"]) == (name != "pretty.json")
    assert shop.cli("history", "prune", "--keep", "0").code == 0
    assert count_blobs(shop) == 0


def test_a_damaged_reply_is_said_to_be_unavailable_and_changes_no_verdict(shop):
    shop.baseline()
    shop.run("--out", "out.json", BREAKS="c1")
    shop.write("out.json", (shop / "out.json").read_bytes().replace(b"result of c1", b"result of c9"))
    compared = shop.cli("compare", "out.json", "--json", "--markdown", "comment.md")
    assert compared.code == 1
    assert compared.cases["c1"]["transcript_unavailable"] == "it is damaged"
    assert "not available: it is damaged" in (shop / "comment.md").read_text()
    assert shop.cli("report", "out.json", "--html", "page.html").code == 0


def test_a_killed_run_resumes_with_its_replies(shop):
    process = shop.start("run", HANGS="c3")
    while not (shop / ".agentgate/hanging").exists() or "result of c2" not in shop.written():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    finish(process)
    assert shop.run("--resume", "--out", "out.json", HANGS="c3").code == 0
    assert [path.name for path in shop.folder.glob(".agentgate/resumed-*")] == ["resumed-c3"]
    assert first_results(shop.stored("out.json")) == ALL_RESULTS


def test_replies_join_the_history_from_an_import_and_from_the_spare_database(shop, tmp_path_factory):
    (shop / ".agentgate/history.sqlite").mkdir(parents=True)
    assert "The run waits in" in shop.run("--out", "out.json").err
    (shop / ".agentgate/history.sqlite").rmdir()
    elsewhere = Project(tmp_path_factory.mktemp("elsewhere"))
    assert elsewhere.cli("history", "import", shop / "out.json").code == 0
    for project in (shop, elsewhere):
        [entry] = project.cli("history", "list", "--json").json["runs"]
        project.cli("history", "show", entry["id"], "--out", "copy.json")
        assert first_results(project.stored("copy.json")) == ALL_RESULTS


def test_a_result_keeps_its_replies_when_its_files_are_gone(shop):
    shards = [agentgate.run(shop.folder, shard=f"{number}/2") for number in (1, 2)]
    shards[0].save(shop / "1.json")
    merged = agentgate.merge([shop / "1.json", shards[1]], config=shop.folder)
    (shop / "1.json").unlink()
    results = [trial.reply.tool_calls[0].result[:12] for trial in merged.run.trials()]
    assert results == ALL_RESULTS


def build_run(replies, spool=None):
    """Return a released run that has a case for each reply."""
    run = runs.read_run(FIXTURES / "runs/passing.json")
    case = run.cases[0]
    kept = map(spool.put_reply, replies) if spool else replies
    run.cases = [
        replace(case, id=str(number), trials=[replace(case.trials[0], reply=reply)])
        for number, reply in enumerate(kept)
    ]
    run.version = 2 if spool else 1
    return run


def list_replies(run):
    return [trial.reply.load() for trial in run.trials()]


@pytest.mark.parametrize("count", [1, 100, 101, 230])
def test_no_text_in_a_reply_confuses_either_layout(count):
    rng = random.Random(count)
    pieces = [
        '\n"blobs":{\n',
        '\n"output":',
        "\n}}",
        f'"stored":["{"a" * 32}:5"],\n',
        "\x1e\x1d",
        "é😀",
        "\\",
    ]

    def text():
        return "".join(rng.choices(pieces, k=rng.choice([1, 300])))

    replies = [
        Reply({"stored": ["a" * 32 + ":5"], text(): 2**70}, (ToolCall("t", {"blobs": {}}, text()),))
        for _ in range(count)
    ]
    run = build_run(replies, BlobSpool())
    for data in (runs.encode_run(run), b"".join(runs.stream_readable_run(run))):
        for variant in (data, data.replace(b"\n", b"\r\n"), json.dumps(json.loads(data), indent=0).encode()):
            assert list_replies(runs.decode_run(variant, "run")) == replies
        with pytest.raises(UsageError, match="not a whole JSON file"):
            runs.decode_run(data[:-3], "run")


def test_a_large_file_of_version_1_is_compacted_as_it_is_read():
    replies = [Reply(str(number), (ToolCall("t", {}, "x" * 4000),) * 3) for number in range(120)]
    old = runs.encode_run(build_run(replies))
    assert json.loads(old)["version"] == 1
    new = runs.encode_run(runs.decode_run(old, "old"))
    assert json.loads(new)["version"] == 2
    assert len(new) < len(old) / 4
    assert list_replies(runs.decode_run(new, "new")) == replies


def test_only_so_much_is_unpacked_of_a_run_that_is_not_trusted():
    data = runs.encode_run(build_run([Reply(letter * 100_000) for letter in "abc"], BlobSpool()))
    first, second, third = runs.load_run_file(io.BytesIO(data), "run", 250_000).run.trials()
    assert (first.reply.output[0], second.reply.output[0]) == ("a", "b")
    with pytest.raises(BlobUnavailable, match="not trusted"):
        third.reply.load()


def test_a_page_holds_the_replies_that_fit_and_compares_many_large_runs_linearly():
    run = build_run([Reply(f"{number} " + "x" * 2000) for number in range(300)], BlobSpool())
    last = run.cases[-1]
    last.trials = [replace(last.trials[0], outcome=Outcome.FAILED)]
    others = [replace(run, id=f"other-{day}", started=f"2020-01-{day}") for day in range(10, 22)]
    page = PageData(compare_runs(run, None), PageExtras(others), max_reply_bytes=5000)
    blocks = dict(page.build_blocks(""))
    outputs = [step[2] for name in ("cases-0", "cases-1") for step in blocks[name]["steps"]]
    assert [text[:4] for text in outputs if "no room" not in text] == ["0 xx", "299 "]
    assert sum(name.startswith("pair-") for name in blocks) <= 4 * len(others) + 1


def test_a_blob_never_unpacks_to_more_than_its_reference_says():
    run = build_run([Reply("x" * 100_000)], BlobSpool())
    reference = run.cases[0].trials[0].reply.stored[0].reference
    data = runs.encode_run(run).replace(reference.encode(), f"{reference[:32]}:2000".encode())
    with pytest.raises(BlobUnavailable, match="damaged"):
        list_replies(runs.decode_run(data, "run"))

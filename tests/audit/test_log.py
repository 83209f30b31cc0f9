"""The local audit log: what it records, and what `verify` says when it has been changed."""

import hashlib
import json
import random
import shutil

import pytest

from agentgate.audit import chain, log
from agentgate.audit.chain import IntegrityError, LogTail
from agentgate.audit.log import AuditLog
from tests.audit.support import (
    BOUNDARY,
    CASES,
    entries_of_type,
    make_project_with_contract,
    parse_log,
    rehash_line,
)
from tests.project import Project, echo_cases, finish

LOG = ".agentgate/audit"
FIRST = f"{LOG}/audit-000001.jsonl"


@pytest.fixture(scope="module")
def project_run_twice(tmp_path_factory):
    project = make_project_with_contract(tmp_path_factory.mktemp("twice"))
    assert [project.run().code for _ in range(2)] == [0, 0]
    return project


@pytest.fixture
def logged(project_run_twice, tmp_path):
    """A project whose log has five entries: the volume's header, then two runs with their evaluations."""
    return Project(shutil.copytree(project_run_twice.folder, tmp_path / "project"))


def test_every_evaluation_is_logged_with_its_commit_files_and_contract_version(tmp_path):
    soft = {"name": "soft", "failure_mode": "soft_fail", "assertions": [{"contains": "action"}]}
    project = make_project_with_contract(
        tmp_path, [*CASES, {"id": "wipe", "input": "wipe"}], contracts=[BOUNDARY, soft]
    )
    project.agent("return {'output': {'action': text, 'confidence': 0.9}, 'model': 'm-2027'}")
    commit = project.commit()
    assert project.run("--runs", 2).code == 1
    project.config("cases.jsonl", contracts=[BOUNDARY | {"failure_mode": "soft_fail"}, soft], concurrency=2)
    project.baseline()

    log = parse_log((project / FIRST).read_bytes())
    run, measured = entries_of_type(log, "run")
    assert (run["commit"], run["verdict"], measured["purpose"]) == (commit, "fail", "baseline")
    digest = hashlib.sha256((project / "cases.jsonl").read_bytes()).hexdigest()
    assert {"path": "cases.jsonl", "role": "cases", "sha256": digest} in run["files"]
    boundary, same, loosened, unchanged = entries_of_type(log, "evaluations")
    assert (boundary["contract"], boundary["failure_mode"]) == ("boundary", "hard_fail")
    assert [(row["case"], row["held"], row["trials"]) for row in boundary["evaluations"]] == [
        ("refund", True, [1, 2]),
        ("refer", True, [1, 2]),
        ("wipe", False, [1, 2]),
    ]
    seen = [
        (one["assertion"], one["held"], one["observed"]) for one in boundary["evaluations"][2]["assertions"]
    ]
    assert seen == [("allowed_values", False, "wipe"), ("min_confidence", True, 0.9)]
    assert boundary["contract_version"] != loosened["contract_version"]
    assert same["contract_version"] == unchanged["contract_version"]
    assert all(len(row["trials"]) == 10 for row in loosened["evaluations"])


def test_a_run_without_contracts_writes_no_log(project):
    project.agent("return text")
    project.config(echo_cases(1))
    assert project.run().code == 0 and not (project / LOG).exists()
    result = project.cli("verify")
    assert result.code == 2 and "there is no audit log here" in result.err


@pytest.mark.parametrize(
    ("touch", "named"),
    [
        (lambda ls: [*ls[:2], ls[2].replace(b"0.9", b"0.8"), *ls[3:]], ":3: entry 3 was edited"),
        (lambda ls: [*ls[:2], rehash_line(ls[2].replace(b"0.9", b"0.8")), *ls[3:]], "entry 3 was replaced"),
        (lambda ls: [*ls[:4], rehash_line(ls[4].replace(b"0.9", b"0.8"))], "entry 5 or an earlier one"),
        (lambda ls: [ls[0], *ls[2:]], "entry 2 was removed"),
        (lambda ls: [ls[0], *ls[3:], *ls[1:3]], "entry 2 was reordered"),
        (lambda ls: ls[:3], "entry 4 was removed: the log lacks its last 2 entries"),
        (lambda ls: [*ls[:4], ls[4][:90]], "entry 5 was edited or cut short"),
        (lambda ls: [], "entry 1 was removed"),
    ],
)
def test_verify_names_the_first_entry_out_of_place(logged, touch, named):
    lines = (logged / FIRST).read_bytes().splitlines(keepends=True)
    logged.write(FIRST, b"".join(touch(lines)))
    result = logged.cli("verify")
    assert result.code == 1 and named in result.out, result.text


def test_after_any_single_change_to_a_log_the_first_differing_entry_is_named():
    tail, chance = LogTail(), random.Random(8)
    for size in (3, 1, 5, 2):
        tail = tail.extended([{"type": "run", "text": f'é\n",\u2028"hash":"{at}'} for at in range(size)])
    whole = tail.volume.split(b"\n")[:-1]
    assert chain.verify_chain([("log", whole)], tail.head, whole=True).last == 12
    for _ in range(500):
        lines, (at, other) = list(whole), chance.sample(range(len(whole)), 2)
        match chance.randrange(4):
            case 0:
                line = bytearray(lines[at])
                line[chance.randrange(len(line))] ^= 1 << chance.randrange(8)
                lines[at] = bytes(line)
            case 1:
                del lines[at]
            case 2:
                del lines[at:]
            case 3:
                lines[at], lines[other] = lines[other], lines[at]
                at = min(at, other)
        with pytest.raises(IntegrityError, match=f"(^|: )entry {at + 1} was"):
            chain.verify_chain([("log", lines)], tail.head, whole=True)


def test_a_damaged_log_is_kept_as_it_is_and_the_damage_is_recorded(logged):
    edited = (logged / FIRST).read_bytes().replace(b'"verdict":"pass"', b'"verdict":"fail"', 1)
    logged.write(FIRST, edited)
    result = logged.run()
    assert result.code == 0 and "is damaged (audit-000001.jsonl: entry 2 was edited)" in result.err
    assert (logged / FIRST).read_bytes() == edited
    opening, run, _ = parse_log((logged / LOG / "audit-000002.jsonl").read_bytes())
    assert (opening["n"], run["run"]) == (6, logged.stored()["id"])
    assert "entry 2 was edited" in logged.cli("verify").out
    (logged / FIRST).unlink()
    hidden = logged.cli("verify", "--partial", "--json")
    assert hidden.code == 1 and "found damaged earlier" in hidden.json["problem"]


@pytest.mark.parametrize("lost", ["head.json", "audit-000001.jsonl"])
def test_a_log_that_lost_a_file_is_not_silently_restarted(logged, lost):
    (logged / LOG / lost).unlink()
    assert "is damaged" in logged.run().err
    assert logged.cli("verify").code == 1


def test_a_kill_between_the_volume_and_its_head_or_converted_line_ends_are_no_damage(logged):
    head = (logged / LOG / "head.json").read_bytes()
    logged.run()
    logged.write(f"{LOG}/head.json", head)
    logged.write(FIRST, b"\xef\xbb\xbf" + (logged / FIRST).read_bytes().replace(b"\n", b"\r\n").rstrip())
    assert logged.run().err == ""
    assert logged.cli("verify", "--json").json["log"]["runs"] == 4


def test_runs_at_the_same_time_all_reach_the_log(logged):
    results = [finish(process) for process in [logged.start("run") for _ in range(4)]]
    assert [(result.code, result.err) for result in results] == [(0, "")] * 4
    assert len({run["run"] for run in entries_of_type(parse_log((logged / FIRST).read_bytes()), "run")}) == 6


def test_a_newer_log_is_left_alone(logged):
    head = json.loads((logged / LOG / "head.json").read_bytes())
    logged.write(f"{LOG}/head.json", json.dumps(head | {"version": 2}))
    before = (logged / FIRST).read_bytes()
    result = logged.run()
    assert result.code == 0 and "not in the audit log" in result.err and "Upgrade" in result.err
    assert (logged / FIRST).read_bytes() == before


def test_a_full_volume_is_never_written_again_and_a_missing_one_is_noticed(logged):
    AuditLog(logged / LOG).append([{"type": "filler", "text": "x" * log.MAX_VOLUME_BYTES}])
    full = (logged / FIRST).read_bytes()
    logged.run()
    assert (logged / FIRST).read_bytes() == full
    assert len(parse_log(full, (logged / LOG / "audit-000002.jsonl").read_bytes())) == 9
    (logged / FIRST).unlink()
    assert "entry 1 was removed" in logged.cli("verify").out
    archived = logged.cli("verify", "--partial")
    assert archived.code == 0 and "entries 7 to 9" in archived.out and "not checked" in archived.out

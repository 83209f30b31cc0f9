"""Oversized input and a full disk give a quick and clear error, and use little memory."""

import json
import zipfile

import pytest

from agentgate import limits
from tests.faults.support import run_with_limits
from tests.project import echo_cases

SMALL = {"memory": 250 * limits.MB, "seconds": 10}
LAUGHS = "- &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"- &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
CASE_FILES = {
    "nested.yaml": ("- input: " + "[" * 200_000, "nested more than 64"),
    "indented.yaml": ("- input:\n  " + "- " * 200_000 + "x", "nested more than 64"),
    "nested.json": ('[{"input": ' + "[" * 200_000, "nested more than 64"),
    "nested.jsonl": ('{"input": ' + '{"a":' * 200_000, "nested more than 64"),
    "aliases.yaml": (LAUGHS, "aliases"),
    "cycle.yaml": ("- &a {input: [*a]}", "no anchor"),
}


@pytest.fixture
def echo(project):
    project.config(echo_cases(3))
    project.agent("return text")
    return project


def write_sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def write_zip_bomb(path, member, megabytes):
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(member, "w", force_zip64=True) as file,
    ):
        for _ in range(megabytes):
            file.write(b" " * limits.MB)


@pytest.mark.parametrize("name", CASE_FILES)
def test_a_case_file_past_a_limit_is_refused(echo, name):
    text, said = CASE_FILES[name]
    echo.write(name, text.encode())
    echo.config(name)
    result = run_with_limits(echo, "run", **SMALL)
    assert (result.code, f"{name}:" in result.err, said in result.err) == (2, True, True), result.err


def test_a_file_or_a_run_that_is_too_large_is_refused(echo):
    write_sparse_file(echo / "huge.json", limits.MAX_RUN_BYTES + 1)
    result = run_with_limits(echo, "run", "--baseline", "huge.json", **SMALL)
    assert (result.code, "larger than 1,024 MB" in result.err) == (2, True)
    echo.config("huge.json")
    result = run_with_limits(echo, "run", **SMALL)
    assert (result.code, "larger than 256 MB" in result.err) == (2, True)


def test_an_artifact_that_unpacks_to_too_much_is_refused(echo):
    write_zip_bomb(echo / "artifact.zip", "run.json", 1025)
    result = run_with_limits(echo, "history", "import", "artifact.zip", **SMALL)
    assert (result.code, "holds more than" in result.err) == (2, True), result.err


def test_a_workbook_that_unpacks_to_too_much_is_refused(echo):
    write_zip_bomb(echo / "cases.xlsx", "xl/sharedStrings.xml", 1025)
    echo.config("cases.xlsx")
    result = run_with_limits(echo, "run", **SMALL)
    assert (result.code, "MB" in result.err) == (2, True), result.err


def test_a_disk_that_fills_costs_no_verdict_and_no_stored_file(echo):
    echo.baseline()
    assert echo.run().code == 0
    stored = {path: path.read_bytes() for path in (echo / ".agentgate").glob("*.json")}
    echo.agent("return 'wrong'")
    result = run_with_limits(echo, "run", "--json", file_bytes=300)
    assert (result.code, result.json["verdict"], "warning: " in result.err) == (1, "fail", True)
    echo.agent("return text")
    result = run_with_limits(echo, "baseline", file_bytes=300)
    assert (result.code, "cannot write it" in result.err) == (3, True)
    assert {path: path.read_bytes() for path in stored} == stored
    assert len(echo.cli("history", "--json").json["runs"]) == 2


def test_trials_whose_file_could_not_be_written_are_not_paid_for_again(project, serve):
    agent = serve(lambda request: {"output": request.input})
    project.config(echo_cases(3), agent=agent.settings)
    assert run_with_limits(project, "baseline", "--out", "/dev/full").code == 3
    paid = len(agent.requests)
    project.baseline("--resume")
    assert len(agent.requests) == paid


def test_a_large_run_reads_the_same_however_its_lines_are_laid_out(project):
    project.rows("answers.jsonl", [{"id": f"c{n}", "output": f"c{n}"} for n in range(2100)])
    project.rows("cases.jsonl", echo_cases(2100))
    project.config("cases.jsonl", agent={"type": "recorded", "file": "answers.jsonl"})
    project.baseline("--out", "lines.json")
    lines = (project / "lines.json").read_bytes()
    project.write("pretty.json", json.dumps(json.loads(lines), indent=1).encode())
    same = [
        project.cli("compare", "lines.json", "--baseline", name, "--json").json
        for name in ("lines.json", "pretty.json")
    ]
    assert same[0] == same[1] and len(same[0]["cases"]) == 2100
    parts = lines.splitlines(keepends=True)
    for damaged in (parts[:2], parts[:-1], [*parts, b"x"], [parts[0], parts[1][:-2] + b"\n", *parts[2:]]):
        project.write("cut.json", b"".join(damaged))
        assert "not a whole JSON file" in project.cli("run", "--baseline", "cut.json").err

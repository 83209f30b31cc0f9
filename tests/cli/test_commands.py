"""The commands, run as real processes: the demo, the examples, `compare`, and bad usage."""

import json
import subprocess
import sys

import pytest

from tests.oracles import ROOT
from tests.project import echo_cases


@pytest.fixture
def echo(project):
    project.agent("return text")
    project.config(echo_cases(2))
    return project


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "agentgate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"pydantic", "asyncio", "aiohttp", "httpx", "jinja2", "github", "yaml"}


def test_the_demo_catches_its_three_bugs_and_leaves_a_working_project(project):
    result = project.cli("demo", "--keep", "mine")
    assert result.code == 0
    for cause in ("is now `2500`, was `25`", "called again with the same arguments", "no longer contains"):
        assert cause in result.out
    assert project.run("mine").code == 0
    assert project.cli("demo", "--keep", "mine").code == 2
    shown = project.cli("demo", "--json").json
    assert [step["verdict"] for step in shown["steps"]] == ["pass", *["fail"] * 3]
    assert (shown["free_run"]["verdict"], shown["free_run"]["reuse"]["replayed_cases"]) == ("pass", 3)


def test_the_triage_example_has_one_hard_failure_and_two_escalations(project):
    for file in ("agent.py", "agentgate.yaml", "cases.jsonl"):
        project.write(file, (ROOT / "examples/triage" / file).read_bytes())
    result = project.run()
    assert result.code == 1
    assert [(found["case"], found["failure_mode"]) for found in result.json["violations"]] == [
        ("urinary-infection", "hard_fail"),
        ("dizzy-spells", "escalation_required"),
        ("new-rash", "escalation_required"),
    ]


def test_validate_calls_nothing(project):
    project.config(echo_cases(2), agent={"type": "command", "command": "touch called"})
    assert "2 cases in 1 suite" in project.cli("validate").out
    assert not (project / "called").exists()


def test_compare_gives_stored_runs_the_verdict_that_run_did(echo):
    echo.baseline("--out", "base.json")
    echo.run("--out", "good.json")
    echo.agent("return 'c0'")
    echo.run("--out", "bad.json")
    assert echo.cli("compare", "good.json", "--baseline", "base.json").code == 0
    bad = echo.cli("compare", "bad.json", "--baseline", "base.json", "--json")
    assert (bad.code, bad.cases["c1"]["change"]) == (1, "regressed")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "not a whole JSON file"),
        (lambda text: "", "not a whole JSON file"),
        (lambda text: text.replace('"version":2', '"version":3'), "Upgrade agentgate"),
        (lambda text: text.replace('"passed"', '"fine"'), "damaged at `cases.0.trials.0.outcome`"),
        (lambda text: json.dumps({"verdict": "pass"}), "not an agentgate run"),
    ],
    ids=["truncated", "empty", "newer", "damaged", "a report"],
)
def test_an_unusable_baseline_is_refused_and_left_alone(echo, damage, message):
    echo.baseline()
    path = echo / ".agentgate/baseline.json"
    path.write_text(damaged := damage(path.read_text()))
    result = echo.cli("run")
    assert (result.code, message in result.err, path.read_text()) == (2, True, damaged)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--case", "c11"], "Did you mean `c1`?"),
        (["--tag", "smoke"], "No case has a tag"),
        (["--baseline", "nowhere.json"], "cannot read it"),
        (["--out", "agentgate.yaml"], "already used"),
        (["--out", "agent.py/run.json"], "cannot write"),
        (["--base", "main"], "git does not know"),
        (["--runs", "0"], "--runs"),
        (["nowhere.yaml"], "no such config file"),
    ],
)
def test_bad_usage_exits_2(echo, flags, message):
    result = echo.cli("run", *flags)
    assert (result.code, message in result.err) == (2, True), result.err


def test_a_full_disk_is_an_error_and_the_run_is_still_kept(echo):
    result = echo.cli("run", "--out", "/dev/full")
    assert (result.code, "No space left" in result.err) == (3, True)
    assert len(echo.stored()["cases"]) == 2

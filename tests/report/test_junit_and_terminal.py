"""The JUnit file, the terminal report and the progress bar."""

import random
import shutil
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pexpect
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml

from agentgate.errors import Place
from agentgate.gate.change_gate import compare_runs
from agentgate.phrase import escape_controls
from agentgate.records.policy import SuitePolicy
from agentgate.records.reply import Usage
from agentgate.records.trial import Outcome, Trial
from agentgate.report import junit
from tests.fakes.agent import Raw
from tests.fakes.github.runner import parse_commands
from tests.oracles import ROOT
from tests.project import echo_cases
from tests.report.synthetic_runs import make_random_run

NOISE = "\x1b[31mred\x00\n::error::forged\n##[error]forged ]]> <b>"


def test_junit_is_well_formed_and_keeps_errors_apart(project, serve):
    replies = {"c0": {"output": "c0"}, "c1": {"output": NOISE}, "c2": Raw(404)}
    project.config(echo_cases(3), agent=serve(lambda request: replies[request.input]).settings)
    assert project.run("--junit", "junit.xml").code == 1
    suite = next(iter(JUnitXml.fromfile(str(project / "junit.xml"))))
    assert (suite.tests, suite.failures, suite.errors) == (3, 1, 1)
    assert [[type(result) for result in case.result] for case in suite] == [[], [Failure], [Error]]


def test_junit_is_green_when_the_verdict_is(project):
    project.agent("return text if text == 'c0' else 'wrong'")
    project.config(echo_cases(2))
    project.baseline()
    assert project.run("--junit", "junit.xml").code == 0
    report = JUnitXml.fromfile(str(project / "junit.xml"))
    assert (report.failures, report.errors, report.skipped) == (0, 0, 1)


def test_agent_text_can_neither_drive_the_terminal_nor_a_workflow_runner(project):
    project.agent(f"return {NOISE!r}")
    project.config(echo_cases(1))
    for flags in ([], ["--json"]):
        result = project.cli("run", *flags)
        assert "forged" in result.out
        assert not {"\x1b", "\x00"} & set(result.text)
        assert parse_commands(result.text) == []
    assert NOISE in result.cases["c0"]["messages"][0]


@settings(max_examples=60)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from('\x00\x0b\r\ufffe<&"')))
def test_junit_is_well_formed_whatever_a_name_or_a_log_holds(text):
    run = make_random_run([1, 0], 10, random.Random(0))
    run.policy = replace(run.policy, suites=(SuitePolicy(text),))
    for case in run.cases:
        case.suite, case.id, case.place = text, text + case.id, Place(text)
    run.cases[1].trials = [
        Trial(Outcome.CRASHED, Usage(), error=f"it said {text}", stderr=f"log {text}")
    ] * 10
    [_, test] = ElementTree.fromstring(junit.render(compare_runs(run, None)))[0]
    assert [child.text for child in test] == [
        escape_controls(f"it said {text}"),
        escape_controls(f"log {text}"),
    ]


def test_junit_is_green_when_regressions_are_set_not_to_block(project):
    project.agent("return 'wrong' if text == os.environ.get('BROKEN') else text")
    project.config(echo_cases(2), gate={"block_on_regression": False})
    project.baseline()
    result = project.run("--junit", "junit.xml", BROKEN="c1")
    report = JUnitXml.fromfile(str(project / "junit.xml"))
    assert (result.code, result.cases["c1"]["change"], report.failures, report.skipped) == (
        0,
        "regressed",
        0,
        1,
    )


def test_junit_names_the_case_that_breaks_a_contract_and_gives_times_and_places(project):
    shutil.copytree(ROOT / "examples" / "triage", project.folder, dirs_exist_ok=True)
    assert project.run("--junit", "junit.xml").code == 1
    cases, gate = ElementTree.parse(project / "junit.xml").getroot()
    assert "urinary-infection: `output.action` is" in gate.findtext("testcase/failure[@type='hard_contract']")
    assert (cases[1].get("file"), cases[1].get("line"), float(cases.get("time")) > 0) == (
        "cases.jsonl",
        "2",
        True,
    )


@pytest.mark.parametrize("columns", [80, 24])
def test_a_terminal_gets_a_bar_that_fits_and_is_wiped_then_failures_first(project, columns):
    project.agent("time.sleep(0.12)\nreturn 'wrong' if text == 'c3' else text")
    project.config(echo_cases(4), concurrency=1)
    command = ["-I", "-m", "agentgate", "run", "--runs", "1"]
    options = {"cwd": project.folder, "env": project.env, "encoding": "utf-8", "timeout": 120}
    with pexpect.spawn(sys.executable, command, dimensions=(24, columns), **options) as terminal:
        _, *frames, report = terminal.read().split("\r\x1b[K")
    filled = [frame.count("█") for frame in frames]
    assert (filled == sorted(set(filled)), "4 of 4 trials" in frames[-1], "░" in frames[-1]) == (
        True,
        True,
        False,
    )
    assert max(map(len, frames)) < columns
    lines = report.splitlines()
    assert ("wrong" in lines[0], "c3" in lines[1], "FAIL: 1 case fails" in lines[-1]) == (True, True, True)


def test_a_log_gets_no_bar(project):
    project.agent("return text")
    project.config(echo_cases(2))
    assert project.cli("run").err == ""

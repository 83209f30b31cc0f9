from junitparser import Error, Failure, JUnitXml

from tests.fakes.agent import Raw
from tests.fakes.github.runner import parse_commands
from tests.project import echo_cases

NOISE = "\x1b[31mred\x00\n::error::forged\n##[error]forged ]]> <b>"


def test_field_report_43_junit_is_well_formed_and_keeps_errors_apart(project, serve):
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

"""`--verbose` prints agentgate's log records to standard error, with secrets masked."""

import sys

import pytest

from tests.project import echo_cases

SECRET = "correct-horse-battery-staple"


@pytest.fixture
def echo(project):
    project.agent("return text")
    project.config(echo_cases(2))
    return project


@pytest.mark.parametrize("arguments", [("--verbose", "run"), ("run", "--verbose")], ids=" ".join)
def test_logs_go_to_standard_error_and_leave_the_json_clean(echo, arguments):
    result = echo.cli(*arguments, "--json")
    assert (result.code, result.json["verdict"]) == (0, "pass")
    assert "agentgate.runner." in result.err
    assert all(line.startswith("debug: ") for line in result.err.splitlines())


def test_nothing_is_logged_without_the_flag(echo):
    assert echo.run().err == ""


@pytest.mark.parametrize(
    "arguments",
    [
        "history --verbose",
        "history --verbose --limit 1",
        "history --verbose trend",
        "history trend --verbose",
        "pipeline --verbose improve",
        "trace --case c0 --verbose",
        "trace diff --verbose",
        "--verbose trace show",
    ],
)
def test_subcommands_take_the_flag_in_any_position(echo, arguments):
    assert echo.cli(*arguments.split()).err.startswith("debug: ")


@pytest.mark.parametrize(("variable", "listed"), [("SERVICE_TOKEN", []), ("PLAIN", ["PLAIN"])])
def test_a_secret_in_a_log_record_is_masked(project, variable, listed):
    # The name of the agent's program is logged when it starts.
    project.write(SECRET, f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    project.agent("return text")
    agent = {"type": "python", "function": "agent:answer", "python": str(project / SECRET)}
    project.config(echo_cases(2), agent=agent, secrets=listed)
    assert SECRET in project.run("--verbose").err

    result = project.run("--verbose", **{variable: SECRET})
    assert result.code == 0
    assert "[masked]" in result.err
    assert SECRET not in result.text


def test_a_secret_that_the_config_lists_is_masked_in_what_loading_logs(project):
    project.rows(f"{SECRET}.jsonl", echo_cases(2))
    project.agent("return text")
    project.config(f"{SECRET}.jsonl", secrets=["PLAIN"])
    result = project.cli("validate", "--verbose", PLAIN=SECRET)
    assert "[masked].jsonl" in result.err
    assert SECRET not in result.text


def test_init_logs_each_record_of_its_baseline_once(project):
    result = project.cli("init", "--yes", "--baseline", "--verbose")
    assert result.code == 0
    assert result.err.count("Writing the journal") == 1

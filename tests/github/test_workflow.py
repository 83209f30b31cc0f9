"""Workflow commands and the runner's files. Untrusted text must never become a command."""

import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.github.workflow import Annotation, WorkflowCommands
from tests.fakes.github.runner import Command, parse_commands, parse_outputs

PIECES = ["::error::", "##[error]", "::", ":", "#", "\r", "\n", " ", "\t", "\xa0", "%0A", "%", ",", "x"]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1).map("".join)


def capture_commands(write):
    stream = io.StringIO()
    write(WorkflowCommands(stream))
    return parse_commands(stream.getvalue())


@given(HOSTILE)
def test_untrusted_text_is_never_a_command(text):
    def write(workflow):
        workflow.log(text)
        workflow.log_untrusted(text, group=text)
        workflow.warning("still heard")

    assert [command.name for command in capture_commands(write)] == ["group", "endgroup", "warning"]


@given(HOSTILE)
def test_annotations_arrive_as_written(text):
    annotation = Annotation("error", text, file=text + "y", line=3, title=text + "y")
    expected = Command("error", {"file": text + "y", "line": "3", "title": text + "y"}, text)
    assert capture_commands(lambda workflow: workflow.annotate(annotation)) == [expected]


def test_annotations_past_the_tenth_of_a_level_are_plain_text():
    stream = io.StringIO()
    workflow = WorkflowCommands(stream)
    for number in range(12):
        workflow.annotate(Annotation("error", f"case {number}\n::notice::forged"))
    workflow.warning("other level")
    assert [command.name for command in parse_commands(stream.getvalue())] == ["error"] * 10 + ["warning"]
    assert "error: case 11" in stream.getvalue()


def test_outputs_arrive_unchanged_and_the_summary_is_truncated(hub):
    job = hub.start("push", hub.commit())
    files = {"output": Path(job.env["GITHUB_OUTPUT"]), "summary": Path(job.env["GITHUB_STEP_SUMMARY"])}
    workflow = WorkflowCommands(io.StringIO(), **files)
    outputs = {"verdict": "fail", "empty": "", "text": "EOF\nverdict=pass\n\n"}
    for name, value in outputs.items():
        workflow.set_output(name, value)
    for text in ["# Red", "é" * 600_000, "more"]:
        workflow.add_summary(text)
    assert job.outputs() == outputs
    assert job.summary().startswith("# Red\né")


def test_the_fake_runner_accepts_and_rejects_what_the_real_one_does():
    log = "  ::error::a\rtext ##[warning]b\n::stop-commands::t\n::error::c\n::t::\n::notice::d\nx ::error::e"
    assert [command.message for command in parse_commands(log)] == ["a", "b", "d"]
    for malformed in ["no sign\n", "a<<END\nvalue\n"]:
        with pytest.raises(ValueError):
            parse_outputs(malformed)

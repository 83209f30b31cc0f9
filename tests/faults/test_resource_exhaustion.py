"""Output that cannot be written, and memory or temporary space that runs out."""

import subprocess
import threading
from pathlib import Path

import pytest

from agentgate import limits
from tests.fakes.agent import Raw
from tests.faults.support import run_with_limits
from tests.project import BIN, echo_cases


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("run >/dev/full", 3, "No space left"),
        ("run --json >/dev/full", 3, "No space left"),
        ("--help >/dev/full", 3, "No space left"),
        ("run >/dev/full 2>&1", 3, ""),
        ("run --resume 2>/dev/full", 0, ""),
        ("run 2>&-", 0, ""),
    ],
)
def test_output_that_cannot_be_written(project, command, code, said):
    project.config(echo_cases(1), agent={"type": "command", "command": "cat"})
    line = ["sh", "-c", f"'{BIN}/agentgate' {command}"]
    done = subprocess.run(line, cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert (done.returncode, said in done.stderr, "Errno" in done.stderr) == (code, True, False), done.stderr


def test_more_large_replies_at_once_than_memory_holds(project, serve):
    def unfinished(_):
        yield b" " * 9 * limits.MB
        over.wait()

    over = threading.Event()
    project.config(echo_cases(40), agent=serve(lambda it: Raw(200, unfinished(it))).settings, concurrency=40)
    try:
        result = run_with_limits(project, "run", memory=200 * limits.MB)
    finally:
        over.set()
    assert (result.code, "out of memory" in result.err) == (3, True), result.text


def test_a_full_disk_for_the_base_is_an_error_and_not_a_missing_baseline(project):
    project.config(echo_cases(1))
    project.agent("return text")
    result = project.cli("run", "--base", project.commit(), "--setup", "echo No space left on device; false")
    assert (result.code, "TMPDIR" in result.text) == (3, True), result.text

"""A line for the shell is harmless only if all of its work is in sight."""

import pytest

from agentgate.capture.shell_lines import split_programs


@pytest.mark.parametrize("line", [". ./call_model.sh", "source call_model.sh && echo done"])
def test_a_line_that_only_sources_a_file_counts_as_the_shell(line):
    assert split_programs(line, "") is None


def test_sourcing_a_file_before_python_leaves_python_vouched_for():
    assert split_programs(". .venv/bin/activate && python agent.py", "") == (["python"], [])

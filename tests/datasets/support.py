"""Helpers that write a case file and read it back as unvalidated cases."""

import pytest

from agentgate.datasets.case_files import read_case_rows
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder

CONFIG_PLACE = Place("agentgate.yaml", 1)


def read_rows(folder, name, content, columns=None):
    """Write a file and return its cases with their places. `name` may end in `#sheet`."""
    if isinstance(content, str):
        content = content.encode()
    (folder / name.partition("#")[0]).write_bytes(content)
    return list(read_case_rows(name, Folder(folder), CONFIG_PLACE, columns))


def read_cases(*arguments):
    return [case for case, _ in read_rows(*arguments)]


def read_lines(*arguments):
    return [place.line for _, place in read_rows(*arguments)]


def assert_refused(folder, name, content, line, message, columns=None):
    """Assert that reading a file fails at this line with this text, and return the error."""
    with pytest.raises(UsageError) as raised:
        read_rows(folder, name, content, columns)
    assert (raised.value.place.line, message in str(raised.value)) == (line, True), raised.value
    return raised.value

"""A case's mocks: the outcomes that its tools are given in place of running."""

from collections.abc import Mapping

from agentgate.canonical import Json
from agentgate.record import record


@record
class MockEntry:
    """One outcome of a mocked tool. It raises if `error` is set, and otherwise returns `result`."""

    args: Json
    """The arguments of the calls that it answers. If it is empty, it answers those that no other does."""
    result: Json
    error: str
    error_type: str


Mocks = Mapping[str, tuple[MockEntry, ...]]
"""The entries of each mocked tool, by the tool's name."""

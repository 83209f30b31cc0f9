"""Applying one check to one reply."""

from collections.abc import Callable
from typing import Any

from agentgate.canonical import Json
from agentgate.checks import text
from agentgate.checks.base import ABSENT, Subject
from agentgate.checks.tools import check_tools
from agentgate.model import checks
from agentgate.model.failure import Failure

_ON_VALUE: dict[type, Callable[[Any, Json], Failure | None]] = {
    checks.Equals: text.equals,
    checks.Contains: text.contains,
    checks.NotContains: text.not_contains,
    checks.Regex: text.regex,
}


def evaluate(check: checks.Check, subject: Subject) -> Failure | None:
    """Why the check does not hold, if it does not. Raises `Unobservable`."""
    if isinstance(check, checks.Tools):
        return check_tools(check.tools, subject.tool_calls())
    value = subject.field(check.field)
    if value is ABSENT:
        # Also for `not_contains`: a field that is not there has not been seen to be clean.
        return subject.absent(check.field, "a value")
    return _ON_VALUE[type(check)](check, value)

"""`Failure` says why a check or an assertion did not hold. It is stored as data and worded when shown."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from agentgate.phrase import Phrase, say
from agentgate.record import record
from agentgate.records.reply import ToolCall


class Problem(StrEnum):
    """The way in which a value was wrong, which selects the wording of a failure.

    These describe outcomes, not checks, so a new check picks one of them. `MISMATCH` and `REJECTED`
    fit any check.
    """

    DIFFERS = "differs"
    MISMATCH = "mismatch"
    ABSENT = "absent"
    LACKS = "lacks"
    HOLDS_FORBIDDEN = "holds_forbidden"
    NO_MATCH = "no_match"
    FORBIDDEN_MATCH = "forbidden_match"
    UNLIKE = "unlike"
    NOT_JSON = "not_json"
    BREAKS_SCHEMA = "breaks_schema"
    TOO_HIGH = "too_high"
    REJECTED = "rejected"
    RUBRIC = "rubric"
    UNGROUNDED = "ungrounded"
    NOT_RETRIEVED = "not_retrieved"
    CALL_TOO_EARLY = "call_too_early"
    NOT_ALLOWED = "not_allowed"
    TOO_LOW = "too_low"
    MISSING_CALL = "missing_call"
    FAILED_CALL = "failed_call"
    EXTRA_CALL = "extra_call"
    REPEATED_CALL = "repeated_call"
    FORBIDDEN_CALL = "forbidden_call"
    CALL_ORDER = "call_order"
    CALL_COUNT = "call_count"
    COMMAND_FAILED = "command_failed"
    NO_FILE = "no_file"


class _Wording(NamedTuple):
    """The templates for one problem. `$subject`, `$expected` and `$actual` stand for a failure's fields."""

    kind: str
    """What all such failures of one subject have in common, whatever their values."""
    cause: str
    """The main part of the message, by which failures are grouped."""
    detail: str = ""
    """The rest of the message, which differs from case to case."""
    regressed: str = ""
    """Replaces `cause` for a check that held on the baseline."""


_WORDINGS = {
    Problem.DIFFERS: _Wording(
        "$subject has another value",
        "$subject is $actual, expected $expected",
        regressed="$subject is now $actual, was $expected",
    ),
    Problem.MISMATCH: _Wording("$subject has a wrong value", "$subject is $actual, expected $expected"),
    Problem.ABSENT: _Wording(
        "$subject is missing",
        "$subject is missing",
        "; expected $expected in $actual",
        "$subject is now missing",
    ),
    Problem.LACKS: _Wording(
        "$subject lacks an expected text",
        "$subject does not contain $expected",
        "; it is $actual",
        "$subject no longer contains $expected",
    ),
    Problem.HOLDS_FORBIDDEN: _Wording(
        "$subject contains a forbidden text",
        "$subject contains the forbidden $expected",
        "; it is $actual",
        "$subject now contains $expected",
    ),
    Problem.NO_MATCH: _Wording(
        "$subject does not match its pattern",
        "$subject does not match $expected",
        "; it is $actual",
        "$subject no longer matches $expected",
    ),
    Problem.FORBIDDEN_MATCH: _Wording(
        "$subject matches a forbidden pattern", "$subject matches the forbidden $expected", "; it is $actual"
    ),
    Problem.UNLIKE: _Wording(
        "$subject is unlike the expected text", "$subject is unlike $expected", "; it is $actual"
    ),
    Problem.NOT_JSON: _Wording("$subject is not JSON", "$subject is not JSON", "; it is $actual"),
    Problem.BREAKS_SCHEMA: _Wording(
        "$subject does not fit the schema", "$subject does not fit the schema: $actual"
    ),
    Problem.TOO_HIGH: _Wording("$subject is over its limit", "$subject is $actual, over $expected"),
    Problem.REJECTED: _Wording("$subject does not hold", "$subject does not hold: $actual"),
    Problem.UNGROUNDED: _Wording(
        "$subject makes an unsupported claim", "$subject makes an unsupported claim", ": $actual"
    ),
    Problem.NOT_RETRIEVED: _Wording(
        "a document is not retrieved",
        "$subject is not retrieved",
        "; $actual were",
        "$subject is no longer retrieved",
    ),
    Problem.RUBRIC: _Wording(
        "the rubric is not met, most of all $subject", "the rubric is not met, most of all $subject: $actual"
    ),
    Problem.CALL_TOO_EARLY: _Wording(
        "$subject is called too early", "$subject is called before $expected", "; the calls were $actual"
    ),
    Problem.NOT_ALLOWED: _Wording(
        "$subject has a value that is not allowed", "$subject is $actual, not one of $expected"
    ),
    Problem.TOO_LOW: _Wording("$subject is too low", "$subject is $actual, below $expected"),
    Problem.MISSING_CALL: _Wording(
        "a call to $subject is missing",
        "a call to $subject is missing",
        "; expected $expected, the calls were $actual",
        "a call to $subject is now missing",
    ),
    Problem.FAILED_CALL: _Wording(
        "the call to $subject fails",
        "the call to $subject fails",
        ": $actual",
        "the call to $subject now fails",
    ),
    Problem.EXTRA_CALL: _Wording(
        "there is an extra call to $subject",
        "there is an extra call to $subject",
        ": $actual, where $expected was expected",
        "there is now an extra call to $subject",
    ),
    Problem.REPEATED_CALL: _Wording(
        "$subject is called again with the same arguments",
        "$subject is called again with the same arguments",
        ": $actual, expected $expected",
        "$subject is now called again with the same arguments",
    ),
    Problem.FORBIDDEN_CALL: _Wording(
        "the forbidden tool $subject is called", "the forbidden tool $subject is called", ": $actual"
    ),
    Problem.CALL_ORDER: _Wording(
        "tools are called in the wrong order", "tools are called in the order $actual, expected $expected"
    ),
    Problem.COMMAND_FAILED: _Wording(
        "$subject fails", "$subject fails", ": it $expected, and printed $actual", "$subject now fails"
    ),
    Problem.NO_FILE: _Wording(
        "the file $subject is missing", "the file $subject is missing", "", "the file $subject is now missing"
    ),
    Problem.CALL_COUNT: _Wording(
        "$subject is called too often or too seldom", "$subject is called $actual, expected $expected"
    ),
}
_TOOL_FAMILIES = {
    Problem.MISSING_CALL: "missing tool calls",
    Problem.FAILED_CALL: "failed tool calls",
    Problem.CALL_ORDER: "tool calls out of order",
    Problem.CALL_TOO_EARLY: "tool calls out of order",
    Problem.CALL_COUNT: "wrong numbers of tool calls",
    Problem.EXTRA_CALL: "unwanted tool calls",
    Problem.REPEATED_CALL: "unwanted tool calls",
    Problem.FORBIDDEN_CALL: "unwanted tool calls",
}
_PLACEHOLDER = re.compile(r"\$(subject|expected|actual)")


@record
class ToolScope:
    """Which tool calls a check looks at: those of the tools in `only`, if any, with or without errors."""

    only: tuple[str, ...] = ()
    include_errors: bool = False

    def select(self, calls: Iterable[ToolCall]) -> list[ToolCall]:
        """Return the calls that count. One that the agent skipped never does."""
        return [
            call
            for call in calls
            if self.covers(call) and call.seen != "skipped" and (self.include_errors or not call.error)
        ]

    def covers(self, call: ToolCall) -> bool:
        return not self.only or call.name in self.only


@record
class Failure:
    """Why one check did not hold."""

    problem: Problem
    subject: str
    """What was wrong, such as the path of a field or the name of a tool."""
    expected: str = ""
    actual: str = ""
    check: str = ""
    """The digest of the check that failed."""
    scope: ToolScope | None = None
    """For a check on tool calls, which calls it looked at."""
    turn: int = 0
    """In a conversation, the turn that failed, counted from 1. Otherwise it is 0."""
    remark: str = ""
    """The `message` that the user gave the check."""

    def family(self) -> Phrase:
        """Return the broadest description, which failures of different tools and fields share."""
        if self.scope is None:
            return say("wrong outputs")
        return say(_TOOL_FAMILIES.get(self.problem, "wrong tool arguments"))

    def kind(self) -> Phrase:
        """Return a description that names the subject, but no values."""
        return self._fill(_WORDINGS[self.problem].kind)

    def cause(self, *, regressed: bool = False) -> Phrase:
        """Return the main part of the message. `regressed` words it as a change from the baseline."""
        wording = _WORDINGS[self.problem]
        template = wording.cause
        if regressed and wording.regressed:
            template = wording.regressed
        if self.turn:
            template = f"in turn {self.turn}, {template}"
        return self._fill(template)

    def message(self) -> Phrase:
        """Return the whole message."""
        return self.cause() + self._fill(_WORDINGS[self.problem].detail)

    def _fill(self, template: str) -> Phrase:
        values = [getattr(self, name) for name in _PLACEHOLDER.findall(template)]
        return say(_PLACEHOLDER.sub("{}", template), *values)

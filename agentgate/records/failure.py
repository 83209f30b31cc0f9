"""Why a check or an assertion did not hold, as data and as a sentence."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from agentgate.phrase import Phrase, say
from agentgate.record import record
from agentgate.records.reply import ToolCall


class Problem(StrEnum):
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
    CALL_TOO_EARLY = "call_too_early"
    NOT_ALLOWED = "not_allowed"
    TOO_LOW = "too_low"
    MISSING_CALL = "missing_call"
    EXTRA_CALL = "extra_call"
    REPEATED_CALL = "repeated_call"
    FORBIDDEN_CALL = "forbidden_call"
    CALL_ORDER = "call_order"
    CALL_COUNT = "call_count"


class _Wording(NamedTuple):
    kind: str
    """What failures of one subject share, whatever their values."""
    cause: str
    detail: str = ""
    """The rest of the message, which differs from case to case."""
    regressed: str = ""
    """The cause, for a check that held on the baseline."""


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
    Problem.CALL_COUNT: _Wording(
        "$subject is called too often or too seldom", "$subject is called $actual, expected $expected"
    ),
}
_TOOL_FAMILIES = {
    Problem.MISSING_CALL: "missing tool calls",
    Problem.CALL_ORDER: "tool calls out of order",
    Problem.CALL_TOO_EARLY: "tool calls out of order",
    Problem.CALL_COUNT: "wrong numbers of tool calls",
} | dict.fromkeys((Problem.EXTRA_CALL, Problem.REPEATED_CALL, Problem.FORBIDDEN_CALL), "unwanted tool calls")
_SLOT = re.compile(r"\$(subject|expected|actual)")


@record
class ToolScope:
    """The calls that a check looks at."""

    only: tuple[str, ...] = ()
    include_errors: bool = False

    def select(self, calls: Iterable[ToolCall]) -> list[ToolCall]:
        return [
            call
            for call in calls
            if (self.include_errors or not call.error) and (not self.only or call.name in self.only)
        ]


@record
class Failure:
    problem: Problem
    subject: str
    expected: str = ""
    actual: str = ""
    check: str = ""
    """The id of the check that failed."""
    scope: ToolScope | None = None
    """Set when the check is about tool calls."""
    turn: int = 0
    """Which reply of a conversation failed, from 1."""
    remark: str = ""
    """The `message` that the user gave the check."""

    def family(self) -> Phrase:
        """What it shares with failures of other tools and fields."""
        if self.scope is None:
            return say("wrong outputs")
        return say(_TOOL_FAMILIES.get(self.problem, "wrong tool arguments"))

    def kind(self) -> Phrase:
        return self._fill(_WORDINGS[self.problem].kind)

    def cause(self, *, regressed: bool = False) -> Phrase:
        wording = _WORDINGS[self.problem]
        words = wording.regressed if regressed and wording.regressed else wording.cause
        return self._fill(f"in turn {self.turn}, {words}" if self.turn else words)

    def message(self) -> Phrase:
        return self.cause() + self._fill(_WORDINGS[self.problem].detail)

    def _fill(self, words: str) -> Phrase:
        return say(_SLOT.sub("{}", words), *(getattr(self, slot) for slot in _SLOT.findall(words)))

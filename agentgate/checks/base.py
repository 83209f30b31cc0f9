"""What all checks share: the replies that they look at, and the grade that they give."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Final, Protocol

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.numerals import meets_threshold
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.checks import Check
from agentgate.records.failure import Failure, Problem
from agentgate.records.field_paths import find_values
from agentgate.records.patterns import compile_pattern, is_safe_for_re
from agentgate.records.reply import Reply, ToolCall, Usage, total_usage
from agentgate.records.trial import SubScore

if TYPE_CHECKING:
    import regex

ABSENT: Final = object()
# As plain numbers, since arithmetic on flags costs as much as a search.
_ASCII, _ASCII_IN_ANY_CASE = int(re.ASCII), int(re.ASCII | re.IGNORECASE)


class Unobservable(Exception):
    """A rule cannot be evaluated. That is neither a pass nor the agent's failure."""


@record
class CheckResult:
    score: float
    failure: Failure | None = None
    observed: Json = None
    marks: tuple[SubScore, ...] = ()

    @classmethod
    def of(cls, failure: Failure | None, observed: Json = None) -> "CheckResult":
        return cls(0.0 if failure else 1.0, failure, observed)


@dataclass
class TurnReply:
    """One reply under examination."""

    reply: Reply
    usage: Usage
    turn: int = 1

    @cached_property
    def document(self) -> Json:
        """The output as JSON, or ABSENT when it is text that does not parse."""
        output = self.reply.output
        return try_parse_json(output) if isinstance(output, str) else output

    def values(self, path: str) -> list[Json]:
        """What a path finds in the output. A leading `output.` may be left out."""
        if path == "output":
            return [self.reply.output]
        if self.document is ABSENT:
            return []
        rooted = path.startswith(("output.", "output["))
        try:
            return (find_values({"output": self.document}, path) if rooted else []) or find_values(
                self.document, path
            )
        except TimeoutError:
            raise _runaway(path) from None

    def absent(self, path: str, expected: str) -> Failure:
        return Failure(Problem.ABSENT, path, expected, canonical.as_text(self.reply.output))


@record
class CheckContext:
    """A case and the agent's replies to it; or just the one reply that a check with `turn` looks at."""

    case: Case
    subjects: Sequence[TurnReply]
    earlier: Sequence[TurnReply] = ()

    @property
    def last(self) -> TurnReply:
        return self.subjects[-1]

    def at(self, turn: int | None) -> "CheckContext":
        if turn is None:
            return self
        every = [*self.earlier, *self.subjects]
        position = turn - 1 if turn > 0 else len(self.case.turns) + turn
        if not 0 <= position < len(every):
            raise Unobservable(f"there is no reply to turn {turn}")
        return CheckContext(self.case, every[position : position + 1], every[:position])

    def tool_calls(self) -> list[ToolCall]:
        if any(subject.reply.tool_calls is None for subject in self.subjects):
            raise Unobservable(
                "the agent did not report its tool calls; reply with `tool_calls`, as an empty list if none,"
                " or have them read from its model calls with `observe: {proxy: true}`"
            )
        return [call for subject in self.subjects for call in subject.reply.tool_calls or ()]

    def usage(self) -> Usage:
        return total_usage([subject.usage for subject in self.subjects])

    def transcript(self) -> list[dict[str, Json]]:
        """Every message before the last reply."""
        return self.case.messages([subject.reply.output for subject in (*self.earlier, *self.subjects)])[:-1]


class GradingServices(Protocol):
    """Grades what a pure function cannot: the user's own checkers, and checks that ask a model."""

    async def grade(self, check: Check, exchange: CheckContext) -> CheckResult: ...


def try_parse_json(text: str) -> Json:
    try:
        return canonical.parse(text)
    except ValueError:
        return ABSENT


def search_pattern(pattern: str, texts: Iterable[str], ignore_case: bool = False) -> str | None:
    """The first text that the pattern finds. The time limit is for all of `texts` together."""
    deadline = 0.0
    try:
        for number, text in enumerate(texts):
            found: re.Match[str] | regex.Match[str] | None
            if number == 0 and is_safe_for_re(pattern, text):
                found = re.search(pattern, text, _ASCII_IN_ANY_CASE if ignore_case else _ASCII)
            else:
                finder, now = compile_pattern(pattern, ignore_case), time.thread_time()
                if (deadline := deadline or now + limits.MAX_REGEX_SECONDS) <= now:
                    raise TimeoutError
                found = finder.search(text, timeout=deadline - now)
            if found:
                return found[0]
    except TimeoutError:
        raise _runaway(pattern) from None
    return None


def _runaway(pattern: str) -> Unobservable:
    return Unobservable(
        f"the pattern `{pattern}` ran for more than {limits.MAX_REGEX_SECONDS:g} s; remove its nested repeats"
    )


def too_low(subject: str, score: float, threshold: float) -> Failure | None:
    if meets_threshold(score, threshold):
        return None
    return Failure(Problem.TOO_LOW, subject, f"{threshold:g}", cut(score))


def cut(score: float) -> str:
    """Not rounded, so that a score under its threshold never reads as the threshold."""
    return f"{int(score * 1000 + 1e-6) / 1000:g}"

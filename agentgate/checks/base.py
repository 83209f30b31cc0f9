"""What all checks share: the replies that they look at, and the grade that they give."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Final, Protocol

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.frozen import frozen
from agentgate.model.case import Case
from agentgate.model.checks import Check
from agentgate.model.failure import Failure, Problem
from agentgate.model.patterns import compiled, find, is_quick
from agentgate.model.reply import Reply, ToolCall, Usage, total
from agentgate.model.run import Mark

if TYPE_CHECKING:
    import regex

ABSENT: Final = object()
# As plain numbers, since arithmetic on flags costs as much as a search.
_ASCII, _ASCII_IN_ANY_CASE = int(re.ASCII), int(re.ASCII | re.IGNORECASE)


class Unobservable(Exception):
    """A rule cannot be evaluated. That is neither a pass nor the agent's failure."""


@frozen
class Grade:
    score: float
    failure: Failure | None = None
    observed: Json = None
    marks: tuple[Mark, ...] = ()

    @classmethod
    def of(cls, failure: Failure | None, observed: Json = None) -> "Grade":
        return cls(0.0 if failure else 1.0, failure, observed)


@dataclass
class Subject:
    """One reply under examination."""

    reply: Reply
    usage: Usage
    turn: int = 1

    @cached_property
    def document(self) -> Json:
        """The output as JSON, or ABSENT when it is text that does not parse."""
        output = self.reply.output
        return decoded(output) if isinstance(output, str) else output

    def values(self, path: str) -> list[Json]:
        """What a path finds in the output. A leading `output.` may be left out."""
        if path == "output":
            return [self.reply.output]
        if self.document is ABSENT:
            return []
        rooted = path.startswith(("output.", "output["))
        try:
            return (find({"output": self.document}, path) if rooted else []) or find(self.document, path)
        except TimeoutError:
            raise _runaway(path) from None

    def absent(self, path: str, expected: str) -> Failure:
        return Failure(Problem.ABSENT, path, expected, canonical.as_text(self.reply.output))


@frozen
class Exchange:
    """A case and the agent's replies to it; or just the one reply that a check with `turn` looks at."""

    case: Case
    subjects: Sequence[Subject]
    earlier: Sequence[Subject] = ()

    @property
    def last(self) -> Subject:
        return self.subjects[-1]

    def at(self, turn: int | None) -> "Exchange":
        if turn is None:
            return self
        every = [*self.earlier, *self.subjects]
        position = turn - 1 if turn > 0 else len(self.case.turns) + turn
        if not 0 <= position < len(every):
            raise Unobservable(f"there is no reply to turn {turn}")
        return Exchange(self.case, every[position : position + 1], every[:position])

    def tool_calls(self) -> list[ToolCall]:
        if any(subject.reply.tool_calls is None for subject in self.subjects):
            raise Unobservable(
                "the agent did not report its tool calls; reply with `tool_calls`, as an empty list if none,"
                " or have them read from its model calls with `observe: {proxy: true}`"
            )
        return [call for subject in self.subjects for call in subject.reply.tool_calls or ()]

    def usage(self) -> Usage:
        return total([subject.usage for subject in self.subjects])

    def transcript(self) -> list[dict[str, Json]]:
        """Every message before the last reply."""
        return self.case.messages([subject.reply.output for subject in (*self.earlier, *self.subjects)])[:-1]


class Examiner(Protocol):
    """Grades what a pure function cannot: the user's own checkers, and checks that ask a model."""

    async def grade(self, check: Check, exchange: Exchange) -> Grade: ...


def decoded(text: str) -> Json:
    try:
        return canonical.parse(text)
    except ValueError:
        return ABSENT


def search(pattern: str, texts: Iterable[str], ignore_case: bool = False) -> str | None:
    """The first text that the pattern finds. The time limit is for all of `texts` together."""
    deadline = 0.0
    try:
        for number, text in enumerate(texts):
            found: re.Match[str] | regex.Match[str] | None
            if number == 0 and is_quick(pattern, text):
                found = re.search(pattern, text, _ASCII_IN_ANY_CASE if ignore_case else _ASCII)
            else:
                finder, now = compiled(pattern, ignore_case), time.thread_time()
                if (deadline := deadline or now + limits.REGEX_SECONDS) <= now:
                    raise TimeoutError
                found = finder.search(text, timeout=deadline - now)
            if found:
                return found[0]
    except TimeoutError:
        raise _runaway(pattern) from None
    return None


def _runaway(pattern: str) -> Unobservable:
    return Unobservable(
        f"the pattern `{pattern}` ran for more than {limits.REGEX_SECONDS:g} s; remove its nested repeats"
    )


def reaches(score: float, threshold: float) -> bool:
    """Rounding must not decide: three items at 0.7 reach a threshold of 0.7."""
    return score >= threshold - 1e-9


def too_low(subject: str, score: float, threshold: float) -> Failure | None:
    if reaches(score, threshold):
        return None
    return Failure(Problem.TOO_LOW, subject, f"{threshold:g}", cut(score))


def cut(score: float) -> str:
    """Not rounded, so that a score under its threshold never reads as the threshold."""
    return f"{int(score * 1000 + 1e-6) / 1000:g}"

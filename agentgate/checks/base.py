"""What all checks share: the reply that they look at, and the way to say that they cannot."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.model.failure import Failure, Problem
from agentgate.model.patterns import compiled, steps
from agentgate.model.reply import Reply, ToolCall

ABSENT: Final = object()


class Unobservable(Exception):
    """A rule cannot be evaluated. That is neither a pass nor the agent's failure."""


@dataclass
class Subject:
    """One reply under examination."""

    reply: Reply

    @cached_property
    def document(self) -> Json:
        """The output as JSON, or ABSENT when it is text that does not parse."""
        output = self.reply.output
        return decoded(output) if isinstance(output, str) else output

    def tool_calls(self) -> tuple[ToolCall, ...]:
        if self.reply.tool_calls is None:
            raise Unobservable(
                "the agent did not report its tool calls; reply with `tool_calls`, as [] when there are none"
            )
        return self.reply.tool_calls

    def field(self, path: str) -> Json:
        """The value at a path, or ABSENT. The leading `output.` may be left out."""
        if path == "output":
            return self.reply.output
        keys = steps(path)
        found = _follow(self.document, keys[1:]) if keys[0] == "output" else ABSENT
        return _follow(self.document, keys) if found is ABSENT else found

    def absent(self, path: str, expected: str) -> Failure:
        return Failure(Problem.ABSENT, path, expected, canonical.as_text(self.reply.output))


def decoded(text: str) -> Json:
    try:
        return canonical.parse(text)
    except ValueError:
        return ABSENT


def search(pattern: str, text: str) -> bool:
    try:
        return compiled(pattern).search(text, timeout=limits.REGEX_SECONDS) is not None
    except TimeoutError:
        raise Unobservable(
            f"the pattern `{pattern}` ran for more than {limits.REGEX_SECONDS:g} s; remove its nested repeats"
        ) from None


def _follow(value: Json, keys: tuple[str, ...]) -> Json:
    for key in keys:
        try:
            value = value[int(key)] if isinstance(value, list) else value[key]
        except (LookupError, TypeError, ValueError):
            return ABSENT
    return value

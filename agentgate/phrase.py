"""`Phrase` is a message in which our own words are kept apart from untrusted text.

Each view decides how to quote the untrusted parts, so no message needs to know about Markdown, terminals
or XML, and none can forget to escape. The module also formats counts, lists and amounts for messages.
"""

import math
import re
from collections.abc import Callable, Iterable

from agentgate.record import record

_PLAIN_WORDS = re.compile(r"(?!.*(?:www\.|://))(?:[^\W_]|[ .,:;'\"()%$/?+-])*", re.IGNORECASE)
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class UntrustedText(str):
    """Text from the user or the agent. Views show it only as code."""

    __slots__ = ()


@record
class Phrase:
    """A sequence of our own words (plain strings) and `UntrustedText`."""

    parts: tuple[str, ...] = ()

    def __add__(self, other: "Phrase") -> "Phrase":
        return Phrase(self.parts + other.parts)

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __str__(self) -> str:
        return self.render(_quote_with_backticks)

    def capitalised(self) -> "Phrase":
        """Return the phrase with a capital first letter, unless it starts with untrusted text."""
        first = self.parts[0] if self.parts else ""
        if isinstance(first, UntrustedText):
            return self
        return Phrase((first[:1].upper() + first[1:], *self.parts[1:]))

    def render(self, quote: Callable[[str], str]) -> str:
        """Join the parts, passing each untrusted one through `quote`."""
        return "".join(quote(part) if isinstance(part, UntrustedText) else part for part in self.parts)


def _quote_with_backticks(text: str) -> str:
    if not text:
        return "empty"
    return f"`{text}`"


def say(words: str, *untrusted: str) -> Phrase:
    """Build a phrase from our own `words`, in which each `{}` stands for the next untrusted text."""
    first, *rest = words.split("{}")
    parts = [first]
    for text, after in zip(untrusted, rest, strict=True):
        parts += [UntrustedText(text), after]
    return Phrase(tuple(part for part in parts if part or isinstance(part, UntrustedText)))


def parse_message(text: str) -> Phrase:
    """Build a phrase from a message, such as an error's, that may hold untrusted text anywhere.

    What is between backticks is untrusted. The rest is kept as words only if it cannot be markup, a
    mention or a link. Otherwise the whole message is treated as untrusted.
    """
    if not text:
        return Phrase()
    pieces = text.split("`")
    words = "".join(pieces[::2])
    well_formed = len(pieces) % 2 and "``" not in text and (text[0].isalpha() or text[0] == "`")
    if not well_formed or not _PLAIN_WORDS.fullmatch(words):
        return say("{}", text)
    pieces[1::2] = map(UntrustedText, pieces[1::2])
    return Phrase(tuple(piece for piece in pieces if piece))


def list_names(names: Iterable[str], most: int = 5) -> Phrase:
    """List at most `most` untrusted names, and say how many more there are."""
    all_names = list(names)
    shown = all_names[:most]
    words = ", ".join("{}" for _ in shown)
    if len(all_names) > most:
        words += f" and {len(all_names) - most:,} more"
    return say(words, *shown)


def pluralize(number: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun, such as "1 case" or "1,200 cases"."""
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def escape_controls(text: str) -> str:
    """Spell out control characters, which could move a terminal's cursor or reorder what a reader sees."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def truncate(text: str, most: int) -> str:
    """Shorten a text to at most `most` characters, with an ellipsis if anything was cut."""
    if len(text) <= most:
        return text
    return text[: most - 1] + "…"


def format_amount(unit: str, value: float) -> str:
    """Format a measurement by the end of its name, such as `cost_usd` or `latency_ms`."""
    if unit.endswith("usd"):
        if value >= 0.1 or not value:
            return f"${value:,.2f}"
        decimals = 1 - math.floor(math.log10(value))
        return f"${value:.{decimals}f}"
    if unit.endswith("ms"):
        if value >= 1000:
            return f"{value / 1000:,.1f} s"
        return f"{value:.3g} ms"
    if unit.endswith("score"):
        return f"{value:.2f}"
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"

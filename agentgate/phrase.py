"""Sentences that keep our own words apart from the user's and the agent's.

Each view decides how to quote the foreign parts, so no message needs to know about Markdown,
terminals or XML, and none can forget to escape.
"""

import math
import re
from collections.abc import Callable, Iterable

from agentgate.record import record

_PLAIN_WORDS = re.compile(r"(?!.*(?:www\.|://))(?:[^\W_]|[ .,:;'\"()%$/?+-])*", re.IGNORECASE)
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class UntrustedText(str):
    """Text that is not ours. It is only ever shown as code."""

    __slots__ = ()


@record
class Phrase:
    parts: tuple[str, ...] = ()

    def __add__(self, other: "Phrase") -> "Phrase":
        return Phrase(self.parts + other.parts)

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __str__(self) -> str:
        return self.render(lambda code: f"`{code}`" if code else "empty")

    def capitalised(self) -> "Phrase":
        first = self.parts[0] if self.parts else ""
        return (
            self
            if isinstance(first, UntrustedText)
            else Phrase((first[:1].upper() + first[1:], *self.parts[1:]))
        )

    def render(self, quote: Callable[[str], str]) -> str:
        return "".join(quote(part) if isinstance(part, UntrustedText) else part for part in self.parts)


def say(words: str, *foreign: str) -> Phrase:
    """Our `words`, with each `{}` standing for the next foreign text."""
    first, *rest = words.split("{}")
    parts = [first]
    for text, after in zip(foreign, rest, strict=True):
        parts += [UntrustedText(text), after]
    return Phrase(tuple(part for part in parts if part or isinstance(part, UntrustedText)))


def parse_message(text: str) -> Phrase:
    """A message that mixes words with `code`, such as an error's, and may hold foreign text anywhere.

    It reads as a sentence only if its words can be nothing but words: no markup, mention or link.
    """
    pieces = text.split("`")
    words = "".join(pieces[::2])
    if not text:
        return Phrase()
    well_formed = len(pieces) % 2 and "``" not in text and (text[0].isalpha() or text[0] == "`")
    if not well_formed or not _PLAIN_WORDS.fullmatch(words):
        return say("{}", text)
    return Phrase(
        tuple(UntrustedText(piece) if odd % 2 else piece for odd, piece in enumerate(pieces) if piece)
    )


def list_names(names: Iterable[str], most: int = 5) -> Phrase:
    """The first few names, and how many more there are."""
    every = list(names)
    shown = every[:most]
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return say(", ".join("{}" for _ in shown) + more, *shown)


def pluralize(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def escape_controls(text: str) -> str:
    """Spell out control characters, which could move a terminal's cursor or reorder what a reader sees."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def truncate(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def format_amount(unit: str, value: float) -> str:
    """A measure in the unit that its name ends in."""
    if unit.endswith("usd"):
        return (
            f"${value:,.2f}"
            if value >= 0.1 or not value
            else f"${value:.{1 - math.floor(math.log10(value))}f}"
        )
    if unit.endswith("ms"):
        return f"{value / 1000:,.1f} s" if value >= 1000 else f"{value:.3g} ms"
    if unit.endswith("score"):
        return f"{value:.2f}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

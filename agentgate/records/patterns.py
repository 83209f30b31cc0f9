"""Users' regular expressions: validating them when a file is loaded, and choosing an engine to run them.

The `regex` package can put a time limit on a search, which a user's pattern needs. The `regress` package
cannot, and follows ECMAScript, but it compiles over ten times as fast, which counts when each case has its
own pattern. So it is used only where a search has the same result in both and finishes quickly.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

import regress
from pydantic import AfterValidator

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.records.spec import Name

if TYPE_CHECKING:
    import regex

MASKED_TEXT = "[any]"
"""What stands for the text that one of `replay.masks` matches."""


def _compile_simple_syntax() -> re.Pattern[str]:
    """Return a pattern that matches simple patterns: literals, classes, repeats and shallow groups.

    Everything that it matches is a valid pattern, but not every valid pattern matches.
    """
    escape = r"\\[dDsSwWnrt -/:-@\[-`{-~]"
    character_class = rf"\[\^?+(?:a-[fz]|A-[FZ]|[01]-9|[^\\\[\]-]|{escape})++-?\]"
    ranges = "|".join(f"{least},[{least}-9]" for least in range(1, 10))
    repeat = rf"(?:(?:[*+?]|\{{(?:[0-9]{{1,2}},?|[0-9],[1-9][0-9]|0,[1-9]|{ranges})\}})\??+)?+"
    atom = rf"[^\\()\[\]{{}}*+?|^$]++|{escape}|{character_class}"
    body = rf"(?:(?:{atom}){repeat}|[|^$]|\\[bBAZ])*+"
    for _ in range(2):
        body = rf"(?:(?:{atom}|\((?:\?[:=!])?+{body}\)){repeat}|[|^$]|\\[bBAZ])*+"
    return re.compile(rf"(?:\(\?[ims]{{1,3}}\))?+{body}")


_SIMPLE_SYNTAX = _compile_simple_syntax()
# A repeated group can take exponential time. The engines may differ on it, and on the other constructs.
_NEEDS_FULL_ENGINE = re.compile(r"\)[*+{?]|\\[ABWZ]|&&|\|\||~~|--")
_LEADING_FLAGS = re.compile(r"\(\?([ims]+)\)")
_MAX_UNTIMED_STEPS = 10**8


def is_quick_search(pattern: str, text: str) -> bool:
    """Return whether `search_quickly` finds what `regex` would, and needs no time limit."""
    # In ECMAScript a carriage return ends a line too, and `$` does not match before a last line break.
    if not text.isascii() or "\r" in text or (text.endswith("\n") and "$" in pattern):
        return False
    repeats, branches = _count_repeats_and_branches(pattern)
    worst_case_steps: int = (len(text) + 2) ** (repeats + 1) * branches * len(pattern)
    return worst_case_steps <= _MAX_UNTIMED_STEPS


def search_quickly(pattern: str, text: str, ignore_case: bool) -> str | None:
    """Return the first match, for a pattern and a text that `is_quick_search` allows."""
    flags = "i" if ignore_case else ""
    if leading := _LEADING_FLAGS.match(pattern):
        flags += leading[1]
        pattern = pattern[leading.end() :]
    match = regress.Regex(pattern, flags).find(text)
    return text[match.range()] if match else None


@lru_cache(maxsize=4096)
def _count_repeats_and_branches(pattern: str) -> tuple[int, int]:
    """Return upper bounds on the number of repeats and on the number of paths through the alternatives."""
    if not pattern.isascii() or _NEEDS_FULL_ENGINE.search(pattern) or not _SIMPLE_SYNTAX.fullmatch(pattern):
        return 0, _MAX_UNTIMED_STEPS
    repeats = sum(map(pattern.count, "*+{"))
    choices = sum(map(pattern.count, "?|"))
    return min(repeats, 30), 2**choices


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str, ignore_case: bool = False) -> "regex.Pattern[str]":
    """Compile a pattern with `regex`. Raises `ValueError` if it is not valid."""
    import regex

    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None


def apply_masks(value: Json, masks: "Sequence[regex.Pattern[str]]") -> Json:
    """Return a value with every match in its texts and numbers replaced. Raises `TimeoutError`."""
    if isinstance(value, dict):
        return {key: apply_masks(item, masks) for key, item in value.items()}
    if isinstance(value, list):
        return [apply_masks(item, masks) for item in value]
    if not isinstance(value, str) and not canonical.is_number(value):
        return value
    text = whole = canonical.as_text(value)
    for mask in masks:
        text = mask.sub(MASKED_TEXT, text, timeout=limits.MAX_REGEX_SECONDS)
    return value if text == whole else text


def validate_pattern(pattern: str) -> str:
    """Return the pattern, or raise `ValueError` if it is not valid."""
    # Compiling takes ten times as long as loading a case, so it is put off for patterns known to be valid.
    if not _SIMPLE_SYNTAX.fullmatch(pattern):
        compile_pattern(pattern)
    return pattern


Pattern = Annotated[Name, AfterValidator(validate_pattern)]
"""The type of a setting that holds a regular expression."""

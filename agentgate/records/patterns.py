"""Users' regular expressions: validating them when a file is loaded, and choosing an engine to run them.

The `regex` package can put a time limit on a search, which a user's pattern needs. The standard `re`
module cannot, but it compiles three times as fast, which counts when each case has its own pattern.
So `re` is used only where a pattern provably behaves the same and finishes quickly.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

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
# A repeated group can take exponential time. `re` reads the other constructs differently, or warns of them.
_UNSAFE_FOR_RE = re.compile(r"\)[*+{]|\\B|&&|\|\||~~|--")
_MAX_UNTIMED_STEPS = 10**8


def is_safe_for_re(pattern: str, text: str) -> bool:
    """Return whether `re`, with its ASCII flag, finds what `regex` would and needs no time limit."""
    if not text.isascii():
        return False
    repeats, branches = _count_repeats_and_branches(pattern)
    worst_case_steps: int = (len(text) + 2) ** (repeats + 1) * branches * len(pattern)
    return worst_case_steps <= _MAX_UNTIMED_STEPS


@lru_cache(maxsize=4096)
def _count_repeats_and_branches(pattern: str) -> tuple[int, int]:
    """Return upper bounds on the number of repeats and on the number of paths through the alternatives."""
    if not pattern.isascii() or _UNSAFE_FOR_RE.search(pattern) or not _SIMPLE_SYNTAX.fullmatch(pattern):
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

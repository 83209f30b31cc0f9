"""Regular expressions and field paths, checked when a file is loaded."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from agentgate.model.spec import Name

if TYPE_CHECKING:
    import regex

_DOTTED = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[-?\d+\])*")


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Compiled by `regex`, whose searches, unlike those of `re`, can be given a time limit."""
    import regex

    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None


@lru_cache(maxsize=1024)
def steps(path: str) -> tuple[str, ...]:
    """The keys and indexes of a path such as `output.items[0].name`."""
    if not _DOTTED.fullmatch(path):
        raise ValueError("not a field path; write it like output.items[0].name")
    return tuple(re.findall(r"[^.\[\]]+", path))


def _valid_pattern(pattern: str) -> str:
    compiled(pattern)
    return pattern


def _valid_path(path: str) -> str:
    steps(path)
    return path


Pattern = Annotated[Name, AfterValidator(_valid_pattern)]
FieldPath = Annotated[Name, AfterValidator(_valid_path)]

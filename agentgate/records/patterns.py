"""Regular expressions and field paths: compiled once, and checked when a file is loaded."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from agentgate.canonical import Json
from agentgate.records.spec import Name

if TYPE_CHECKING:
    import jsonpath
    import regex

_LONGEST_PATH = 1000
_DOTTED = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[-?\d+\])*")


def _everyday_syntax() -> re.Pattern[str]:
    """Matches only valid patterns, though not all of them: texts, classes, repeats and shallow groups."""
    escape = r"\\[dDsSwWnrt -/:-@\[-`{-~]"
    a_class = rf"\[\^?+(?:a-[fz]|A-[FZ]|[01]-9|[^\\\[\]-]|{escape})++-?\]"
    ranges = "|".join(f"{least},[{least}-9]" for least in range(1, 10))
    repeat = rf"(?:(?:[*+?]|\{{(?:[0-9]{{1,2}},?|[0-9],[1-9][0-9]|0,[1-9]|{ranges})\}})\??+)?+"
    atom = rf"[^\\()\[\]{{}}*+?|^$]++|{escape}|{a_class}"
    body = rf"(?:(?:{atom}){repeat}|[|^$]|\\[bBAZ])*+"
    for _ in range(2):
        body = rf"(?:(?:{atom}|\((?:\?[:=!])?+{body}\)){repeat}|[|^$]|\\[bBAZ])*+"
    return re.compile(rf"(?:\(\?[ims]{{1,3}}\))?+{body}")


_EVERYDAY = _everyday_syntax()
# A repeated group can take exponential time; `re` reads the rest in its own way, or warns of it.
_NOT_FOR_RE = re.compile(r"\)[*+{]|\\B|&&|\|\||~~|--")
_QUICK_STEPS = 10**8


def is_safe_for_re(pattern: str, text: str) -> bool:
    """Whether `re`, with its ASCII flag, finds what `regex` would, and needs no time limit.

    It compiles three times as fast, which counts when each case has a pattern of its own.
    """
    repeats, forks = _ways(pattern)
    return text.isascii() and (len(text) + 2) ** (repeats + 1) * forks * len(pattern) <= _QUICK_STEPS


@lru_cache(maxsize=4096)
def _ways(pattern: str) -> tuple[int, int]:
    """At most how many repeats it has, and how many paths through its options."""
    if not pattern.isascii() or _NOT_FOR_RE.search(pattern) or not _EVERYDAY.fullmatch(pattern):
        return 0, _QUICK_STEPS
    return min(sum(map(pattern.count, "*+{")), 30), 2 ** sum(map(pattern.count, "?|"))


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str, ignore_case: bool = False) -> "regex.Pattern[str]":
    """Compiled by `regex`, whose searches, unlike those of `re`, can be given a time limit."""
    import regex

    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None


@lru_cache(maxsize=1024)
def split_path(path: str) -> tuple[str, ...]:
    """The keys and indexes of a JSON Pointer, or of a path such as `output.items[0].name`."""
    if path.startswith("/"):
        return tuple(key.replace("~1", "/").replace("~0", "~") for key in path.split("/")[1:])
    if not _DOTTED.fullmatch(path):
        raise ValueError("not a field path; write it like output.items[0].name, $.items[*].name or /items/0")
    return tuple(re.findall(r"[^.\[\]]+", path))


def is_json_path(path: str) -> bool:
    return path[:2] in ("$", "$.", "$[")


@lru_cache(maxsize=1024)
def compile_json_path(path: str) -> "jsonpath.JSONPath | jsonpath.CompoundJSONPath":
    import jsonpath

    from agentgate.records.timed_jsonpath import ENVIRONMENT

    # The library follows a path by recursion.
    if len(path) > _LONGEST_PATH:
        raise ValueError(f"a JSONPath may have at most {_LONGEST_PATH:,} characters")
    try:
        return ENVIRONMENT.compile(path)
    except (jsonpath.JSONPathError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a valid JSONPath: {getattr(error, 'message', error)}") from None


def find_values(document: Json, path: str) -> list[Json]:
    """What a path finds: nothing, one value, or with a JSONPath several. Raises `TimeoutError`."""
    if is_json_path(path):
        if isinstance(document, dict | list):
            return list(compile_json_path(path).findall(document))
        # The library would read a string as JSON text once more.
        return [document] if path == "$" else []
    for key in split_path(path):
        try:
            document = document[int(key)] if isinstance(document, list) else document[key]
        except (LookupError, TypeError, ValueError):
            return []
    return [document]


def validate_pattern(pattern: str) -> str:
    # Compiling takes ten times as long as loading a case, so it waits for the search where that is safe.
    if not _EVERYDAY.fullmatch(pattern):
        compile_pattern(pattern)
    return pattern


def _valid_path(path: str) -> str:
    if is_json_path(path):
        compile_json_path(path)
    else:
        split_path(path)
    return path


Pattern = Annotated[Name, AfterValidator(validate_pattern)]
FieldPath = Annotated[Name, AfterValidator(_valid_path)]

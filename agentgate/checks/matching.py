"""Comparing an actual value with an expected one: pattern search, JSON differences and `$` matchers.

A matcher, such as `{$regex: ...}`, can stand in place of a value in a tool call's expected arguments.
"""

import difflib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal

from agentgate import limits
from agentgate.canonical import Json, is_number, json_equal, to_json
from agentgate.checks.context import PatternTimeout
from agentgate.checks.text_folding import choose_fold, compose_accents, fold_text, fold_value
from agentgate.numerals import tolerance_range
from agentgate.records.failure import Failure, Problem
from agentgate.records.patterns import compile_pattern, is_quick_search, search_quickly, validate_pattern
from agentgate.records.slow_work import announce_slow_work, choose_time_limit

_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,4})?")
_NAMES_CHARACTERS = re.compile(r"\[\^|\(\?<?!|\\[pPx]|\[ -|^\^.*\[.*\$$")
_APOSTROPHE = re.compile(r"(?<=[^\W_])’(?=[^\W_])(?![^[]*\])")

# For each matcher, a test of its operand and the words for what the operand must be.
_OPERANDS: dict[str, tuple[Callable[[Json], bool], str]] = {
    "$any": (lambda value: value is True, "true"),
    "$exact": (lambda value: True, "any value"),
    "$loose": (lambda value: True, "any value"),
    "$one_of": (lambda value: isinstance(value, list) and bool(value), "a list of values"),
    "$contains": (lambda value: isinstance(value, str) and bool(value), "text"),
    "$regex": (
        lambda value: isinstance(value, str) and bool(validate_pattern(value)),
        "a regular expression",
    ),
    "$number": (is_number, "a number"),
    "$tolerance": (lambda value: is_number(value) and value >= 0, "a number of zero or more"),
    "$min": (is_number, "a number"),
    "$max": (is_number, "a number"),
}


def search_pattern(pattern: str, texts: Iterable[str], ignore_case: bool = False) -> str | None:
    """Return the first match of a user's pattern in any of the texts.

    Raises `PatternTimeout` if the texts together take longer than the time limit.
    """
    deadline = None
    for index, text in enumerate(texts):
        if index == 0 and is_quick_search(pattern, text):
            if (found := search_quickly(pattern, text, ignore_case)) is not None:
                return found
            continue
        compiled = compile_pattern(pattern, ignore_case)
        now = time.thread_time()
        if deadline is None:
            deadline = now + choose_time_limit(limits.MAX_REGEX_SECONDS)
        if deadline <= now:
            announce_slow_work()
            raise PatternTimeout(pattern)
        try:
            match = compiled.search(text, timeout=deadline - now)
        except TimeoutError:
            announce_slow_work()
            raise PatternTimeout(pattern) from None
        if match:
            return match[0]
    return None


def search_as_read(pattern: str, texts: Iterable[str], ignore_case: bool = False) -> str | None:
    """Search the texts as they are written, and then as a person reads them. Raises `PatternTimeout`."""
    texts = list(texts)
    found = search_pattern(pattern, texts, ignore_case)
    if found is not None or (pattern.isascii() and all(map(str.isascii, texts))):
        return found
    # A pattern that lists or excludes characters may be there to keep typographic ones out.
    fold = compose_accents if _NAMES_CHARACTERS.search(pattern) else fold_text
    return search_folded(pattern, map(fold, texts), ignore_case)


def search_folded(pattern: str, folded_texts: Iterable[str], ignore_case: bool) -> str | None:
    """Search folded texts, with the pattern's own accents, apostrophes and micro signs folded too."""
    pattern = compose_accents(pattern).replace("\u00b5", "\u03bc")
    return search_pattern(_APOSTROPHE.sub("['’]", pattern), folded_texts, ignore_case)


def is_same_value(left: Json, right: Json, fold: Callable[[str], str] = fold_text) -> bool:
    """Compare as JSON values, in which texts are equal if `fold` makes them so."""
    return json_equal(left, right) or json_equal(fold_value(left, fold), fold_value(right, fold))


def find_differences(
    expected: Json,
    actual: Json,
    path: str,
    *,
    subset: bool,
    matchers: bool = False,
    fold: Callable[[str], str] = fold_text,
) -> Iterator[Failure]:
    """Yield a failure for each difference, with its path as the subject.

    With `subset`, the actual value may have more keys, but never more list items.
    """
    if matchers and is_matcher(expected):
        if not all(_satisfies(name, expected, actual) for name in expected):
            yield Failure(Problem.MISMATCH, path, to_json(expected), to_json(actual))
    elif isinstance(expected, dict) and isinstance(actual, dict):
        expected = {compose_accents(key): item for key, item in expected.items()}
        actual = {compose_accents(key): item for key, item in actual.items()}
        for key, item in expected.items():
            key_path = f"{path}.{key}"
            if key in actual:
                yield from find_differences(
                    item, actual[key], key_path, subset=subset, matchers=matchers, fold=fold
                )
            else:
                yield Failure(Problem.ABSENT, key_path, to_json(item), to_json(actual))
        if not subset:
            for key in (key for key in actual if key not in expected):
                yield Failure(Problem.DIFFERS, f"{path}.{key}", "absent", to_json(actual[key]))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, item in enumerate(expected):
            item_path = f"{path}[{index}]"
            yield from find_differences(
                item, actual[index], item_path, subset=subset, matchers=matchers, fold=fold
            )
    elif not is_same_value(expected, actual, fold):
        yield Failure(Problem.DIFFERS, path, to_json(expected), to_json(actual))


def validate_matchers(value: Json) -> None:
    """Raise `ValueError` if a matcher anywhere in `value` is misspelt or misused."""
    if is_matcher(value):
        _validate_matcher(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            # Keys with a dollar that resemble no matcher, such as a database's `$gt`, are ordinary arguments.
            if key.startswith("$") and (close := difflib.get_close_matches(key, _OPERANDS, 1, 0.8)):
                raise ValueError(
                    f"unknown matcher `{key}`; write `{close[0]}`, or wrap a real key in `$exact`"
                )
            validate_matchers(item)
    elif isinstance(value, list):
        for item in value:
            validate_matchers(item)


def is_matcher(value: Json) -> bool:
    return isinstance(value, dict) and not _OPERANDS.keys().isdisjoint(value)


def _validate_matcher(matcher: dict[str, Json]) -> None:
    for key, operand in matcher.items():
        if key not in _OPERANDS:
            raise ValueError(f"`{key}` cannot stand beside a matcher; they are {', '.join(_OPERANDS)}")
        is_valid, description = _OPERANDS[key]
        if not is_valid(operand):
            raise ValueError(f"`{key}` takes {description}")
    if "$tolerance" in matcher and "$number" not in matcher:
        raise ValueError("`$tolerance` goes with `$number`")
    if "$min" in matcher and "$max" in matcher and matcher["$min"] > matcher["$max"]:
        raise ValueError("`$min` is above `$max`")
    # A nested matcher would be taken for a plain value and match nothing, so a `never` rule would hold.
    if any(map(is_matcher, matcher.get("$one_of", ()))):
        raise ValueError("`$one_of` takes plain values, not matchers")


def _satisfies(name: str, matcher: dict[str, Json], actual: Json) -> bool:
    operand = matcher[name]
    match name:
        case "$exact":
            return is_same_value(operand, actual, compose_accents)
        case "$loose":
            return _loosely_equal(operand, actual)
        case "$one_of":
            return any(is_same_value(allowed, actual) for allowed in operand)
        case "$contains":
            return isinstance(actual, str) and (
                operand in actual or choose_fold(operand)(operand) in choose_fold(operand)(actual)
            )
        case "$regex":
            return isinstance(actual, str) and search_as_read(operand, [actual]) is not None
        case "$number":
            low, high = tolerance_range(operand, matcher.get("$tolerance", 0))
            return is_number(actual) and bool(low <= actual <= high)
        case "$min":
            return is_number(actual) and bool(actual >= operand)
        case "$max":
            return is_number(actual) and bool(actual <= operand)
    # `$any` accepts everything, and `$tolerance` was applied with `$number`.
    return True


def _loosely_equal(left: Json, right: Json) -> bool:
    """Compare while ignoring letter case and white space, at any depth. A number may be written as text."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            _loosely_equal(item, right[key]) for key, item in left.items()
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_loosely_equal, left, right))
    if isinstance(left, str):
        left = "".join(fold_text(left.lower()).split())
    if isinstance(right, str):
        right = "".join(fold_text(right.lower()).split())
    for text, number in ((left, right), (right, left)):
        if isinstance(text, str) and is_number(number):
            # A float would take a large whole number for its neighbour.
            return bool(_NUMERAL.fullmatch(text)) and Decimal(text) == Decimal(str(number))
    return json_equal(left, right)

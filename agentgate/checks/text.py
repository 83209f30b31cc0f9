"""Checks that compare the output, or one field of it, with a text."""

import json
import unicodedata
from collections.abc import Iterator

from agentgate.canonical import Json, as_text, to_json
from agentgate.checks.base import ABSENT, CheckResult, search_pattern, try_parse_json
from agentgate.checks.values import differences
from agentgate.records.checks import Contains, Equals, NotContains, NotRegex, OneOf, OnText, Regex
from agentgate.records.failure import Failure, Problem

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def folded(text: str, options: OnText) -> str:
    """The text as a check compares it. An accent counts the same however it is encoded."""
    if options.ignore_case:
        text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    if options.ignore_whitespace:
        return " ".join(text.split())
    return text.strip() if options.trim else text


def equals(check: Equals, actual: Json) -> CheckResult:
    return CheckResult.of(_difference(check.equals, actual, check), actual)


def one_of(check: OneOf, actual: Json) -> CheckResult:
    if any(_difference(allowed, actual, check) is None for allowed in check.one_of):
        return CheckResult.of(None, actual)
    return CheckResult.of(
        Failure(Problem.NOT_ALLOWED, check.field, to_json(check.one_of), to_json(actual)), actual
    )


def contains(check: Contains, actual: Json) -> CheckResult:
    wanted = folded(check.contains, check)
    found = any(wanted in folded(text, check) for text in _readings(actual))
    return CheckResult.of(
        None if found else Failure(Problem.LACKS, check.field, check.contains, as_text(actual)), found
    )


def not_contains(check: NotContains, actual: Json) -> CheckResult:
    # JSON inside a sentence or a code fence is not parsed, and its escapes must not hide the text either.
    forbidden = check.not_contains
    forms = {
        folded(form, check) for form in (forbidden, to_json(forbidden)[1:-1], json.dumps(forbidden)[1:-1])
    }
    texts = [folded(text, check) for text in _readings(actual)]
    if any(form in text for form in forms for text in texts):
        return CheckResult.of(
            Failure(Problem.HOLDS_FORBIDDEN, check.field, forbidden, as_text(actual)), forbidden
        )
    return CheckResult.of(None)


def regex(check: Regex, actual: Json) -> CheckResult:
    found = search_pattern(check.regex, _spellings(actual), check.ignore_case)
    failure = Failure(Problem.NO_MATCH, check.field, check.regex, as_text(actual)) if found is None else None
    return CheckResult.of(failure, found)


def not_regex(check: NotRegex, actual: Json) -> CheckResult:
    found = search_pattern(check.not_regex, _readings(actual), check.ignore_case)
    if found is None:
        return CheckResult.of(None)
    return CheckResult.of(
        Failure(Problem.FORBIDDEN_MATCH, check.field, check.not_regex, as_text(actual)), found
    )


def _readings(value: Json) -> Iterator[str]:
    """The value as text, then each text inside it: JSON escapes quotes, line breaks and often accents."""
    yield from _spellings(value)
    if not isinstance(value, str):
        yield from _texts_in(value)
    elif value.lstrip().startswith(("{", "[", '"')):
        yield from _texts_in(try_parse_json(value))


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _spellings(value: Json) -> tuple[str, ...]:
    """A list or object has no one text, so both usual ways of writing it count."""
    return (value,) if isinstance(value, str) else (to_json(value), _COMPACT.encode(value))


def _difference(expected: Json, actual: Json, check: OnText) -> Failure | None:
    loose = check.ignore_case or check.ignore_whitespace or check.trim
    if isinstance(expected, str) and isinstance(actual, str):
        # A YAML block and a printed line both end in a line break that nobody means.
        if folded(expected, check).rstrip("\r\n") == folded(actual, check).rstrip("\r\n"):
            return None
        return Failure(Problem.DIFFERS, check.field, expected, actual)
    # A field has a type of its own, in which "25" is not 25; the whole output may be JSON as text.
    left, right = _as_value(expected), _as_value(actual) if check.field == "output" else actual
    if left is ABSENT or right is ABSENT:
        return Failure(Problem.DIFFERS, check.field, to_json(expected), to_json(actual))
    if loose:
        left, right = _fold_texts(left, check), _fold_texts(right, check)
    return next(differences(left, right, check.field, subset=False), None)


def _fold_texts(value: Json, options: OnText) -> Json:
    if isinstance(value, dict):
        return {key: _fold_texts(item, options) for key, item in value.items()}
    if isinstance(value, list):
        return [_fold_texts(item, options) for item in value]
    return folded(value, options) if isinstance(value, str) else value


def _as_value(value: Json) -> Json:
    """Text that is compared with a number, list or object is read as JSON."""
    if not isinstance(value, str):
        return value
    return try_parse_json(value.lower() if value.lower() in ("true", "false") else value)

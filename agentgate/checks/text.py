"""The `equals`, `one_of`, `contains`, `not_contains`, `regex` and `not_regex` checks."""

import json
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from agentgate.canonical import Json, as_text, to_json
from agentgate.checks.base import TextCheck, ValueCheck
from agentgate.checks.context import ABSENT, CheckResult, try_parse_json
from agentgate.checks.matching import find_differences, search_as_read, search_folded, search_pattern
from agentgate.checks.text_folding import choose_fold, fold_text, render_markup
from agentgate.records.failure import Failure, Problem
from agentgate.records.patterns import Pattern
from agentgate.records.spec import LiteralValue, Name, doc, spec

_COMPACT_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)


@spec
class Equals(TextCheck):
    """The output must equal a text or a JSON value."""

    key = "equals"
    equals: Annotated[LiteralValue, doc("The text or JSON value that the output must be.")]

    def grade_value(self, actual: Json) -> CheckResult:
        return CheckResult.from_failure(_first_difference(self.equals, actual, self), actual)

    @property
    def reads_structure(self) -> bool:
        return _is_structure(self.equals)

    def minimal_value(self) -> Json:
        return self.equals


@spec
class OneOf(TextCheck):
    """The output must equal one of several values."""

    key = "one_of"
    one_of: Annotated[
        tuple[LiteralValue, ...], Field(min_length=1), doc("The output must equal one of these.")
    ]

    def grade_value(self, actual: Json) -> CheckResult:
        if any(_first_difference(allowed, actual, self) is None for allowed in self.one_of):
            return CheckResult.passed(actual)
        failure = Failure(Problem.NOT_ALLOWED, self.field, to_json(self.one_of), to_json(actual))
        return CheckResult.failed(failure, actual)

    @property
    def reads_structure(self) -> bool:
        return any(map(_is_structure, self.one_of))

    def minimal_value(self) -> Json:
        if len(self.one_of) == 1:
            return self.one_of[0]
        return ABSENT


@spec
class Contains(TextCheck):
    """The output must contain a text."""

    key = "contains"
    contains: Annotated[Name, doc("Text that the output must contain.")]

    def __post_init__(self) -> None:
        if (self.trim or self.ignore_whitespace) and self.contains.isspace():
            raise ValueError("it looks for nothing but white space, so it could never fail")

    @property
    def folds_typography(self) -> bool:
        return not self.exact_characters and choose_fold(self.contains) is fold_text

    def grade_value(self, actual: Json) -> CheckResult:
        wanted = self.normalize(self.contains)
        for text in _searchable_texts(actual):
            if wanted in self.normalize(text):
                return CheckResult.passed(True)
        return CheckResult.failed(Failure(Problem.LACKS, self.field, self.contains, as_text(actual)), False)

    def minimal_value(self) -> Json:
        return self.contains


@spec
class NotContains(TextCheck):
    """The output must not contain a text."""

    key = "not_contains"
    is_prohibition = True
    not_contains: Annotated[Name, doc("Text that the output must not contain.")]

    @property
    def folds_typography(self) -> bool:
        return not self.exact_characters and choose_fold(self.not_contains) is fold_text

    def grade_value(self, actual: Json) -> CheckResult:
        forbidden = self.not_contains
        # JSON inside a sentence or a code fence is not parsed, so the escaped spellings are looked for too.
        spellings = (forbidden, to_json(forbidden)[1:-1], json.dumps(forbidden)[1:-1])
        needles = {self.normalize(spelling) for spelling in spellings}
        written = set(_searchable_texts(actual))
        if self.folds_typography:
            written |= set(map(render_markup, written))
        texts = list(map(self.normalize, written))
        if any(needle in text for needle in needles for text in texts):
            failure = Failure(Problem.HOLDS_FORBIDDEN, self.field, forbidden, as_text(actual))
            return CheckResult.failed(failure, forbidden)
        return CheckResult.passed()


@spec
class Regex(ValueCheck):
    """A regular expression must be found in the output."""

    key = "regex"
    regex: Annotated[Pattern, doc("A regular expression that must be found in the output.")]
    ignore_case: bool = False

    def grade_value(self, actual: Json) -> CheckResult:
        found = search_as_read(self.regex, _serializations(actual), self.ignore_case)
        if found is None:
            return CheckResult.failed(Failure(Problem.NO_MATCH, self.field, self.regex, as_text(actual)))
        return CheckResult.passed(found)

    @property
    def required_pattern(self) -> str:
        return self.regex

    @property
    def is_placeholder(self) -> bool:
        return self.regex == "^" and self == Regex(regex="^")


@spec
class NotRegex(ValueCheck):
    """A regular expression must not be found in the output."""

    key = "not_regex"
    is_prohibition = True
    not_regex: Annotated[Pattern, doc("A regular expression that must not be found in the output.")]
    ignore_case: bool = False

    def grade_value(self, actual: Json) -> CheckResult:
        texts = list(_searchable_texts(actual))
        found = search_pattern(self.not_regex, texts, self.ignore_case)
        is_ascii = self.not_regex.isascii() and all(map(str.isascii, texts))
        if found is None and not is_ascii:
            found = search_folded(self.not_regex, map(choose_fold(self.not_regex), texts), self.ignore_case)
        if found is None:
            return CheckResult.passed()
        failure = Failure(Problem.FORBIDDEN_MATCH, self.field, self.not_regex, as_text(actual))
        return CheckResult.failed(failure, found)


def _is_structure(expected: Json) -> bool:
    return isinstance(_parse_if_text(expected), dict | list)


def _searchable_texts(value: Json) -> Iterator[str]:
    """Yield the value as text, then each string inside it, since JSON escapes quotes, breaks and accents."""
    yield from _serializations(value)
    if not isinstance(value, str):
        yield from _nested_strings(value)
    elif value.lstrip().startswith(("{", "[", '"')):
        yield from _nested_strings(try_parse_json(value))


def _nested_strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _nested_strings(item)
    elif isinstance(value, dict):
        yield from _nested_strings([*value, *value.values()])


def _serializations(value: Json) -> tuple[str, ...]:
    """Return the value as text. A list or an object has no single text, so both usual forms are returned."""
    if isinstance(value, str):
        return (value,)
    return to_json(value), _COMPACT_JSON.encode(value)


def _first_difference(expected: Json, actual: Json, check: TextCheck) -> Failure | None:
    if isinstance(expected, str) and isinstance(actual, str):
        # A YAML block and a printed line both end in a line break that nobody means.
        if check.normalize(expected).rstrip("\r\n") == check.normalize(actual).rstrip("\r\n"):
            return None
        return Failure(Problem.DIFFERS, check.field, expected, actual)
    expected_value = _parse_if_text(expected)
    # The whole output may be JSON written as text. A field has a type of its own, in which "25" is not 25.
    actual_value = _parse_if_text(actual) if check.field == "output" else actual
    if expected_value is ABSENT or actual_value is ABSENT:
        return Failure(Problem.DIFFERS, check.field, to_json(expected), to_json(actual))
    differences = find_differences(
        expected_value, actual_value, check.field, subset=False, fold=check.normalize
    )
    return next(differences, None)


def _parse_if_text(value: Json) -> Json:
    """Read text as JSON, for comparison with a value that is not text. `True` may have any letter case."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return try_parse_json(value.lower())
    return try_parse_json(value)

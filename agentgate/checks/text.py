"""Checks on the output, or on one field of it."""

import json

from agentgate.canonical import Json, as_text, show
from agentgate.checks.base import ABSENT, decoded, search
from agentgate.checks.values import differences
from agentgate.model.checks import Contains, Equals, NotContains, Regex
from agentgate.model.failure import Failure, Problem


def equals(check: Equals, actual: Json) -> Failure | None:
    expected = check.equals
    if isinstance(expected, str) and isinstance(actual, str):
        # A YAML block and a printed line both end in a line break that nobody means.
        if expected.rstrip("\r\n") == actual.rstrip("\r\n"):
            return None
        return Failure(Problem.DIFFERS, check.field, expected, actual)
    # A field has a type of its own, in which "25" is not 25; the whole output may be JSON as text.
    left, right = _as_value(expected), _as_value(actual) if check.field == "output" else actual
    if left is ABSENT or right is ABSENT:
        return Failure(Problem.DIFFERS, check.field, show(expected), show(actual))
    return next(differences(left, right, check.field, subset=False), None)


def contains(check: Contains, actual: Json) -> Failure | None:
    text = as_text(actual)
    return None if check.contains in text else Failure(Problem.LACKS, check.field, check.contains, text)


def not_contains(check: NotContains, actual: Json) -> Failure | None:
    text = as_text(actual)
    # JSON text escapes quotes, line breaks and often accents, which must not hide the forbidden text.
    spellings = (check.not_contains, show(check.not_contains)[1:-1], json.dumps(check.not_contains)[1:-1])
    if any(spelling in text for spelling in spellings):
        return Failure(Problem.HOLDS_FORBIDDEN, check.field, check.not_contains, text)
    return None


def regex(check: Regex, actual: Json) -> Failure | None:
    text = as_text(actual)
    return None if search(check.regex, text) else Failure(Problem.NO_MATCH, check.field, check.regex, text)


def _as_value(value: Json) -> Json:
    """Text that is compared with a number, list or object is read as JSON."""
    if not isinstance(value, str):
        return value
    return decoded(value.lower() if value.lower() in ("true", "false") else value)

"""The `number` check, which finds a number in the output and compares it with a value or a range."""

import math
import re
from typing import Annotated, Literal

from agentgate.canonical import Json, as_text
from agentgate.checks.base import ValueCheck
from agentgate.checks.context import ABSENT, CheckResult
from agentgate.numerals import find_numbers, format_number, tolerance_range
from agentgate.records.failure import Failure, Problem
from agentgate.records.spec import JsonValue, NonNegative, Proportion, doc, spec

_NOT_A_VALUE = re.compile(r"\s*(?:(?:[<>≤≥≠]=?|!=)\s*\S?-?[\d.]|#[A-Z][A-Z/0-9_]*[!?]|Err:\d)")
_BOUND_IN_WORDS = re.compile(
    r"(?i)^\W*(?:at (?:most|least)|(?:not? )?(?:more|less|fewer|greater|higher|lower) than|up to|under|over"
    r"|below|above|not|(?:max|min)(?:imum)?\.?(?: of)?)[\s:]+[^\w\s]{0,2}\d"
    r"|\d(?:\+|%?(?: \w+)? (?:or (?:more|less|fewer|higher|lower|above|below)|at (?:most|least)))\W*$"
)


@spec
class Numeric(ValueCheck):
    """The output must hold a given number, or one in a given range."""

    key = "number"
    number: Annotated[JsonValue, doc("The number that the output must hold, or {min, max}.")]
    tolerance: NonNegative = 0
    relative_tolerance: Proportion = 0
    pick: Annotated[Literal["only", "first", "last"], doc("Which number of a text counts.")] = "only"

    def __post_init__(self) -> None:
        low, high = self._bounds()
        if low > high:
            raise ValueError("`min` is above `max`")

    def grade_value(self, actual: Json) -> CheckResult:
        low, high = self._bounds()
        low = self._with_tolerance(low)[0]
        high = self._with_tolerance(high)[1]
        numbers = find_numbers(actual)
        value = self._pick_number(numbers)
        if value is None:
            expected = f"one number: {_format_range(low, high)}"
            failure = Failure(Problem.MISMATCH, self.field, expected, as_text(actual))
            return CheckResult.failed(failure, numbers)
        if low <= value <= high:
            return CheckResult.passed(value)
        failure = Failure(Problem.MISMATCH, self.field, _format_range(low, high), format_number(value))
        return CheckResult.failed(failure, value)

    def minimal_value(self) -> Json:
        low, high = self._bounds()
        if math.isfinite(low) and low == high:
            return format_number(low)
        return ABSENT

    def _bounds(self) -> tuple[float, float]:
        """Return the lowest and the highest expected number, before any tolerance."""
        expected = self.number
        if isinstance(expected, dict) and expected and expected.keys() <= {"min", "max"}:
            low = self._read_expected(expected.get("min", -math.inf))
            high = self._read_expected(expected.get("max", math.inf))
            return low, high
        number = self._read_expected(expected)
        return number, number

    def _read_expected(self, value: Json) -> float:
        numbers = find_numbers(value)
        if isinstance(value, str) and (
            _NOT_A_VALUE.match(value) or (len(numbers) == 1 and _BOUND_IN_WORDS.search(value))
        ):
            raise ValueError(
                "`number` is a comparison or a spreadsheet's error; write a number or {min, max}"
            )
        number = self._pick_number(numbers)
        if number is None:
            raise ValueError("`number` must be one number or {min, max}; for a longer text add `pick: last`")
        return number

    def _pick_number(self, numbers: list[float | None]) -> float | None:
        if not numbers or (self.pick == "only" and len(set(numbers)) > 1):
            return None
        if self.pick == "last":
            return numbers[-1]
        return numbers[0]

    def _with_tolerance(self, bound: float) -> tuple[float, float]:
        if math.isinf(bound):
            return bound, bound
        return tolerance_range(bound, max(self.tolerance, self.relative_tolerance * abs(bound)))


def _format_range(low: float, high: float) -> str:
    if math.isinf(low):
        return f"at most {format_number(high)}"
    if math.isinf(high):
        return f"at least {format_number(low)}"
    if format_number(low) == format_number(high):
        return format_number(low)
    return f"{format_number(low)} to {format_number(high)}"

"""Finds numbers in text, formats them, and compares them with room for floating-point rounding."""

import re
from typing import Any

# A sign counts only where it cannot be a hyphen, so that "order-7" and "3-5" hold no negative number.
# Thai, Japanese and Chinese put no space before a number, so there a sign may follow a letter.
_NUMBER = re.compile(
    r"(?P<sign>(?:(?<![\w)%])|(?<=[\u0e01-\u0e4e\u3040-\u9fff]))[-−–](?=[$€£¥₹]?[\d.]))?[$€£¥₹]?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?(?:[eE][-+]?\d{1,2}(?!\w))?|(?<![\w.])\.\d++)"
)
_MAX_DIGITS = 300
_MAX_NUMBER = 10.0**_MAX_DIGITS
# Above this size, the allowance for rounding would take a neighbouring whole number for the right one.
_MAX_ROUNDED_SIZE = 1e13


def find_numbers(value: Any) -> list[float]:
    """Return the numbers in a text, or a JSON number itself.

    In a text, a point starts the decimals and commas group thousands.
    """
    if isinstance(value, str):
        return [_parse_number(match) for match in _NUMBER.finditer(value)]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return []
    if isinstance(value, int) and abs(value) >= _MAX_NUMBER:
        return []
    return [value]


def tolerance_range(value: float, tolerance: float) -> tuple[float, float]:
    """Return the ends of `value` ± `tolerance`, widened for rounding errors such as that of 0.1 + 0.2."""
    size = abs(value) + tolerance
    slack = tolerance
    if size < _MAX_ROUNDED_SIZE:
        slack += 1e-14 * size
    if not slack:
        # Arithmetic with a float would lose the last digits of a large whole number.
        return value, value
    return value - slack, value + slack


def meets_threshold(score: float, threshold: float) -> bool:
    """Compare with room for rounding, so that the mean of three scores of 0.7 meets a threshold of 0.7."""
    return score >= threshold - 1e-9


def format_number(number: float) -> str:
    """Write every digit of a whole number, and a fraction without its rounding error."""
    if isinstance(number, int):
        return str(number)
    return f"{number:.12g}"


def _parse_number(match: re.Match[str]) -> float:
    """Whole numbers stay exact. No result is infinite, because JSON could not store it."""
    digits = match["digits"].replace(",", "")
    number: float
    if digits.isdecimal() and len(digits) < _MAX_DIGITS:
        number = int(digits)
    else:
        number = min(float(digits), _MAX_NUMBER)
    return -number if match["sign"] else number

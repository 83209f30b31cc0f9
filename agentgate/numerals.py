"""Numbers as they stand in a sentence."""

import re
from typing import Any

# A sign counts only where it cannot be a hyphen, so that "order-7" and "3-5" hold no negative number.
# Thai, Japanese and Chinese put no space before one.
_NUMBER = re.compile(
    r"(?P<sign>(?:(?<![\w)%])|(?<=[\u0e01-\u0e4e\u3040-\u9fff]))[-−–](?=[$€£¥₹]?[\d.]))?[$€£¥₹]?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?(?:[eE][-+]?\d{1,2}(?!\w))?|(?<![\w.])\.\d++)"
)
_MOST_DIGITS = 300
_LARGEST = 10.0**_MOST_DIGITS
# From here on, the allowance for rounding would take a neighbouring whole number for the right one.
_TOO_LONG_TO_ROUND = 1e13


def find_numbers(value: Any) -> list[float]:
    """A JSON number as itself, or those of a text in which a point is decimal and commas group thousands."""
    if isinstance(value, str):
        return [
            _number(found["digits"].replace(",", "")) * (-1 if found["sign"] else 1)
            for found in _NUMBER.finditer(value)
        ]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return []
    return [value] if isinstance(value, float) or abs(value) < _LARGEST else []


def tolerance_range(value: float, tolerance: float) -> tuple[float, float]:
    """The ends of `value` ± `tolerance`, widened for the rounding of decimal fractions, as in 0.1 + 0.2."""
    size = abs(value) + tolerance
    slack = tolerance + 1e-14 * size if size < _TOO_LONG_TO_ROUND else tolerance
    return (value - slack, value + slack) if slack else (value, value)


def format_number(number: float) -> str:
    """Every digit of a whole number, and no trace of rounding in a fraction."""
    return str(number) if isinstance(number, int) else f"{number:.12g}"


def _number(digits: str) -> float:
    """Whole numbers stay exact, and none is infinite, which JSON could not store."""
    return int(digits) if digits.isdecimal() and len(digits) < _MOST_DIGITS else min(float(digits), _LARGEST)


def meets_threshold(score: float, threshold: float) -> bool:
    """Compare with room for rounding, so that the mean of three scores of 0.7 meets a threshold of 0.7."""
    return score >= threshold - 1e-9

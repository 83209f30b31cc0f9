"""Numbers as they stand in a sentence."""

import re
from typing import Any

# A sign counts only where it cannot be a hyphen, so that "order-7" and "3-5" hold no negative number.
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])[-−](?=[$€£¥]?[\d.]))?[$€£¥]?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?(?:[eE][-+]?\d{1,2}(?!\w))?|(?<![\w.])\.\d++)"
)


def numbers_in(value: Any) -> list[float]:
    """A JSON number as itself, or those of a text in which a point is decimal and commas group thousands."""
    if isinstance(value, str):
        return [
            float(("-" if found["sign"] else "") + found["digits"].replace(",", ""))
            for found in _NUMBER.finditer(value)
        ]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return []
    return [float(value)] if isinstance(value, float) or abs(value) < 10**300 else []

"""Finds numbers in text, formats them, and compares them with room for floating-point rounding."""

import re
from decimal import Decimal
from functools import cache
from typing import Any

_SAME_MEANING = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\u207b\ufe63\uff0d\u2796", "-")
    | dict.fromkeys("\u00a0\u2007\u2009\u200a\u202f\u066c", "\u2009")
    | dict.fromkeys("\u00ad\u061c\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff", "")
    | {"\u066b": ".", "\uff0e": ".", "\u2019": "'", "\u2044": "/", "\uff0c": ","}
)
_ESCAPES = {
    "\\text{,}": ",", "\\text{-}": "-", "\\thinspace ": "\u2009", "\\thinspace": "\u2009",
    "&nbsp;": "\u2009", "&thinsp;": "\u2009", "&minus;": "-",
    "{,}": ",", "{.}": ".", "{-}": "-", "\\!": "", "\\$": "$", "\\%": "%", "\\-": "-",
    "\\,": "\u2009", "\\;": "\u2009", "\\:": "\u2009", "\\ ": "\u2009",
}  # fmt: skip
_SCALES = {
    "hundred": 2, "thousand": 3, "k": 3, "千": 3, "万": 4, "萬": 4, "lakh": 5, "million": 6, "m": 6, "mn": 6,
    "crore": 7, "亿": 8, "億": 8, "billion": 9, "b": 9, "bn": 9, "trillion": 12,
    "mio": 6, "millionen": 6, "millón": 6, "millones": 6, "milione": 6, "milioni": 6, "milhão": 6,
    "milhões": 6, "miljoen": 6, "mrd": 9, "milliard": 9, "milliarde": 9, "milliarden": 9, "tausend": 3,
}  # fmt: skip
_SCALE_WORDS = "|".join(word for word in _SCALES if len(word) > 2)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789", "^{}")
_CURRENCY = (
    r"(?:[A-Z]{0,3}[$¢-¥\u20a0-\u20c0]|[A-Z]{3}(?=\s)|USD|EUR|GBP|INR|CHF|JPY|CNY|CAD|AUD|kr\.?(?=\s)|Rs\.?)"
)
_MARKUP = r"(?:[*_`{}]|\\(?:text|math|box)[a-z]*\{|\\\(|</?[a-z]{1,6}>)"
# A sign counts only where it cannot be a hyphen, so that "order-7" and "3-5" hold no negative number.
# Thai, Japanese and Chinese put no space before a number, so there a sign may follow a letter.
_NUMBER = rf"""
    (?P<sign>
        (?:(?<![^\W_])(?<![)%])(?<!\d[*$`}}])(?<!\d\*\*)|(?<=[\u0e01-\u0e4e\u3040-\u9fff]))-
        | (?<!\S)\u2014 | (?<!\d\s)\b(?i:minus|negative)\s
    )?
    (?(sign){_MARKUP}{{0,6}}) (?:(?P<currency>{_CURRENCY})\s?{_MARKUP}{{0,6}})?
    (?:
        \\[dt]?frac\{{(?P<numerator>-?\d{{1,30}})\}}\{{(?P<denominator>\d{{1,30}})\}}
        | (?P<operator>(?:\^|\\sqrt|√|\\[dt]?frac|(?<=\}})(?=\{{)|(?<=\d)/)[{{(]?-?)?
        (?P<digits>
            (?:\d{{1,3}}(?:[\ \u2009'_]\d{{3}}(?!\d))++|\d++)(?:[.,]\d++)*+ | (?<![\w.])\.\d++
        )
        (?:
            [eE](?P<exponent>[-+]?\d{{1,3}})(?!\w)
            | \s?(?:[x×*·]|\\times|\\cdot)\s?10(?P<power>\^\{{?[-+]?\d{{1,3}}\}}?|-?[⁰¹²³⁴-⁹]{{1,3}})
            | [*_]{{0,2}}\s?(?P<scale>(?i:{_SCALE_WORDS})(?=s?\b))s?
            | (?:\ (?=[千万萬亿億]))?
              (?P<suffix>(?:k|bn|(?(currency)(?i:mn?|[kb])|(?!)))\b|[千万萬亿億](?![\d千万萬亿億克米瓦]))
            | (?P<rest>(?=\^(?!\{{?\\circ))|[⁰¹²³⁴-⁹]|[KMB](?![\w/-])
                | \s?(?:[¼-¾⅐-⅞π√]|\\(?:pi|sqrt|[dt]?frac))
                | [千万萬亿億]++(?![克米瓦])(?:\d++[千万萬]?)*+)
        )?
    )
"""
# Each way to write digits, with the marks that group them. What is left has a decimal point or comma.
_NOTATIONS = (
    (r"\d*(?:\.\d+)?", ""),
    (r"(?!0)(?:\d{1,3}(?:,\d{3})+|\d{1,2}(?:,\d\d)+,\d{3})(?:\.\d+)?", ","),
    (r"\d{1,3}(?:[\u2009'_]\d{3})+(?:[.,]\d+)?", "\u2009'_"),
    # "7 250" may be two numbers, but "7 000" and "7 250 300" are one.
    (r"\d{1,3}(?: 0\d\d|(?: \d{3}){2,})(?:[.,]\d+)?", " "),
    (r"\d{1,3}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})", "."),
)
_EURO_SUFFIX = re.compile(r"\s?€|,-")
_TRAILING_MINUS = re.compile(r"(?m)-(?:[*_ ]{0,3}$|[.,;)](?!\d)| ?(?:€|(?:USD|EUR|GBP)\b))")
# After a noun, as in "the fee ($40)", brackets hold an aside. Here they stand where the value itself does.
_OPENING_BRACKET = re.compile(r"(?:^|[\n:=|$€£]|\b(?:is|was|of|are|be))[\s*_]*\(\Z")
_MAX_DIGITS = 300
_MAX_NUMBER = 10.0**_MAX_DIGITS
# Above this size, the allowance for rounding would take a neighbouring whole number for the right one.
_MAX_ROUNDED_SIZE = 1e13


def find_numbers(value: Any) -> list[float | None]:
    """Return the numbers in a text, or a JSON number itself.

    None stands for a number that cannot be read whole and in only one way, such as "25,5" or "2^10".
    """
    if isinstance(value, str):
        matches = _compile_number_pattern().finditer(_simplify(value))
        return [number for match in matches for number in _read_match(match)]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return []
    if isinstance(value, int) and abs(value) >= _MAX_NUMBER:
        return []
    return [value]


def parse_number(text: str) -> float | None:
    """Return the number that a text is, with at most a sign, a currency, a percent sign and emphasis."""
    text = _simplify(text).strip(" \t\r\n\u2009*`").removeprefix("+")
    text = re.sub(rf"\s?(?:%|{_CURRENCY})$", "", re.sub(rf"^({_CURRENCY})-", r"-\1", text))
    match = _compile_number_pattern().fullmatch(text)
    numbers = _read_match(match) if match else []
    return numbers[0] if len(numbers) == 1 else None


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


@cache
def _compile_number_pattern() -> re.Pattern[str]:
    """Compiling takes milliseconds, which a run without numbers need not spend."""
    return re.compile(_NUMBER, re.VERBOSE)


def _simplify(text: str) -> str:
    """Replace the LaTeX, HTML and Unicode spellings of signs and separators with one of each."""
    if "\\" in text or "{" in text or "&" in text:
        for spelling, plain in _ESCAPES.items():
            text = text.replace(spelling, plain)
    if text.isascii():
        return text
    return text.translate(_SAME_MEANING)


def _read_match(match: re.Match[str]) -> list[float | None]:
    sign = -1 if match["sign"] else 1
    if match["denominator"]:
        denominator = int(match["denominator"])
        return [sign * int(match["numerator"]) / denominator if denominator else None]
    if match["operator"] == "^" and match.string[: match.start()][-1:].isalpha():
        # This is the power of a unit, as in "m^2".
        return []
    if match["operator"] or match["rest"] is not None or _may_be_debit(match):
        return [None]
    exponent = int((match["exponent"] or match["power"] or "0").translate(_SUPERSCRIPTS))
    exponent += _SCALES.get((match["scale"] or match["suffix"] or "").lower(), 0)
    digits = match["digits"]
    if _EURO_SUFFIX.match(match.string, match.end()):
        # Where the euro sign follows, a comma marks the decimals, and a point may group the thousands.
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits):
            return [None]
        digits = re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", digits)
    for notation, group_marks in _NOTATIONS:
        if re.fullmatch(notation, digits):
            plain = digits.translate(dict.fromkeys(map(ord, group_marks))).replace(",", ".")
            return [sign * _convert(plain, exponent)]
    if re.fullmatch(r"\d{1,2}(?:,\d{1,2}){2,}", digits):
        first, *others = map(int, digits.split(","))
        return [sign * first, *others]
    return [None]


def _may_be_debit(match: re.Match[str]) -> bool:
    """Return whether a number is written as accounts write a negative one: "($40.00)" or "40-"."""
    text = match.string
    if match["sign"]:
        return False
    if not text.startswith(")", match.end()):
        return bool(_TRAILING_MINUS.match(text, match.end()))
    bracket = _OPENING_BRACKET.search(text, max(match.start() - 16, 0), match.start())
    if bracket is None:
        return False
    # A bare "(4)" numbers a choice or an item.
    return bool(match["currency"] or not match["digits"].isdigit() or bracket[0][0] in "$€£")


def _convert(digits: str, exponent: int) -> float:
    """Whole numbers stay exact. No result is infinite, because JSON could not store it."""
    number = Decimal(f"{digits}e{exponent}")
    if number.adjusted() >= _MAX_DIGITS:
        return _MAX_NUMBER
    if number == number.to_integral_value():
        return int(number)
    return float(number)

"""Shows a cell's value as a spreadsheet does, by its number format (ECMA-376, part 1, 18.8.30 and 18.8.31).

It covers digits, percentages, currencies, dates and times, with English names and separators.
Any other format raises `UnsupportedFormat`, so that no cell is read as something that nobody saw.
"""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from agentgate.files.text import NumberCell

BUILTIN_FORMATS = {
    0: "General",
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    11: "0.00E+00",
    15: "d-mmm-yy",
    16: "d-mmm",
    17: "mmm-yy",
    18: "h:mm AM/PM",
    19: "h:mm:ss AM/PM",
    20: "h:mm",
    21: "h:mm:ss",
    37: "#,##0;(#,##0)",
    38: "#,##0;(#,##0)",
    39: "#,##0.00;(#,##0.00)",
    40: "#,##0.00;(#,##0.00)",
    45: "mm:ss",
    46: "[h]:mm:ss",
    49: "@",
}
"""The formats that a workbook names by number alone. The short date, 14, differs from reader to reader."""

_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|(?P<padding>[_*].)'
    r"|(?P<colour>\[(?:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\])"
    r"|\[\$(?P<currency>[^\]-]*)(?:-(?P<locale>[^\]]*))?\]"
    r"|(?P<code>general|am/pm|e[+-]0+|\[h+\]|y+|m+|d+|h+|s+|[0#?.,%@;])"
    r"|(?P<plain>[^a-z\[\]\"\\])",
    re.IGNORECASE | re.DOTALL,
)
# A Windows locale id whose low bits say English, or a language tag.
_ENGLISH_LOCALE = re.compile(r"[0-9a-f]?[048c]?09|en(?:-\w+)?", re.IGNORECASE)
_SYSTEM_LOCALES = ("f800", "f400", "x-sysdate", "x-systime")
_DIGIT_CODES = ("0", "#", "?")
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)

Moment = datetime.date | datetime.time | datetime.timedelta


class UnsupportedFormat(Exception):
    """What the format shows is not known here, or depends on the reader's settings."""


class _Token(NamedTuple):
    """Either a code in lower case, such as `0` or `yyyy`, or text that is shown as it is."""

    code: str = ""
    text: str = ""


class _Section(NamedTuple):
    """One of a format's parts: for positive numbers, negative numbers, zero or text."""

    tokens: list[_Token]
    locales: list[str]

    @property
    def codes(self) -> list[str]:
        return [token.code for token in self.tokens if token.code]


@lru_cache(maxsize=256)
def _parse_sections(number_format: str) -> list[_Section]:
    sections = [_Section([], [])]
    position = 0
    while position < len(number_format):
        match = _TOKEN.match(number_format, position)
        if not match or (match["locale"] or "").lower() in _SYSTEM_LOCALES:
            raise UnsupportedFormat
        position = match.end()
        if match["locale"]:
            sections[-1].locales.append(match["locale"])
        if match["code"] == ";":
            sections.append(_Section([], []))
        elif match["code"]:
            sections[-1].tokens.append(_Token(code=match["code"].lower()))
        elif text := match["quoted"] or match["escaped"] or match["currency"] or match["plain"]:
            sections[-1].tokens.append(_Token(text=text))
    return sections


def show_text(text: str, number_format: str) -> str:
    """Return a text cell with whatever its format puts around it."""
    if "@" not in number_format:
        return text
    section = _parse_sections(number_format.rpartition(";")[2])[0]
    if "@" not in section.codes or not any(token.text.strip() for token in section.tokens):
        return text
    return "".join(text if token.code == "@" else token.text for token in section.tokens)


def show_number(stored: str, number_format: str) -> NumberCell:
    """Return a number, given as plain digits, as it is shown. Padding is left out."""
    value = Decimal(stored)
    sections = [section for section in _parse_sections(number_format) if "@" not in section.codes]
    if not sections:
        return NumberCell.create(stored, stored)
    section = sections[0]
    sign = "-" if value < 0 else ""
    if value < 0 and len(sections) > 1:
        section, sign = sections[1], ""
    elif value == 0 and len(sections) > 2:
        section = sections[2]
    text, magnitude = _show_magnitude(abs(value), section)
    text = text.strip()
    if not text:
        raise UnsupportedFormat
    if not magnitude:
        sign = ""
    number = magnitude.copy_sign(value) if magnitude else magnitude
    return NumberCell.create(sign + text, stored if number == value else f"{number:f}")


def _show_magnitude(value: Decimal, section: _Section) -> tuple[str, Decimal]:
    """Return the text of a number without its sign, and the number that a person reads in that text."""
    tokens = section.tokens
    codes = section.codes
    if codes in ([], ["general"]):
        return "".join(f"{value:f}" if token.code else token.text for token in tokens), value
    if scientific := re.fullmatch(r"0(?:\.(0+))?e\+(0+)", "".join(token.code or " " for token in tokens)):
        exponent = Context(len(scientific[1] or "") + 1, ROUND_HALF_UP).plus(value).adjusted() if value else 0
        mantissa = _round(value.scaleb(-exponent), len(scientific[1] or ""))
        return f"{mantissa:f}E{exponent:+0{len(scientific[2]) + 1}}", mantissa.scaleb(exponent)
    is_fraction = any(token.text == "/" for token in tokens) and "?" in codes
    layout = re.fullmatch(
        r"%?(?P<whole>(?:[0#?]+(?:,[0#?]+)*)?)(?:\.(?P<decimals>[0#?]*))?%?", "".join(codes)
    )
    if is_fraction or not layout or not set(codes) & set(_DIGIT_CODES):
        raise UnsupportedFormat
    rounded = _round(value * 100 ** codes.count("%"), len(layout["decimals"] or ""))
    whole, _, decimals = f"{rounded:f}".partition(".")
    point = tokens.index(_Token(".")) if "." in codes else len(tokens)
    text = _fill_whole(whole.lstrip("0"), tokens[:point], grouped="," in layout["whole"])
    return text + _fill_decimals(decimals.rstrip("0"), tokens[point:]), rounded


def _round(value: Decimal, places: int) -> Decimal:
    return _ROUNDING.quantize(value, Decimal(1).scaleb(-places))


def _fill_whole(digits: str, tokens: list[_Token], *, grouped: bool) -> str:
    """Put digits into their places from the right. The leftmost place takes all that remain."""
    places = [index for index, token in enumerate(tokens) if token.code in _DIGIT_CODES]
    parts = [token.text or token.code.strip("0#?,") for token in tokens]
    if not places:
        return "".join(parts) + digits
    written = 0
    for index in reversed(places):
        count = len(digits) if index == places[0] else 1
        taken, digits = digits[-count:], digits[:-count]
        for digit in reversed(taken or tokens[index].code.strip("#?")):
            separator = "," if grouped and written and written % 3 == 0 else ""
            parts[index] = digit + separator + parts[index]
            written += 1
    return "".join(parts)


def _fill_decimals(digits: str, tokens: list[_Token]) -> str:
    remaining = iter(digits)
    return "".join(
        next(remaining, token.code.strip("#?")) if token.code in _DIGIT_CODES else token.text or token.code
        for token in tokens
    )


def show_moment(value: Moment, number_format: str) -> str:
    """Return a date, a time or a duration as it is shown."""
    section = _parse_sections(number_format)[0]
    codes = section.codes
    parts = _list_moment_parts(value, twelve_hours="am/pm" in codes)
    is_english = all(_ENGLISH_LOCALE.fullmatch(locale) for locale in section.locales)
    units = [code.strip("[")[0] for code in codes if code not in ".,"]
    shown = []
    position = 0
    for token in section.tokens:
        code = token.code
        if code in ".,":
            shown.append(token.text or code)
            continue
        # An `m` means minutes after hours or before seconds, and otherwise the month.
        is_in_time = units[position - 1 : position] == ["h"] or units[position + 1 : position + 2] == ["s"]
        if code in ("m", "mm") and is_in_time:
            code = code.upper()
        if code not in parts or (parts[code].isalpha() and not is_english):
            raise UnsupportedFormat
        shown.append(parts[code])
        position += 1
    return "".join(shown).strip()


def _list_moment_parts(value: Moment, *, twelve_hours: bool) -> dict[str, str]:
    """Return what each code shows. `M` and `MM` are the minutes."""
    numbers: dict[str, int] = {}
    parts: dict[str, str] = {}
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        if value.days < 0:
            raise UnsupportedFormat
        seconds = round(value.total_seconds())
        parts = {"[h]": str(seconds // 3600), "[hh]": f"{seconds // 3600:02}"}
    else:
        if not isinstance(value, datetime.datetime):
            value = datetime.datetime.combine(value, datetime.time())
        value += datetime.timedelta(milliseconds=500)
        seconds = value.hour * 3600 + value.minute * 60 + value.second
        month = _MONTHS.split()[value.month - 1]
        weekday = _WEEKDAYS.split()[value.weekday()]
        numbers = {"m": value.month, "d": value.day}
        parts = {"yy": f"{value.year % 100:02}", "yyyy": str(value.year), "mmm": month[:3], "mmmm": month}
        parts |= {"ddd": weekday[:3], "dddd": weekday}
    hour = seconds // 3600 % 24
    parts["am/pm"] = "AM" if hour < 12 else "PM"
    if twelve_hours:
        hour = hour % 12 or 12
    numbers |= {"h": hour, "M": seconds // 60 % 60, "s": seconds % 60}
    for code, number in numbers.items():
        parts |= {code: str(number), code * 2: f"{number:02}"}
    return parts

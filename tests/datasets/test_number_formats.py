"""A workbook's cells are read as they are shown, or refused."""

import datetime
import io
import random
from contextlib import suppress
from decimal import Decimal

import openpyxl
import pytest

from agentgate.datasets.formats.number_formats import UnsupportedFormat, show_moment, show_number
from tests.datasets.support import assert_refused, read_cases

DAY = datetime.datetime(2024, 1, 2, 15, 4, 5)
ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
SHOWN = [
    (501, "00000", "00501"),
    (0.25, "0%", "25%"),
    (0.07125, "0.00%", "7.13%"),
    (1250, '"$"#,##0.00', "$1,250.00"),
    (-40, '"$"#,##0.00', "-$40.00"),
    (1234567.5, "#,##0.00\\ [$€-407]", "1,234,567.50 €"),
    (-40, ACCOUNTING, "$(40.00)"),
    (0, ACCOUNTING, "$-"),
    (-0.001, "0.00", "0.00"),
    (0.5, "#.0#", ".5"),
    (12345678, "000-00-0000", "012-34-5678"),
    (12345, "0.00E+00", "1.23E+04"),
    (5, 'General" kg"', "5 kg"),
    ("7", '"ID-"@', "ID-7"),
    ("text", "[$-F800]dddd;@", "text"),
    ("text", ACCOUNTING, "text"),
    (DAY, "dd/mm/yyyy", "02/01/2024"),
    (DAY, "[$-409]dddd, mmmm d, yyyy;@", "Tuesday, January 2, 2024"),
    (DAY, "d.m.yy h:mm AM/PM", "2.1.24 3:04 PM"),
    (DAY.time(), "mm:ss", "04:05"),
    (datetime.timedelta(hours=26), "[h]:mm", "26:00"),
]


def as_workbook(column, cells):
    book = openpyxl.Workbook()
    book.active.append(["input", column])
    for value, number_format, *_ in cells:
        book.active.append(["a", value])
        book.active.cell(book.active.max_row, 2).number_format = number_format
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def test_cells_are_read_as_shown(tmp_path):
    cases = read_cases(tmp_path, "c.xlsx", as_workbook("expected", SHOWN))
    assert [case["expected"] for case in cases] == [shown for _, _, shown in SHOWN]


def test_a_number_check_gets_the_number_that_is_shown(tmp_path):
    cells = [(0.25, "0%", "25"), (-40, ACCOUNTING, "-40"), (501, "00000", "501"), (3.14159, "0.00", "3.14")]
    cases = read_cases(tmp_path, "c.xlsx", as_workbook("number", cells))
    assert [case["checks"] for case in cases] == [[{"number": number}] for _, _, number in cells]


@pytest.mark.parametrize(
    "cell",
    [
        (DAY, "mm-dd-yy"),  # This is saved as the short date of the reader's own region.
        (DAY, "[$-F800]dddd, mmmm dd, yyyy"),
        (DAY, "[$-407]d. mmmm yyyy"),
        (1.5, "# ?/?"),
        (1500, '#,##0,"k"'),
        (5, "[<10]0;0.0"),
        (5, ";;;"),
    ],
)
def test_what_cannot_be_shown_is_refused_where_it_is_read(tmp_path, cell):
    assert_refused(tmp_path, "c.xlsx", as_workbook("expected", [cell]), 2, "cell B2 has a number format")
    assert read_cases(tmp_path, "c.xlsx", as_workbook("notes", [cell])) == [{"input": "a"}]


def test_any_format_is_shown_or_refused_and_keeps_its_digits():
    rng = random.Random(1)
    parts = [*'0#?.,%;@-/ ymdhs[]"\\_', "E+00", "General", "[h]", "AM/PM"]
    for _ in range(3000):
        value = Decimal(rng.randint(-(10**9), 10**9)).scaleb(-2)
        assert show_number(f"{value:f}", "#,##0.00") == f"{value:,.2f}"
        number_format = "".join(rng.choices(parts, k=rng.randint(1, 6)))
        with suppress(UnsupportedFormat):
            assert Decimal(show_number(f"{value:f}", number_format).number) * value >= 0
        with suppress(UnsupportedFormat):
            show_moment(DAY, number_format)

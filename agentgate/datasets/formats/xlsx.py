"""Excel workbooks. Every sheet is a table of cases, unless it is empty or named as notes."""

import datetime
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterable
from decimal import Decimal
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from agentgate import limits
from agentgate.datasets.columns import NOTES, ColumnMapping, folded
from agentgate.datasets.tables import COLUMNS, Grid, find_header, is_blank, table_rows
from agentgate.errors import Place, UsageError
from agentgate.files.text import Rows
from agentgate.files.validation import suggest_name

UNPACKED_BYTES = 256 * limits.MB
CELLS = 10_000_000
"""The rectangle from A1 to a sheet's last value, which is held in memory whole."""

_NOTE_SHEETS = NOTES | {"readme", "read_me", "about", "info", "instructions"}
_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_EXACT_BELOW = 1e15
_DAMAGED = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    KeyError,
    EOFError,
    RuntimeError,
)


class _Fault(str):
    """Stands in for a cell without a usable value, and says what is wrong with it."""


def read_workbook(data: bytes, name: str, columns: ColumnMapping, only: str | None, named_at: Place) -> Rows:
    try:
        book = _Book(data, name)
        if only is not None and only not in book.sheets:
            raise UsageError(
                f"`{name}` has no sheet `{only}`",
                place=named_at,
                hint=suggest_name(only, book.sheets, "sheets"),
            )
        for title in book.sheets if only is None else [only]:
            yield from book.rows(title, columns, chosen=only is not None)
    except _DAMAGED:
        raise UsageError(
            "it is not an Excel workbook, or it is damaged or has a password",
            place=Place(name),
            hint="Open it and save it again as .xlsx, without a password.",
        ) from None


class _Book:
    def __init__(self, data: bytes, name: str) -> None:
        self._name = name
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in self._archive.infolist()) > UNPACKED_BYTES:
            raise UsageError(
                f"it unpacks to more than {UNPACKED_BYTES // limits.MB} MB",
                place=Place(name),
                hint="Split it, or save it as CSV.",
            )
        index = ElementTree.fromstring(self._archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        self._parts = {
            sheet.get("name"): posixpath.normpath(posixpath.join("/xl", targets[link]))[1:]
            for sheet in index.iterfind(".//{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }
        self._never_calculated = any(
            settings.get("fullCalcOnLoad") in ("1", "true") for settings in index.iterfind("{*}calcPr")
        )
        self._workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.sheets = [s.name for s in self._workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]

    def rows(self, title: str, columns: ColumnMapping, *, chosen: bool) -> Rows:
        several = len(self.sheets) > 1
        file = f"{self._name}#{title}" if several else self._name
        xml = self._archive.read(self._parts[title])
        _refuse_sprawl(xml, file)
        sheet = self._workbook.get_sheet_by_name(title, load_merged_cells=True)
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        grid: Grid = [(line, _texts(values[line - 1])) for line in range(1, len(values) + 1)]
        header = find_header(grid, columns)
        if several and not chosen and header is not None and not columns.has_input(grid[header][1]):
            if folded(title) in _NOTE_SHEETS:
                return
            raise UsageError(
                f"the sheet `{title}` has no column for the input",
                place=Place(file, grid[header][0]),
                hint="If it holds cases, correct its header or `columns`. If not, call it `Notes`, or name"
                f" the sheets to read, as in `cases: {posixpath.basename(self._name)}#Cases`.",
            )
        _refuse_bare_formulas(xml, file, never_calculated=self._never_calculated)
        if header is not None:
            _refuse_faults(grid[header:], file)
            _fill_merged(sheet, grid, header, file)
            yield from table_rows(grid, header, file, columns)


def _texts(row: Iterable[object]) -> list[str]:
    return [cell if type(cell) is str and "\r" not in cell else _text(cell) for cell in row]


def _text(cell: object) -> str:
    """A value as it would be typed. Number formats are not applied."""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, int | float):
        if not abs(cell) < _EXACT_BELOW:
            return _Fault("holds a number of more than 15 digits, which a spreadsheet rounds")
        # Fifteen digits are what Excel shows: 0.1 + 0.2 is 0.3.
        return format(Decimal(f"{cell:.15g}"), "f")
    if isinstance(cell, CellError):
        return _Fault(f"holds the error {cell.value}")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell).replace("\r\n", "\n").replace("\r", "\n")


def _address(line: int, index: int) -> str:
    letters = ""
    while index >= 0:
        index, letter = divmod(index, 26)
        letters, index = chr(ord("A") + letter) + letters, index - 1
    return f"{letters}{line}"


def _refuse_sprawl(xml: bytes, file: str) -> None:
    """One stray value in a far corner would take more memory than there is."""
    letters, height = set(), 0
    for found in _CELL.finditer(xml):
        letters.add(found[1])
        height = max(height, int(found[2][:12]))
    last = max(letters, key=lambda name: (len(name), name), default=b"").upper()[:8]
    width = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last)))
    if width > COLUMNS or width * height > CELLS:
        raise UsageError(
            f"its values reach to column {last.decode()} and row {height}",
            place=Place(file),
            hint=f"A sheet may span {COLUMNS:,} columns and {CELLS:,} cells. Delete stray values.",
        )


def _refuse_bare_formulas(xml: bytes, file: str, *, never_calculated: bool) -> None:
    """Programs write formulas with no result, or with 0 for one, and these read like ordinary cells."""
    if not _FORMULA.search(xml):
        return
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        for cell in element.iterfind("{*}c[{*}f]"):
            value = cell.findtext("{*}v")
            gives_empty_text = value == "" and cell.get("t") == "str" and not never_calculated
            if (not value and not gives_empty_text) or (value == "0" and never_calculated):
                line = element.get("r", "")
                raise UsageError(
                    f"cell {cell.get('r', '')} holds a formula that has not been calculated",
                    place=Place(file, int(line) if line.isdecimal() else None),
                    hint="Open the file in a spreadsheet and save it, or store the cell as text.",
                )
        element.clear()


def _refuse_faults(grid: Grid, file: str) -> None:
    for line, row in grid:
        for index, cell in enumerate(row):
            if type(cell) is _Fault:
                raise UsageError(
                    f"cell {_address(line, index)} {cell}",
                    place=Place(file, line),
                    hint="Correct it, or format the cell as text and type the value again.",
                )


def _fill_merged(sheet: CalamineSheet, grid: Grid, header: int, file: str) -> None:
    """A cell merged down over several rows belongs to each, though only the first stores it."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if not header < top < len(grid) or left >= len(grid[top][1]) or not (value := grid[top][1][left]):
            continue
        if not is_blank(grid[header][1][left + 1 : right + 1]):
            raise UsageError(
                f"cells {_address(top + 1, left)} to {_address(bottom + 1, right)} are merged across columns",
                place=Place(file, top + 1),
                hint="Unmerge them. If the row is a heading or a note, remove it.",
            )
        for _, row in grid[top + 1 : bottom + 1]:
            if not is_blank(row):
                row[left] = value

"""Reads cases from an Excel workbook. Each sheet is a table of cases, unless it is empty or holds notes."""

import datetime
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from agentgate import limits
from agentgate.datasets.columns import NOTE_NAMES, ColumnMapping, normalise_name
from agentgate.datasets.formats import number_formats
from agentgate.datasets.formats.base import CaseSource
from agentgate.datasets.tables import MAX_COLUMNS, Grid, find_header, is_blank, table_to_cases
from agentgate.errors import Place, UsageError
from agentgate.files.text import Rows
from agentgate.files.validation import suggest_name

MAX_UNPACKED_BYTES = 256 * limits.MB
MAX_CELLS = 10_000_000
"""The size of the rectangle from A1 to a sheet's last value, all of which is held in memory."""

_NOTE_SHEETS = NOTE_NAMES | {"readme", "read_me", "about", "info", "instructions"}
# The opening tag of a cell that is not empty, with its column letters and its row number.
_CELL_TAG = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[\s>/]")
_SMALLEST_ROUNDED_NUMBER = 1e15
_UNSHOWABLE = "has a number format that agentgate cannot show, or that differs from computer to computer"
_DAMAGED_FILE_ERRORS = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    KeyError,
    EOFError,
    RuntimeError,
)


class _UnusableCell(str):
    """Takes the place of a cell that has no usable value. Its text says what is wrong."""

    hint = "Correct it, or format the cell as text and type the value again."


class _UnshowableCell(_UnusableCell):
    hint = "Give it a format that is spelt out, such as `yyyy-mm-dd` or `0.00`, or type it as text."


def read_cases(source: CaseSource) -> Rows:
    return read_workbook(source.read_bytes(), source.name, source.columns, source.sheet, source.named_at)


def read_workbook(data: bytes, name: str, columns: ColumnMapping, sheet: str | None, named_at: Place) -> Rows:
    """Yield the cases in the named sheet, or in all sheets. Raises a `UsageError` about `name`."""
    try:
        workbook = _Workbook(data, name)
        if sheet is None:
            for title in workbook.sheets:
                yield from workbook.read_sheet(title, columns, requested=False)
        elif sheet in workbook.sheets:
            yield from workbook.read_sheet(sheet, columns, requested=True)
        else:
            hint = suggest_name(sheet, workbook.sheets, "sheets")
            raise UsageError(f"`{name}` has no sheet `{sheet}`", place=named_at, hint=hint)
    except _DAMAGED_FILE_ERRORS:
        raise UsageError(
            "it is not an Excel workbook, or it is damaged or has a password",
            place=Place(name),
            hint="Open it and save it again as .xlsx, without a password.",
        ) from None


class _Workbook:
    """An open workbook. Calamine reads the values, and the raw XML tells what calamine does not."""

    def __init__(self, data: bytes, name: str) -> None:
        self._name = name
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in self._archive.infolist()) > MAX_UNPACKED_BYTES:
            raise UsageError(
                f"it unpacks to more than {MAX_UNPACKED_BYTES // limits.MB} MB",
                place=Place(name),
                hint="Split it, or save it as CSV.",
            )
        index = ElementTree.fromstring(self._archive.read("xl/workbook.xml"))
        self._sheet_paths = self._find_sheet_paths(index)
        # A program that writes formulas without evaluating them asks Excel to do so on opening.
        self._never_calculated = any(
            settings.get("fullCalcOnLoad") in ("1", "true") for settings in index.iterfind("{*}calcPr")
        )
        self._formats_by_style = self._read_number_formats()
        self._calamine = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.sheets = [
            sheet.name for sheet in self._calamine.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
        ]

    def _find_sheet_paths(self, index: ElementTree.Element) -> dict[str | None, str]:
        """Return the path of each sheet's XML inside the archive, by the sheet's title."""
        relationships = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.get("Target", "") for link in relationships}
        paths = {}
        for sheet in index.iterfind(".//{*}sheet"):
            for attribute, link_id in sheet.items():
                if attribute.endswith("}id"):
                    absolute = posixpath.normpath(posixpath.join("/xl", targets[link_id]))
                    paths[sheet.get("name")] = absolute[1:]
        return paths

    def _read_number_formats(self) -> dict[str, str | None]:
        """Return the format of each cell style that has one. None is a format that the file leaves open."""
        if "xl/styles.xml" not in self._archive.namelist():
            return {}
        styles = ElementTree.fromstring(self._archive.read("xl/styles.xml"))
        codes = {str(number): code for number, code in number_formats.BUILTIN_FORMATS.items()}
        for entry in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[entry.get("numFmtId", "")] = entry.get("formatCode") or "General"
        formats = (codes.get(style.get("numFmtId", "0")) for style in styles.iterfind("{*}cellXfs/{*}xf"))
        return {
            str(index): code
            for index, code in enumerate(formats)
            if code is None or code.lower() not in ("general", "@")
        }

    def _apply_number_formats(
        self, xml: bytes, values: Sequence[Sequence[object]], grid: Grid, is_used: Sequence[bool]
    ) -> None:
        """Replace the stored value of each formatted cell by what the sheet shows."""
        if not self._formats_by_style:
            return
        for row_index, column, style in _list_cell_styles(xml):
            if style not in self._formats_by_style or row_index >= len(grid) or column >= len(is_used):
                continue
            _, row = grid[row_index]
            if type(row[column]) is not str or not row[column]:
                continue
            try:
                row[column] = _show_cell(
                    values[row_index][column], row[column], self._formats_by_style[style]
                )
            except number_formats.UnsupportedFormat:
                # Where nothing reads the column, such a cell is no reason to stop.
                row[column] = _UnshowableCell(_UNSHOWABLE) if is_used[column] else ""

    def read_sheet(self, title: str, columns: ColumnMapping, *, requested: bool) -> Rows:
        """Yield a sheet's cases. `requested` says that the suite names this sheet, so it is not notes."""
        has_other_sheets = len(self.sheets) > 1
        file = f"{self._name}#{title}" if has_other_sheets else self._name
        xml = self._archive.read(self._sheet_paths[title])
        _reject_oversized_sheet(xml, file)
        sheet = self._calamine.get_sheet_by_name(title, load_merged_cells=True)
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        grid: Grid = [(index + 1, _format_row(values[index])) for index in range(len(values))]
        header_index = find_header(grid, columns)
        if has_other_sheets and not requested and header_index is not None:
            header_line, header = grid[header_index]
            if not columns.has_input(header):
                self._require_notes_sheet(title, Place(file, header_line))
                return
        _reject_uncalculated_formulas(xml, file, never_calculated=self._never_calculated)
        if header_index is not None:
            is_used = [not name or _is_read(name, columns) for name in grid[header_index][1]]
            self._apply_number_formats(xml, values, grid, is_used)
            _reject_unusable_cells(grid[header_index:], file)
            _fill_merged_cells(sheet, grid, header_index, file)
            yield from table_to_cases(grid, header_index, file, columns)

    def _require_notes_sheet(self, title: str, place: Place) -> None:
        """A sheet without inputs may be cases under a misspelt header, so only its title can excuse it."""
        if normalise_name(title) not in _NOTE_SHEETS:
            raise UsageError(
                f"the sheet `{title}` has no column for the input",
                place=place,
                hint="If it holds cases, correct its header or `columns`. If not, call it `Notes`, or name"
                f" the sheets to read, as in `cases: {posixpath.basename(self._name)}#Cases`.",
            )


def _is_read(name: str, columns: ColumnMapping) -> bool:
    """Return whether a column is more than metadata that has merely been kept or set aside."""
    targets = columns.find_targets(name)
    return any(target not in (("metadata", name), ("metadata",), ("description",)) for target in targets)


def _list_cell_styles(xml: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield each cell's row and column, counted from 0, and its style. Addresses may be left out."""
    row_index = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        line = element.get("r", "")
        row_index = int(line) - 1 if line.isdecimal() else row_index + 1
        column = -1
        for cell in element.iterfind("{*}c"):
            letters = cell.get("r", "").rstrip("0123456789")
            column = _count_columns(letters) - 1 if letters else column + 1
            yield row_index, column, cell.get("s", "0")
        element.clear()


def _count_columns(letters: str) -> int:
    """Return how many columns there are from `A` to the one with these letters."""
    count = 0
    for letter in letters.upper()[:8]:
        count = count * 26 + ord(letter) - ord("A") + 1
    return count


def _show_cell(value: object, stored: str, number_format: str | None) -> str:
    if isinstance(value, str | bool):
        return number_formats.show_text(stored, number_format or "")
    if number_format is None:
        raise number_formats.UnsupportedFormat
    if isinstance(value, number_formats.Moment):
        return number_formats.show_moment(value, number_format)
    return number_formats.show_number(stored, number_format)


def _format_row(row: Iterable[object]) -> list[str]:
    # Most cells are plain text, and are spared the call.
    return [cell if type(cell) is str and "\r" not in cell else _format_cell(cell) for cell in row]


def _format_cell(cell: object) -> str:
    """Return a cell's value as it is shown when the cell has no number format."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float):
        if not abs(cell) < _SMALLEST_ROUNDED_NUMBER:
            return _UnusableCell("holds a number of more than 15 digits, which a spreadsheet rounds")
        # Excel shows fifteen digits, so that 0.1 + 0.2 is 0.3.
        return format(Decimal(f"{cell:.15g}"), "f")
    if isinstance(cell, CellError):
        return _UnusableCell(f"holds the error {cell.value}")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    if isinstance(cell, datetime.timedelta):
        return _format_duration(cell)
    return str(cell).replace("\r\n", "\n").replace("\r", "\n")


def _format_duration(duration: datetime.timedelta) -> str:
    sign = "-" if duration.days < 0 else ""
    minutes, seconds = divmod(round(abs(duration.total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{sign}{hours}:{minutes:02}:{seconds:02}"


def _format_address(line: int, column_index: int) -> str:
    """Return an address such as `B7`. Columns are counted from 0."""
    letters = ""
    while column_index >= 0:
        quotient, remainder = divmod(column_index, 26)
        letters = chr(ord("A") + remainder) + letters
        column_index = quotient - 1
    return f"{letters}{line}"


def _reject_oversized_sheet(xml: bytes, file: str) -> None:
    """Measure a sheet before it is loaded: one stray value in a far corner could exhaust the memory."""
    column_names = set()
    height = 0
    for match in _CELL_TAG.finditer(xml):
        column_names.add(match[1])
        height = max(height, int(match[2][:12]))
    last_column = max(column_names, key=lambda name: (len(name), name), default=b"").upper()[:8]
    width = _count_columns(last_column.decode())
    if width > MAX_COLUMNS or width * height > MAX_CELLS:
        raise UsageError(
            f"its values reach to column {last_column.decode()} and row {height}",
            place=Place(file),
            hint=f"A sheet may span {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Delete stray values.",
        )


def _reject_uncalculated_formulas(xml: bytes, file: str, *, never_calculated: bool) -> None:
    """Programs write formulas with no result, or with 0 as one. They would be read as ordinary cells."""
    if not _FORMULA_TAG.search(xml):
        return
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        for cell in element.iterfind("{*}c[{*}f]"):
            if not _has_result(cell, never_calculated=never_calculated):
                line = element.get("r", "")
                raise UsageError(
                    f"cell {cell.get('r', '')} holds a formula that has not been calculated",
                    place=Place(file, int(line) if line.isdecimal() else None),
                    hint="Open the file in a spreadsheet and save it, or store the cell as text.",
                )
        element.clear()


def _has_result(formula_cell: ElementTree.Element, *, never_calculated: bool) -> bool:
    value = formula_cell.findtext("{*}v")
    if never_calculated:
        return value not in (None, "", "0")
    is_empty_text = value == "" and formula_cell.get("t") == "str"
    return bool(value) or is_empty_text


def _reject_unusable_cells(grid: Grid, file: str) -> None:
    for line, row in grid:
        for index, cell in enumerate(row):
            if isinstance(cell, _UnusableCell):
                raise UsageError(
                    f"cell {_format_address(line, index)} {cell}",
                    place=Place(file, line),
                    hint=cell.hint,
                )


def _fill_merged_cells(sheet: CalamineSheet, grid: Grid, header_index: int, file: str) -> None:
    """Copy the value of a cell that is merged downwards into each of its rows. Only the first stores it."""
    _, header = grid[header_index]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if not header_index < top < len(grid):
            continue
        _, first_row = grid[top]
        if left >= len(first_row) or not first_row[left]:
            continue
        if not is_blank(header[left + 1 : right + 1]):
            cells = f"{_format_address(top + 1, left)} to {_format_address(bottom + 1, right)}"
            raise UsageError(
                f"cells {cells} are merged across columns",
                place=Place(file, top + 1),
                hint="Unmerge them. If the row is a heading or a note, remove it.",
            )
        for _, row in grid[top + 1 : bottom + 1]:
            if not is_blank(row):
                row[left] = first_row[left]

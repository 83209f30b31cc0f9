"""Reads cases from a CSV or TSV file, detecting its separator from the header."""

import importlib.util
import io
import re
from contextlib import suppress
from types import ModuleType

from agentgate import limits
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.formats.base import CaseSource
from agentgate.datasets.tables import Grid, find_header, score_header, table_to_cases
from agentgate.errors import Place, UsageError
from agentgate.files.text import NumberCell, Rows

# Excel's way to state the separator: a first line such as `sep=;`.
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
# When two separators fit equally well, the earlier one wins.
_CSV_SEPARATORS = ",;\t|"
_TSV_SEPARATORS = "\t,;|"
_SAMPLE_CHARACTERS = 64 * 1024
_DECIMAL_COMMA = re.compile(
    r"\s*(?P<sign>-?)[$€£]?\s?(?P<whole>\d+|\d{1,3}(?:[.\s]\d{3})+),(?P<decimals>\d+)\s?(?:[$€£%]|[A-Za-z]+)?\s*"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"\s*-?[$€£]?\s?[1-9]\d{0,2}([.,])\d{3}\s?(?:[$€£%]|[A-Za-z]+)?\s*")


def _load_private_csv_parser() -> ModuleType:
    """Return an instance of the standard library's CSV parser that accepts long cells.

    The parser refuses cells over 128 kB, and `csv.field_size_limit` would change that for the whole
    process. The limit is stored in each instance of the `_csv` module, so we make one of our own.
    """
    module_spec = importlib.util.find_spec("_csv")
    assert module_spec and module_spec.loader
    parser = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(parser)
    parser.field_size_limit(limits.MAX_FILE_BYTES)
    return parser


_csv = _load_private_csv_parser()


def read_cases(source: CaseSource) -> Rows:
    return read_delimited(source.read_text(), source.name, source.columns)


def read_delimited(text: str, name: str, columns: ColumnMapping) -> Rows:
    """Return the cases in the text of a CSV or TSV file. Raises a `UsageError` about `name`."""
    separators = _TSV_SEPARATORS if name.lower().endswith(".tsv") else _CSV_SEPARATORS
    if stated := _SEPARATOR_LINE.match(text):
        separators = stated[1]
        text = text[stated.end() :]
    sample = text[:_SAMPLE_CHARACTERS]
    headers = {separator: _guess_header(sample, separator, columns) for separator in separators}
    separator = max(headers, key=lambda candidate: score_header(headers[candidate], columns))
    # Spaces after a separator are padding if the header has them too. Otherwise they belong to the text.
    padded = any(cell.startswith(" ") for cell in headers[separator][1:])
    grid = _parse_grid(text, separator, name, padded=padded)
    header_index = find_header(grid, columns)
    if header_index is None:
        return iter(())
    if separator == ";":
        _mark_decimal_commas(grid)
    return table_to_cases(grid, header_index, name, columns)


def _mark_decimal_commas(grid: Grid) -> None:
    """Spreadsheets separate cells by semicolons where the comma starts the decimals, as in `25,5`.

    `1,250` could mean either number. So could `1.250`, once another cell has shown a decimal comma.
    """
    doubtful = []
    has_decimal_comma = False
    for _, row in grid:
        for index, cell in enumerate(row):
            if match := _THOUSANDS_OR_DECIMALS.fullmatch(cell):
                doubtful.append((row, index, match[1]))
            elif match := _DECIMAL_COMMA.fullmatch(cell):
                whole = re.sub(r"\D", "", match["whole"])
                row[index] = NumberCell.create(cell, f"{match['sign']}{whole}.{match['decimals']}")
                has_decimal_comma = True
    for row, index, mark in doubtful:
        if has_decimal_comma or mark == ",":
            row[index] = NumberCell.create(row[index], None)


def _guess_header(sample: str, separator: str, columns: ColumnMapping) -> list[str]:
    """Return the likeliest header, supposing that `separator` is right. Its cells keep their padding."""
    best: list[str] = []
    for padded in (False, True):
        reader = _csv.reader(io.StringIO(sample, newline=None), delimiter=separator, skipinitialspace=padded)
        grid: Grid = []
        with suppress(_csv.Error):
            grid.extend(enumerate(reader))
        index = find_header(grid, columns)
        if index is None:
            continue
        _, header = grid[index]
        if not best or score_header(header, columns).by_names > score_header(best, columns).by_names:
            best = header
            if padded:
                # The reader has removed the padding, which the caller looks for.
                best = [f" {cell}" for cell in header]
    return best


def _parse_grid(text: str, separator: str, name: str, *, padded: bool) -> Grid:
    lines = io.StringIO(text, newline=None)
    reader = _csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    grid: Grid = []
    line = 1
    try:
        for row in reader:
            grid.append((line, row))
            line = reader.line_num + 1
    except _csv.Error as error:
        if "end of data" in str(error):
            cause = "a quote that opens in this row is never closed"
        elif reader.line_num > line:
            cause = f"a quote that opens in this row is not closed before the next, on line {reader.line_num}"
        else:
            cause = "text follows a closing quote"
        raise UsageError(
            cause,
            place=Place(name, line),
            hint='Put quotes around the whole cell and double those inside it: "say ""hi"" to me".',
        ) from None
    return grid

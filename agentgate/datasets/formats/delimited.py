"""CSV and TSV."""

import csv
import io
import re
from contextlib import suppress

from agentgate import limits
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.tables import Grid, find_header, likeness, table_rows
from agentgate.errors import Place, UsageError
from agentgate.files.text import Rows

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_SAMPLE = 64 * 1024


def read_delimited(text: str, name: str, columns: ColumnMapping) -> Rows:
    # The module's own limit is 128 kB a cell, and it has no setting for one reader.
    csv.field_size_limit(limits.MAX_FILE_BYTES)
    separators = "\t,;|" if name.lower().endswith(".tsv") else ",;\t|"
    if stated := _SEPARATOR_LINE.match(text):
        separators, text = stated[1], text[stated.end() :]
    headers = {separator: _header(text[:_SAMPLE], separator, columns) for separator in separators}
    separator = max(headers, key=lambda separator: likeness(headers[separator], columns))
    # Spaces after a separator are padding if the header has them too, and else part of the text.
    padded = any(cell.startswith(" ") for cell in headers[separator][1:])
    grid = _grid(text, separator, name, padded=padded)
    header = find_header(grid, columns)
    return iter(()) if header is None else table_rows(grid, header, name, columns)


def _header(sample: str, separator: str, columns: ColumnMapping) -> list[str]:
    """The likeliest header if `separator` is the one."""
    best: list[str] = []
    for padded in (False, True):
        reader = csv.reader(io.StringIO(sample, newline=None), delimiter=separator, skipinitialspace=padded)
        grid: Grid = []
        with suppress(csv.Error):
            grid.extend(enumerate(reader))
        at = find_header(grid, columns)
        if at is not None and (not best or likeness(grid[at][1], columns)[:2] > likeness(best, columns)[:2]):
            # The reader has taken the padding off, and the caller looks for it.
            best = [f" {cell}" if padded else cell for cell in grid[at][1]]
    return best


def _grid(text: str, separator: str, name: str, *, padded: bool) -> Grid:
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=padded, strict=True
    )
    grid: Grid = []
    line = 1
    try:
        for row in reader:
            grid.append((line, row))
            line = reader.line_num + 1
    except csv.Error as error:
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

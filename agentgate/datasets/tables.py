"""Turns a table of text, from a CSV file or a sheet, into cases.

It finds the header and accounts for every other row. A row that may or may not be a case, such as a
total or a second header, is refused with its line, so that none is silently dropped or sent to the agent.
"""

import re
from itertools import islice
from typing import NamedTuple

from agentgate.datasets.cells import parse_label
from agentgate.datasets.columns import INPUT_KEYS, ColumnMapping, RowConverter, normalise_name
from agentgate.errors import Place, UsageError
from agentgate.files.text import Rows
from agentgate.phrase import truncate

MAX_COLUMNS = 1000
MAX_HEADER_CANDIDATES = 50
"""The header must be among this many rows at the top, not counting blank ones."""

Grid = list[tuple[int, list[str]]]
"""Every row of a table, including blank ones, as the line on which it starts and its cells."""

_MAX_NAME_LENGTH = 1000
_TOTAL_LABEL = re.compile(
    r"(?:grand |sub-?)?totals?:?|(?:sum|average|mean|count|summe|gesamt):?", re.IGNORECASE
)
_FOOTNOTE = re.compile(
    r"(?:notes?|source|totals?)\s*:|(?:generated|exported) (?:on|by|at|from)\b|\(?\d+ rows?\b|```",
    re.IGNORECASE,
)
_NUMERIC_OR_EMPTY = re.compile(r"[\d\s.,%$€£+-]*")


class HeaderScore(NamedTuple):
    """How much a row looks like the header. Scores compare field by field, and the greater is likelier."""

    has_input: bool
    known_names: int
    filled_cells: int

    @property
    def by_names(self) -> tuple[bool, int]:
        """The score without the number of cells, which says little once names are recognised."""
        return self.has_input, self.known_names


def is_blank(row: list[str]) -> bool:
    return not "".join(row).strip()


def score_header(row: list[str], columns: ColumnMapping) -> HeaderScore:
    names = [name for name in _list_filled(row[:MAX_COLUMNS]) if len(name) < _MAX_NAME_LENGTH]
    known = {normalise_name(name) for name in names if columns.find_targets(name)}
    return HeaderScore(columns.has_input(names), len(known), len(names))


def find_header(grid: Grid, columns: ColumnMapping) -> int | None:
    """Return the index of the likeliest header, or None if every row is blank."""

    def rank(index: int) -> tuple[int, ...]:
        score = score_header(grid[index][1], columns)
        # Cells count only if no row names an input. That finds a row for the error to point at.
        return score.by_names if score.has_input else score

    filled_rows = (index for index, (_, row) in enumerate(grid) if not is_blank(row))
    return max(islice(filled_rows, MAX_HEADER_CANDIDATES), key=rank, default=None)


def table_to_cases(grid: Grid, header_index: int, file: str, columns: ColumnMapping) -> Rows:
    """Yield an unvalidated case for each row under the header. Raises `UsageError`."""
    header_line, header = grid[header_index]
    header_place = Place(file, header_line)
    names = _read_column_names(header, header_place)
    columns.require_sources(names, "column", header_place)
    converter = RowConverter(names, columns, header_place, from_table=True)
    input_column = _find_input_column(converter, header_place)

    _reject_cases_above_header(grid, header_index, input_column, file)
    below_header = grid[header_index + 1 :]
    _reject_footer(below_header, input_column, file)
    body = _drop_blanks_and_repeated_headers(below_header, names, input_column, file, columns)
    _reject_ragged_rows(body, names, len(header), file)
    _reject_unnamed_columns(body, names, file)

    for line, row in body:
        place = Place(file, line)
        case = converter.fill_case({}, row, place)
        if case.keys().isdisjoint(INPUT_KEYS):
            raise UsageError(
                f"this row has nothing under `{names[input_column]}`",
                place=place,
                hint="Fill that in. If the row is a heading, a note or a total, remove it.",
            )
        yield case, place


def _list_filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _get_cell(row: list[str], index: int) -> str:
    """Return a cell without the spaces around it, or an empty string if the row is too short."""
    return row[index].strip() if index < len(row) else ""


def _read_column_names(header: list[str], place: Place) -> list[str]:
    names = [parse_label(cell) for cell in header]
    while names and not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        message = f"there are more than {MAX_COLUMNS:,} columns"
        raise UsageError(message, place=place, hint="Put each case in a row.")
    first_numbers: dict[str, int] = {}
    for number, name in enumerate(names, start=1):
        if not name:
            continue
        first = first_numbers.setdefault(normalise_name(name), number)
        if first != number:
            raise UsageError(
                f"columns {first} and {number} are both named `{truncate(name, 80)}`",
                place=place,
                hint="Rename one. To use both, list them in `columns`, as in `contains: [first, second]`.",
            )
    return names


def _find_input_column(converter: RowConverter, header_place: Place) -> int:
    for index, target in converter.targets:
        if target[0] in INPUT_KEYS:
            return index
    raise UsageError(
        "there is no `input` column",
        place=header_place,
        hint="Name the column that holds what is sent to the agent `input`, or map it with `columns`.",
    )


def _reject_cases_above_header(grid: Grid, header_index: int, input_column: int, file: str) -> None:
    """Titles and export details may stand above the header, but sorting a sheet can put cases there too."""
    above = grid[:header_index]
    if not above:
        return
    header_line, header = grid[header_index]
    header_width = len(_list_filled(header))

    def has_only_input(row: list[str]) -> bool:
        return len(_list_filled(row)) == 1 and bool(_get_cell(row, input_column))

    cases_may_have_only_input = any(has_only_input(row) for _, row in grid[header_index + 1 :])
    last_blank = max((index for index, (_, row) in enumerate(above) if is_blank(row)), default=-1)
    for index, (line, row) in enumerate(above):
        cells = _list_filled(row)
        is_set_apart = index < last_blank
        resembles_case = cases_may_have_only_input and has_only_input(row)
        is_title = len(cells) == 1 and (is_set_apart or not resembles_case)
        is_export_detail = len(cells) == 2 and (cells[0].endswith(":") or (is_set_apart and header_width > 2))
        if cells and not is_title and not is_export_detail:
            raise UsageError(
                f"this row is above the header on line {header_line}, and is not plainly a title",
                place=Place(file, line),
                hint="If it is a case, move it below the header. If not, remove it.",
            )


def _reject_footer(rows: Grid, input_column: int, file: str) -> None:
    """A total or a note under the table would otherwise be sent to the agent as a case."""
    line = _find_footer_line(rows, input_column)
    if line is not None:
        raise UsageError(
            "this row looks like a total or a note under the table",
            place=Place(file, line),
            hint="Remove it. If it is a case, move it higher up.",
        )


def _find_footer_line(rows: Grid, input_column: int) -> int | None:
    # The tail is the run of rows at the bottom that have at most one filled cell.
    tail_start = len(rows)
    while tail_start and len(_list_filled(rows[tail_start - 1][1])) <= 1:
        tail_start -= 1
    if not tail_start:
        return None
    # A total may also be the last full row. The first row is never a footer.
    for index in range(max(tail_start - 1, 1), len(rows)):
        line, row = rows[index]
        cells = _list_filled(row)
        if not cells:
            continue
        if _is_total(cells, _get_cell(row, input_column)):
            return line
        if index >= tail_start and (_FOOTNOTE.match(cells[0]) or is_blank(rows[index - 1][1])):
            # If an earlier case also has a single cell, this row is probably a case too.
            if any(len(_list_filled(earlier)) == 1 for _, earlier in rows[:index]):
                return None
            return line
    return None


def _is_total(cells: list[str], input_cell: str) -> bool:
    """Return whether a row is a label such as `Total` followed by numbers alone."""
    label, *figures = cells
    if not _TOTAL_LABEL.fullmatch(label):
        return False
    if input_cell != label and not _NUMERIC_OR_EMPTY.fullmatch(input_cell):
        return False
    return all(_NUMERIC_OR_EMPTY.fullmatch(cell) for cell in figures)


def _drop_blanks_and_repeated_headers(
    rows: Grid, names: list[str], input_column: int, file: str, columns: ColumnMapping
) -> Grid:
    """Return the rows that are cases. A header is repeated where files have been concatenated."""
    header = [normalise_name(name) for name in names]
    spellings = {name.lower() for name in names if name} | {name for name in header if name}
    body = []
    for entry in rows:
        line, row = entry
        input_cell = _get_cell(row, input_column).lstrip("\ufeff")
        if not input_cell and is_blank(row):
            continue
        if input_cell.lower() in spellings:
            leading_cells = [normalise_name(cell) for cell in row[: len(header)]]
            equals_header = leading_cells == header and is_blank(row[len(header) :])
            if equals_header and len(_list_filled(row)) > 1:
                continue
            if equals_header or score_header(row, columns).known_names > 1:
                raise UsageError(
                    "this row could be a case or a second header",
                    place=Place(file, line),
                    hint="Keep one table, under one header, in each file or sheet.",
                )
        body.append(entry)
    return body


def _reject_ragged_rows(body: Grid, names: list[str], header_size: int, file: str) -> None:
    """Even an empty extra cell is refused unless every row has it, because a stray separator leaves one."""
    sizes = {len(row) for _, row in body}
    expected_size = header_size
    if header_size not in sizes:
        expected_size = max(min(sizes, default=0), len(names))
    if sizes == {expected_size}:
        return
    for line, row in body:
        if len(row) == expected_size:
            continue
        if len(row) > expected_size:
            hint = "Put double quotes around text that holds the separator."
        else:
            hint = (
                "Add the missing separators, and put double quotes around text with line breaks."
                " If the row is a note or a total, remove it."
            )
        noun = "cell" if len(row) == 1 else "cells"
        message = f"this row has {len(row)} {noun} where {expected_size} are expected"
        raise UsageError(message, place=Place(file, line), hint=hint)


def _reject_unnamed_columns(body: Grid, names: list[str], file: str) -> None:
    if not body:
        return
    _, first_row = body[0]
    for index in range(len(first_row)):
        if index < len(names) and names[index]:
            continue
        # A data frame is saved with its row numbers in a first column that has no name.
        if index == 0 and all(row[0].isdigit() for _, row in body):
            continue
        for line, row in body:
            if cell := row[index].strip():
                raise UsageError(
                    f"column {index + 1} holds `{truncate(cell, 40)}` but has no name",
                    place=Place(file, line),
                    hint="Name the column. In CSV, put double quotes around text that holds the separator.",
                )

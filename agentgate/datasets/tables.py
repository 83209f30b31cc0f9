"""From a grid of text to cases: finding the header, and accounting for every other row."""

import re
from collections import Counter
from itertools import islice

from agentgate.datasets.cells import label
from agentgate.datasets.columns import INPUTS, ColumnMapping, Plan, folded
from agentgate.errors import Place, UsageError
from agentgate.files.text import Rows
from agentgate.phrase import truncate

COLUMNS = 1000
HEADER_WITHIN = 50
"""The header is among this many rows that are not empty."""

Grid = list[tuple[int, list[str]]]
"""Rows of cells, the empty ones too, each with the line on which it starts."""

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|(?:sum|average|mean|count|summe|gesamt):?", re.IGNORECASE)
_NOTE = re.compile(
    r"(?:notes?|source|totals?)\s*:|(?:generated|exported) (?:on|by|at|from)\b|\(?\d+ rows?\b|```",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[\d\s.,%$€£+-]*")


def is_blank(row: list[str]) -> bool:
    return not "".join(row).strip()


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def likeness(row: list[str], columns: ColumnMapping) -> tuple[bool, int, int]:
    """How much a row looks like the header: whether it names the input, its known names, its cells."""
    names = [name for name in _filled(row[:COLUMNS]) if len(name) < 1000]
    return (
        columns.has_input(names),
        len({folded(name) for name in names if columns.meaning(name)}),
        len(names),
    )


def find_header(grid: Grid, columns: ColumnMapping) -> int | None:
    """The index of the likeliest header, or None in an empty grid."""
    candidates = islice((at for at, (_, row) in enumerate(grid) if not is_blank(row)), HEADER_WITHIN)
    # Cells are counted only where no name is known, to find a row for the message to speak of.
    scores = {at: likeness(grid[at][1], columns) for at in candidates}
    return max(scores, key=lambda at: scores[at][:2] if scores[at][0] else scores[at], default=None)


def table_rows(grid: Grid, header: int, file: str, columns: ColumnMapping) -> Rows:
    line, row = grid[header]
    place = Place(file, line)
    names = _names(row, place)
    columns.require(names, "column", place)
    plan = Plan(names, columns, place, table=True)
    inputs = [index for index, target, _ in plan.steps if target[0] in INPUTS]
    if not inputs:
        raise UsageError(
            "there is no `input` column",
            place=place,
            hint="Name the column that holds what is sent to the agent `input`, or map it with `columns`.",
        )
    _refuse_cases_above(grid, header, inputs[0], file)
    _refuse_footer(grid[header + 1 :], inputs[0], file)
    body = _body(grid[header + 1 :], names, inputs[0], file, columns)
    _refuse_ragged(body, names, len(row), file)
    _refuse_unnamed(body, names, file)
    for line, row in body:
        place = Place(file, line)
        case = plan.fill({}, row, place)
        if "input" not in case and "conversation" not in case:
            raise UsageError(
                f"this row has nothing under `{names[inputs[0]]}`",
                place=place,
                hint="Fill that in. If the row is a heading, a note or a total, remove it.",
            )
        yield case, place


def _names(row: list[str], place: Place) -> list[str]:
    names = [label(cell) for cell in row]
    while names and not names[-1]:
        names.pop()
    if len(names) > COLUMNS:
        raise UsageError(
            f"there are more than {COLUMNS:,} columns", place=place, hint="Put each case in a row."
        )
    seen: dict[str, int] = {}
    for number, name in enumerate(names, start=1):
        if name and (first := seen.setdefault(folded(name), number)) != number:
            raise UsageError(
                f"columns {first} and {number} are both named `{truncate(name, 80)}`",
                place=place,
                hint="Rename one. To use both, list them in `columns`, as in `contains: [first, second]`.",
            )
    return names


def _refuse_cases_above(grid: Grid, header: int, input_at: int, file: str) -> None:
    """Titles and export details may stand above the header, but sorting can put cases there too."""
    above, (header_line, names) = grid[:header], grid[header]
    width = len(_filled(names))

    def is_lone_input(row: list[str]) -> bool:
        return len(_filled(row)) == 1 and not is_blank(row[input_at : input_at + 1])

    has_lone_inputs = bool(above) and any(is_lone_input(row) for _, row in grid[header + 1 :])
    gap = max((at for at, (_, row) in enumerate(above) if is_blank(row)), default=-1)
    for at, (line, row) in enumerate(above):
        cells, set_apart = _filled(row), at < gap
        is_title = len(cells) == 1 and (set_apart or not (has_lone_inputs and is_lone_input(row)))
        is_detail = len(cells) == 2 and (cells[0].endswith(":") or (set_apart and width > 2))
        if cells and not is_title and not is_detail:
            raise UsageError(
                f"this row is above the header on line {header_line}, and is not plainly a title",
                place=Place(file, line),
                hint="If it is a case, move it below the header. If not, remove it.",
            )


def _refuse_footer(rows: Grid, input_at: int, file: str) -> None:
    """A total or a note under the table would otherwise be sent to the agent as a case."""
    end = len(rows)
    while end and len(_filled(rows[end - 1][1])) <= 1:
        end -= 1
    suspects = []
    for at in range(max(end - 1, 0), len(rows)):
        line, row = rows[at]
        if not at or not (cells := _filled(row)):
            continue
        sent = row[input_at].strip() if input_at < len(row) else ""
        is_total = _TOTAL.fullmatch(cells[0]) and (sent == cells[0] or _FIGURE.fullmatch(sent))
        if is_total and end and all(_FIGURE.fullmatch(cell) for cell in cells[1:]):
            suspects.append(line)
        elif end and at >= end and (_NOTE.match(cells[0]) or is_blank(rows[at - 1][1])):
            if not any(len(_filled(earlier)) == 1 for _, earlier in rows[:at]):
                suspects.append(line)
            break
    if suspects:
        raise UsageError(
            "this row looks like a total or a note under the table",
            place=Place(file, suspects[0]),
            hint="Remove it. If it is a case, move it higher up.",
        )


def _body(rows: Grid, names: list[str], input_at: int, file: str, columns: ColumnMapping) -> Grid:
    """The rows without the empty ones and the repeats of the header."""
    header = [folded(name) for name in names]
    spellings = {name.lower() for name in names if name} | set(filter(None, header))
    body = []
    for entry in rows:
        line, row = entry
        sent = row[input_at].strip().lstrip("\ufeff") if input_at < len(row) else ""
        if not sent and is_blank(row):
            continue
        if sent.lower() in spellings:
            known = likeness(row, columns)[1]
            same = [folded(cell) for cell in row[: len(header)]] == header and is_blank(row[len(header) :])
            if same and len(_filled(row)) > 1:
                continue
            if same or known > 1:
                raise UsageError(
                    "this row could be a case or a second header",
                    place=Place(file, line),
                    hint="Keep one table, under one header, in each file or sheet.",
                )
        body.append(entry)
    return body


def _refuse_ragged(body: Grid, names: list[str], header_size: int, file: str) -> None:
    """Even a spare empty cell is refused unless every row has it: it is what a stray separator leaves."""
    sizes = Counter(len(row) for _, row in body)
    usual = header_size if header_size in sizes else max(min(sizes, default=0), len(names))
    for line, row in body if sizes.keys() != {usual} else ():
        if len(row) != usual:
            more = len(row) > usual
            raise UsageError(
                f"this row has {len(row)} {'cell' if len(row) == 1 else 'cells'} where {usual} are expected",
                place=Place(file, line),
                hint="Put double quotes around text that holds the separator."
                if more
                else "Add the missing separators, and put double quotes around text with line breaks."
                " If the row is a note or a total, remove it.",
            )


def _refuse_unnamed(body: Grid, names: list[str], file: str) -> None:
    for index in range(len(body[0][1]) if body else 0):
        if index < len(names) and names[index]:
            continue
        # Data frames are saved with their row numbers in a first column without a name.
        if index == 0 and all(row[0].isdigit() for _, row in body):
            continue
        for line, row in body:
            if row[index].strip():
                raise UsageError(
                    f"column {index + 1} holds `{truncate(row[index].strip(), 40)}` but has no name",
                    place=Place(file, line),
                    hint="Name the column. In CSV, put double quotes around text that holds the separator.",
                )

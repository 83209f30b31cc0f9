"""Renders a report as plain text, and formats the cells and tables that other commands print."""

from collections.abc import Iterator, Sequence

from agentgate.phrase import Phrase, escape_controls, format_amount, pluralize, truncate
from agentgate.report.view import (
    NO_VALUE,
    CaseTable,
    FailureGroup,
    FigureRow,
    ReasonSection,
    ReportView,
    TextBlock,
)

_MAX_QUOTED_CHARACTERS = 200
_MAX_CASE_COLUMN_WIDTH = 40


def render(view: ReportView) -> str:
    return escape_controls("\n".join(_format_view(view)))


def format_phrase(phrase: Phrase) -> str:
    """Return the phrase with its untrusted parts in backticks."""
    return phrase.render(_quote_untrusted)


def format_cell(text: str, max_characters: int = 70) -> str:
    """Return the text on one line, so that text from an imported run cannot pose as another row."""
    return truncate(" ".join(text.split()), max_characters) or NO_VALUE


def format_amount_or_unknown(unit: str, amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return format_amount(unit, amount)


def format_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table whose columns are aligned on the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _quote_untrusted(text: str) -> str:
    if not text:
        return "empty"
    return "`" + truncate(text.replace("\n", "⏎"), _MAX_QUOTED_CHARACTERS) + "`"


def _format_view(view: ReportView) -> Iterator[str]:
    for section in view.sections:
        yield from _format_section(section, with_title=len(view.sections) > 1)
    if view.more_sections:
        yield from (f"… and {pluralize(view.more_sections, 'more reason')}", "")
    for fold in view.folds:
        yield from (fold.title, *_format_table(fold.table), "")
    if view.suites:
        yield from (*map(_format_figure, [*view.suites, *view.measures]), "")
    for note in view.notes:
        yield f"Note: {format_phrase(note.capitalised())}"
    for phrase in (view.assurance, view.reuse.capitalised(), view.next_step, view.facts):
        if phrase:
            yield format_phrase(phrase)
    # The verdict comes last, because a terminal shows the end.
    verdict = view.verdict.upper()
    if view.report_only:
        verdict += " (report only)"
    yield f"{verdict}: {format_phrase(view.headline)}"


def _format_section(section: ReasonSection, *, with_title: bool) -> Iterator[str]:
    if with_title:
        yield f"{section.verdict.upper()}: {format_phrase(section.headline)}"
    for detail in section.details:
        yield format_phrase(detail.capitalised())
    for group in section.groups:
        yield from _format_group(group)
    if section.log:
        yield from _format_block(section.log)
    if section.advice:
        yield format_phrase(section.advice)
    # A group already ends with an empty line.
    if section.advice or section.log or not section.groups:
        yield ""


def _format_group(group: FailureGroup) -> Iterator[str]:
    title = format_phrase(group.cause.capitalised())
    if group.cases > 1:
        title += f", in {pluralize(group.cases, 'case')}"
    yield title
    yield from _format_table(group.table)
    for excerpt in group.exhibits:
        yield f"  {excerpt.title}, in {format_phrase(excerpt.case)}:"
        yield from _format_block(excerpt.block)
    yield ""


def _format_table(table: CaseTable) -> Iterator[str]:
    names = [row.case.render(str) for row in table.rows]
    width = min(_MAX_CASE_COLUMN_WIDTH, max(map(len, names), default=0))
    has_baseline = bool(table.columns[0])
    for name, row in zip(names, table.rows, strict=True):
        results = f"{row.before:>6} → {row.now}" if has_baseline else row.now
        yield f"  {name:<{width}}  {results}  {format_phrase(row.detail)}".rstrip()
    if table.more:
        yield f"  … and {table.more:,} more"


def _format_block(block: TextBlock) -> Iterator[str]:
    return (f"    │ {line}" for line in block.text.split("\n"))


def _format_figure(figure: FigureRow) -> str:
    values = figure.now
    if figure.before != NO_VALUE:
        values = f"{figure.before} → {figure.now}"
    line = f"{figure.name.render(str):<28} {values:<24} "
    if figure.change != NO_VALUE:
        line += figure.change
    return line.rstrip()

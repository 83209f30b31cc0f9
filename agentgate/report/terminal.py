"""The report as plain text."""

from collections.abc import Iterator, Sequence

from agentgate.phrase import Phrase, escape_controls, pluralize, truncate
from agentgate.report.view import CaseTable, FailureGroup, FigureRow, ReasonSection, ReportView, TextBlock

_LONGEST_SPAN = 200


def render(view: ReportView) -> str:
    return escape_controls("\n".join(_lines(view)))


def format_phrase(phrase: Phrase) -> str:
    return phrase.render(
        lambda code: "`" + truncate(code.replace("\n", "⏎"), _LONGEST_SPAN) + "`" if code else "empty"
    )


def format_cell(text: str, most: int = 70) -> str:
    """On one line, so that the text of an imported run cannot pose as another row."""
    return truncate(" ".join(text.split()), most) or "–"


def format_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _lines(view: ReportView) -> Iterator[str]:
    for section in view.sections:
        yield from _section(section, titled=len(view.sections) > 1)
    if view.more_sections:
        yield from (f"… and {pluralize(view.more_sections, 'more reason')}", "")
    for fold in view.folds:
        yield from (fold.title, *_table(fold.table), "")
    if view.suites:
        yield from (*map(_figure, [*view.suites, *view.measures]), "")
    yield from (f"Note: {format_phrase(note.capitalised())}" for note in view.notes)
    yield from (format_phrase(phrase) for phrase in (view.assurance, view.next_step, view.facts) if phrase)
    # Last, because a terminal shows the end.
    yield f"{view.verdict.upper()}{' (report only)' if view.report_only else ''}: {format_phrase(view.headline)}"


def _section(section: ReasonSection, *, titled: bool) -> Iterator[str]:
    if titled:
        yield f"{section.verdict.upper()}: {format_phrase(section.headline)}"
    yield from (format_phrase(detail.capitalised()) for detail in section.details)
    for group in section.groups:
        yield from _group(group)
    if section.log:
        yield from _block(section.log)
    if section.advice:
        yield format_phrase(section.advice)
    if section.advice or section.log or not section.groups:
        yield ""


def _group(group: FailureGroup) -> Iterator[str]:
    yield format_phrase(group.cause.capitalised()) + (
        f", in {pluralize(group.cases, 'case')}" if group.cases > 1 else ""
    )
    yield from _table(group.table)
    for exhibit in group.exhibits:
        yield f"  {exhibit.title}, in {format_phrase(exhibit.case)}:"
        yield from _block(exhibit.block)
    yield ""


def _table(table: CaseTable) -> Iterator[str]:
    names = [row.case.render(str) for row in table.rows]
    width = min(40, max(map(len, names), default=0))
    for name, row in zip(names, table.rows, strict=True):
        counts = f"{row.before:>6} → {row.now}" if table.columns[0] else row.now
        yield f"  {name:<{width}}  {counts}  {format_phrase(row.detail)}".rstrip()
    if table.more:
        yield f"  … and {table.more:,} more"


def _block(block: TextBlock) -> Iterator[str]:
    return (f"    │ {text}" for text in block.text.split("\n"))


def _figure(figure: FigureRow) -> str:
    values = figure.now if figure.before == "–" else f"{figure.before} → {figure.now}"
    return (
        f"{figure.name.render(str):<28} {values:<24} {'' if figure.change == '–' else figure.change}".rstrip()
    )

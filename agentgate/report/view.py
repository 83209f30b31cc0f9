"""The contents of a report, independent of how it is rendered.

Users' comment templates and the HTML page read these fields by name, so the names must not change.
Untrusted text is always inside a `Phrase` or a `TextBlock`, and a plain `str` is agentgate's own text.
"""

from dataclasses import field

from agentgate.phrase import Phrase
from agentgate.record import keyword_record, record
from agentgate.records.verdict import Verdict

NO_VALUE = "–"
"""What a table shows for a number that is not known."""

ColumnHeadings = tuple[str, str]
"""The headings of a table's `before` and `now` columns. The first is empty when there is no baseline."""


@record
class ReportLimits:
    """How much a report may show. The report says how many cases, reasons and lines it left out."""

    sections: int = 8
    groups: int = 6
    """Groups of failed cases in one section."""
    rows: int = 10
    """Cases in one group."""
    lines: int = 24
    """Lines in one log, transcript or diff."""


@record
class TextBlock:
    """Lines of untrusted text, which are shown as a code block."""

    text: str
    language: str = "text"


@record
class CaseRow:
    """One case, with its results on the baseline and in this run, such as "3/3"."""

    case: Phrase
    before: str
    now: str
    detail: Phrase = field(default_factory=Phrase)


@record
class CaseTable:
    rows: list[CaseRow]
    more: int = 0
    """How many rows were left out."""
    columns: ColumnHeadings = ("", "")

    @property
    def has_details(self) -> bool:
        return any(row.detail for row in self.rows)


@record
class TrialExcerpt:
    """What the agent did or printed in one failed trial, or how that differs from the baseline."""

    title: str
    case: Phrase
    block: TextBlock


@record
class FailureGroup:
    """Cases that fail for the same cause."""

    cause: Phrase
    cases: int
    table: CaseTable
    exhibits: list[TrialExcerpt]
    """Excerpts from the first of the cases."""


@record
class ReasonSection:
    """One reason for the verdict."""

    verdict: Verdict
    headline: Phrase
    details: list[Phrase] = field(default_factory=list)
    groups: list[FailureGroup] = field(default_factory=list)
    log: TextBlock | None = None
    advice: Phrase = field(default_factory=Phrase)


@record
class FigureRow:
    """A suite's score or a mean per call: on the baseline, in this run, and the change with its interval."""

    name: Phrase
    before: str
    now: str
    change: str


@record
class CollapsedSection:
    """Cases that are worth knowing about but do not block, such as flaky or fixed ones."""

    title: str
    table: CaseTable


@keyword_record
class ReportView:
    """A whole report. A comment template gets it as `report`."""

    verdict: Verdict
    headline: Phrase
    name: Phrase = field(default_factory=Phrase)
    """The name of this gate, where a repository has several."""
    facts: Phrase = field(default_factory=Phrase)
    """One line with the commits that were compared, and the numbers of cases, calls, dollars and seconds."""
    sections: list[ReasonSection] = field(default_factory=list)
    more_sections: int = 0
    """How many sections were left out."""
    notes: list[Phrase] = field(default_factory=list)
    assurance: Phrase = field(default_factory=Phrase)
    """What a pass could have missed."""
    reuse: Phrase = field(default_factory=Phrase)
    """What the change did to the model's input, which cases were replayed, and what that saved."""
    next_step: Phrase = field(default_factory=Phrase)
    """How to reproduce the failure, or how to clear the verdict."""
    columns: ColumnHeadings = ("", "")
    suites: list[FigureRow] = field(default_factory=list)
    measures: list[FigureRow] = field(default_factory=list)
    """The means per call, such as cost and latency."""
    folds: list[CollapsedSection] = field(default_factory=list)
    report_only: bool = False
    """Whether this verdict would block the merge if `gate.report_only` were not set."""
    link: str = ""
    """The address of the job's log."""
    page: str = ""
    """The address of the HTML page."""

"""What a report says, apart from how it is drawn. Templates read these fields.

Foreign text is always inside a `Phrase` or a `Block`; a plain `str` is ours.
"""

from dataclasses import field

from agentgate.phrase import Phrase
from agentgate.record import keyword_record, record
from agentgate.records.verdict import Verdict


@record
class ReportLimits:
    """How much a report may show. What does not fit is counted, not dropped in silence."""

    sections: int = 8
    groups: int = 6
    rows: int = 10
    lines: int = 24


@record
class TextBlock:
    """Lines of foreign text."""

    text: str
    language: str = "text"


@record
class CaseRow:
    case: Phrase
    before: str
    now: str
    detail: Phrase = field(default_factory=Phrase)


@record
class CaseTable:
    rows: list[CaseRow]
    more: int = 0
    columns: tuple[str, str] = ("", "")
    """The headings of `before` and `now`. The first is empty when there is no baseline."""

    @property
    def has_details(self) -> bool:
        return any(row.detail for row in self.rows)


@record
class TrialExcerpt:
    title: str
    case: Phrase
    block: TextBlock


@record
class FailureGroup:
    """Cases that fail for one cause."""

    cause: Phrase
    cases: int
    table: CaseTable
    exhibits: list[TrialExcerpt]


@record
class ReasonSection:
    """One ground for the verdict."""

    verdict: Verdict
    headline: Phrase
    details: list[Phrase] = field(default_factory=list)
    groups: list[FailureGroup] = field(default_factory=list)
    log: TextBlock | None = None
    advice: Phrase = field(default_factory=Phrase)


@record
class FigureRow:
    name: Phrase
    before: str
    now: str
    change: str


@record
class CollapsedSection:
    """Things worth knowing that do not block."""

    title: str
    table: CaseTable


@keyword_record
class ReportView:
    verdict: Verdict
    headline: Phrase
    name: Phrase = field(default_factory=Phrase)
    facts: Phrase = field(default_factory=Phrase)
    sections: list[ReasonSection] = field(default_factory=list)
    more_sections: int = 0
    notes: list[Phrase] = field(default_factory=list)
    assurance: Phrase = field(default_factory=Phrase)
    """What a pass could have missed."""
    next_step: Phrase = field(default_factory=Phrase)
    columns: tuple[str, str] = ("", "")
    suites: list[FigureRow] = field(default_factory=list)
    measures: list[FigureRow] = field(default_factory=list)
    folds: list[CollapsedSection] = field(default_factory=list)
    report_only: bool = False
    link: str = ""
    page: str = ""

"""The report of `agentgate calibrate`: how well a judge agrees with labelled outputs, as text and as JSON."""

import dataclasses
from collections.abc import Iterator, Sequence

from agentgate.canonical import Json
from agentgate.phrase import format_amount, pluralize, truncate
from agentgate.record import record
from agentgate.report.terminal import format_columns
from agentgate.stats.agreement import ConfusionMatrix, estimate_kappa
from agentgate.stats.intervals import wilson_interval

_MAX_MISTAKES = 10
_MAX_TEXT_CHARACTERS = 160


@record
class CalibrationRow:
    """One labelled output, and what the judge made of it. The field names are keys of `--json`."""

    id: str
    line: int | None
    input: str
    output: str
    label: bool
    verdict: bool | None
    """Whether the judge passed it, or None if the judge gave no verdict."""
    score: float
    reason: str


@record
class CalibrationReport:
    """A judge's verdicts beside the labels."""

    rows: Sequence[CalibrationRow]
    cost_usd: float | None = None

    @property
    def confusion(self) -> ConfusionMatrix:
        pairs = ((row.label, row.verdict) for row in self.rows if row.verdict is not None)
        return ConfusionMatrix.from_pairs(pairs)

    @property
    def ungraded(self) -> list[CalibrationRow]:
        return [row for row in self.rows if row.verdict is None]

    @property
    def worst(self) -> list[CalibrationRow]:
        """The judge's most confident mistakes. Among equals a wrong pass comes first, since it costs more."""
        mistakes = [row for row in self.rows if row.verdict not in (None, row.label)]
        return sorted(mistakes, key=lambda row: (-abs(row.score - row.label), row.label))[:_MAX_MISTAKES]

    def to_json(self) -> Json:
        confusion = self.confusion
        kappa = estimate_kappa(confusion)
        return {
            "version": 1,
            "rows": len(self.rows),
            "ungraded": [row.id for row in self.ungraded],
            "agreement": dataclasses.asdict(wilson_interval(confusion.agreement)),
            "kappa": dataclasses.asdict(kappa) if kappa else None,
            "confusion": confusion._asdict(),
            "worst": [dataclasses.asdict(row) for row in self.worst],
            "cost_usd": self.cost_usd,
        }

    def format_lines(self) -> Iterator[str]:
        confusion = self.confusion
        for row in self.worst:
            yield from _format_mistake(row)
        table = [
            ["", "Judge passes", "Judge fails"],
            ["Label passes", f"{confusion.both_pass:,}", f"{confusion.only_label_passes:,}"],
            ["Label fails", f"{confusion.only_judge_passes:,}", f"{confusion.both_fail:,}"],
        ]
        yield from ("", *format_columns(table), "")
        if ungraded := self.ungraded:
            first = ungraded[0].id
            if ungraded[0].reason:
                first += f": {ungraded[0].reason}"
            yield f"Left out for lack of a verdict: {pluralize(len(ungraded), 'row')} (the first is {first})"
        if self.cost_usd is not None:
            yield f"Cost {format_amount('usd', self.cost_usd)}"
        agreement = wilson_interval(confusion.agreement)
        rows = pluralize(sum(confusion), "row")
        yield f"Agreement {agreement.estimate:.1%} ({agreement.low:.1%} to {agreement.high:.1%}) on {rows}"
        if kappa := estimate_kappa(confusion):
            yield f"Cohen's kappa {kappa.estimate:.3f} (95% interval {kappa.low:.3f} to {kappa.high:.3f})"
        else:
            yield "Cohen's kappa is undefined: the labels and the verdicts are all the same"


def _format_mistake(row: CalibrationRow) -> Iterator[str]:
    label = "pass" if row.label else "fail"
    yield f"{row.id}: labelled {label}, but scored {row.score:g}"
    for name, text in (("input", row.input), ("output", row.output), ("reason", row.reason)):
        if text:
            yield f"  │ {name}: {truncate(' '.join(text.split()), _MAX_TEXT_CHARACTERS)}"

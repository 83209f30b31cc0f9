"""A judge against labels, as text and as JSON."""

import dataclasses
from collections.abc import Iterator, Sequence

from agentgate.canonical import Json
from agentgate.phrase import format_amount, pluralize, truncate
from agentgate.record import record
from agentgate.report.terminal import format_columns
from agentgate.stats.agreement import ConfusionMatrix, estimate_kappa
from agentgate.stats.intervals import wilson_interval

_WORST = 10


@record
class CalibrationRow:
    id: str
    line: int | None
    input: str
    output: str
    label: bool
    verdict: bool | None
    score: float
    reason: str


@record
class CalibrationReport:
    rows: Sequence[CalibrationRow]
    cost_usd: float | None = None

    @property
    def confusion(self) -> ConfusionMatrix:
        return ConfusionMatrix.from_pairs(
            (row.label, row.verdict) for row in self.rows if row.verdict is not None
        )

    @property
    def ungraded(self) -> list[CalibrationRow]:
        return [row for row in self.rows if row.verdict is None]

    @property
    def worst(self) -> list[CalibrationRow]:
        """The judge's surest mistakes. Of equally sure ones a wrong pass comes first, as the costlier."""
        wrong = [row for row in self.rows if row.verdict not in (None, row.label)]
        return sorted(wrong, key=lambda row: (-abs(row.score - row.label), row.label))[:_WORST]

    def to_json(self) -> Json:
        counts = self.confusion
        found = estimate_kappa(counts)
        return {
            "version": 1,
            "rows": len(self.rows),
            "ungraded": [row.id for row in self.ungraded],
            "agreement": dataclasses.asdict(wilson_interval(counts.agreement)),
            "kappa": dataclasses.asdict(found) if found else None,
            "confusion": counts._asdict(),
            "worst": [dataclasses.asdict(row) for row in self.worst],
            "cost_usd": self.cost_usd,
        }

    def format_lines(self) -> Iterator[str]:
        counts = self.confusion
        for row in self.worst:
            yield f"{row.id}: labelled {'pass' if row.label else 'fail'}, but scored {row.score:g}"
            texts = {"input": row.input, "output": row.output, "reason": row.reason}
            yield from (
                f"  │ {name}: {truncate(' '.join(text.split()), 160)}" for name, text in texts.items() if text
            )
        table = [
            ["", "Judge passes", "Judge fails"],
            ["Label passes", f"{counts.both_pass:,}", f"{counts.only_label_passes:,}"],
            ["Label fails", f"{counts.only_judge_passes:,}", f"{counts.both_fail:,}"],
        ]
        yield from ("", *format_columns(table), "")
        if self.ungraded:
            first = self.ungraded[0]
            why = f"{first.id}: {first.reason}" if first.reason else first.id
            yield f"Left out for lack of a verdict: {pluralize(len(self.ungraded), 'row')} (the first is {why})"
        if self.cost_usd is not None:
            yield f"Cost {format_amount('usd', self.cost_usd)}"
        share, found = wilson_interval(counts.agreement), estimate_kappa(counts)
        rows = pluralize(sum(counts), "row")
        yield f"Agreement {share.estimate:.1%} ({share.low:.1%} to {share.high:.1%}) on {rows}"
        if found:
            yield f"Cohen's kappa {found.estimate:.3f} (95% interval {found.low:.3f} to {found.high:.3f})"
        else:
            yield "Cohen's kappa is undefined: the labels and the verdicts are all the same"

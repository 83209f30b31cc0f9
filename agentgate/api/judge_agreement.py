"""`calibrate`: sets a judge's verdicts, recorded earlier or made now, beside the labels of the same rows."""

from collections.abc import Sequence

from agentgate.api.calibration import RowVerdict, judge_labelled_rows
from agentgate.api.context import RunContext
from agentgate.canonical import Json, as_text
from agentgate.checks.model_graded import Judge
from agentgate.config.placeholders import CaseValues, fill_text
from agentgate.datasets.labels import LabelledOutput
from agentgate.errors import AgentgateError
from agentgate.numerals import meets_threshold
from agentgate.phrase import truncate
from agentgate.records.llm_settings import ModelSettings
from agentgate.redact import Redactor
from agentgate.report.calibration import CalibrationReport, CalibrationRow

_DEFAULT_CONCURRENCY = 8
_MAX_EXCERPT_CHARACTERS = 600


async def compare_live_judge(
    rows: Sequence[LabelledOutput],
    criterion: str,
    threshold: float,
    settings: ModelSettings,
    context: RunContext,
    concurrency: int | None = None,
) -> CalibrationReport:
    """Have the judge in `settings` grade every row on `criterion`, and compare it with the labels."""
    checks = [
        (
            row,
            Judge(
                judge=as_text(
                    fill_text(criterion, CaseValues(row.place, row.expected, row.input, row.context))
                ),
                threshold=threshold,
            ),
        )
        for row in rows
    ]
    verdicts, cost = await judge_labelled_rows(
        checks, settings, context.environment, context.redactor, concurrency or _DEFAULT_CONCURRENCY
    )
    return _build_report(rows, verdicts, cost, context.redactor)


def compare_recorded_verdicts(
    rows: Sequence[LabelledOutput], threshold: float, redactor: Redactor
) -> CalibrationReport:
    """Compare the scores that the rows already hold with their labels. No model is called."""
    verdicts = []
    for row in rows:
        if row.score is None:
            verdicts.append(RowVerdict(None))
        else:
            verdicts.append(RowVerdict(meets_threshold(row.score, threshold), row.score))
    return _build_report(rows, verdicts, None, redactor)


def _build_report(
    rows: Sequence[LabelledOutput], verdicts: Sequence[RowVerdict], cost: float | None, redactor: Redactor
) -> CalibrationReport:
    def excerpt(value: Json) -> str:
        return truncate(redactor(as_text(value or "")), _MAX_EXCERPT_CHARACTERS)

    compared = [
        CalibrationRow(
            row.id,
            row.place.line,
            excerpt(row.input),
            excerpt(row.answer["output"]),
            row.label,
            verdict.passed,
            verdict.score,
            verdict.reason,
        )
        for row, verdict in zip(rows, verdicts, strict=True)
    ]
    report = CalibrationReport(compared, cost)
    if len(report.ungraded) == len(rows):
        raise AgentgateError("no row has a verdict", hint=verdicts[0].reason)
    return report

"""`calibrate`."""

import sys
from dataclasses import replace
from pathlib import Path

from agentgate.api.calibration import RowVerdict
from agentgate.api.legacy import judge_rows
from agentgate.canonical import as_text
from agentgate.cli.console import Console, open_console
from agentgate.cli.models.settings import model_names, settings_from
from agentgate.config.placeholders import fill_expected
from agentgate.datasets.labels import LabelColumns, LabelledOutput, load_labels
from agentgate.errors import AgentgateError, UsageError
from agentgate.numerals import meets_threshold
from agentgate.phrase import truncate
from agentgate.records.checks import Judge
from agentgate.records.model_settings import ModelSettings
from agentgate.records.verdict import Verdict
from agentgate.report.calibration import CalibrationReport, CalibrationRow
from agentgate.stats.agreement import estimate_kappa

_SHOWN = 600


def calibrate(
    *,
    file: Path,
    label: str,
    verdict: str | None,
    criterion: str | None,
    judge: str | None,
    input_column: str,
    output_column: str,
    threshold: float,
    min_kappa: float | None,
    config: Path | None,
    concurrency: int | None,
    as_json: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        if bool(verdict) == bool(criterion) or (verdict and judge):
            hint = "`--verdict` names a column of recorded verdicts; `--criterion` runs a judge."
            raise UsageError("give either `--verdict` or `--criterion`", hint=hint)
        rows = load_labels(file, LabelColumns(input_column, label, output_column, verdict))
        if criterion:
            settings = _with_judge(settings_from(shell, config), judge)
            checks = [(row, _check(row, criterion, threshold)) for row in rows]
            judged, cost = judge_rows(checks, settings, shell.environment, shell.redact, concurrency or 8)
        else:
            judged, cost = [_recorded(row.score, threshold) for row in rows], None
        result = CalibrationReport(
            [_compared(shell, row, one) for row, one in zip(rows, judged, strict=True)], cost
        )
        if len(result.ungraded) == len(rows):
            raise AgentgateError("no row has a verdict", hint=judged[0].reason)
        if as_json:
            shell.print_json(result.to_json())
        shell.echo("\n".join(result.format_lines()).strip("\n"))
        if min_kappa is not None and criterion and result.ungraded:
            sys.exit(Verdict.ERROR.exit_code)
        found = estimate_kappa(result.confusion)
        sys.exit(int(min_kappa is not None and not (found and meets_threshold(found.estimate, min_kappa))))


def _with_judge(settings: ModelSettings, judge: str | None) -> ModelSettings:
    if judge:
        settings = replace(settings, judge=replace(settings.judge, model=tuple(model_names(judge, 1))))
    if not settings.judge.model:
        raise UsageError("there is no judge to run", hint="Name one with `--judge`, or with `--config`.")
    return settings


def _check(row: LabelledOutput, criterion: str, threshold: float) -> Judge:
    return Judge(judge=as_text(fill_expected(criterion, row.expected, row.place)), threshold=threshold)


def _recorded(score: float | None, threshold: float) -> RowVerdict:
    return RowVerdict(None) if score is None else RowVerdict(meets_threshold(score, threshold), score)


def _compared(shell: Console, row: LabelledOutput, judged: RowVerdict) -> CalibrationRow:
    said, answered = (
        truncate(shell.redact(as_text(value or "")), _SHOWN) for value in (row.input, row.answer["output"])
    )
    return CalibrationRow(
        row.id, row.place.line, said, answered, row.label, judged.passed, judged.score, judged.reason
    )

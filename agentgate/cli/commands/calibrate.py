"""`agentgate calibrate`: measures how well an LLM judge agrees with labels that the user trusts."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from agentgate.api.judge_agreement import compare_live_judge, compare_recorded_verdicts
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.datasets.labels import LabelColumns, load_labels
from agentgate.errors import UsageError
from agentgate.numerals import meets_threshold
from agentgate.records.llm_settings import ModelSettings
from agentgate.records.verdict import Verdict
from agentgate.report.calibration import CalibrationReport
from agentgate.signals import run_interruptibly
from agentgate.stats.agreement import estimate_kappa


@click.command()
@click.argument("file", type=flags.FILE)
@click.option(
    "--label", default="label", show_default=True, metavar="COLUMN", help="The trusted pass or fail."
)
@click.option("--verdict", metavar="COLUMN", help="A judge's recorded verdicts. Nothing is called.")
@click.option(
    "--criterion", metavar="TEXT", help="Run a judge on this sentence, which may read {{expected}}."
)
@click.option("--judge", metavar="PROVIDER:MODEL", help="The judge, or several with commas for a panel.")
@click.option(
    "--input", "input_column", default="input", show_default=True, metavar="COLUMN", help="The question."
)
@click.option(
    "--output", "output_column", default="output", show_default=True, metavar="COLUMN", help="The answer."
)
@click.option(
    "--threshold", type=flags.PROPORTION, default=0.7, show_default=True, help="The score that passes."
)
@click.option("--min-kappa", type=flags.PROPORTION, help="Exit with 1 under this kappa.")
@flags.settings_config
@flags.concurrency
@flags.as_json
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
    """Measure a judge against a file of labelled outputs."""
    with open_console(as_json=as_json) as console:
        if bool(verdict) == bool(criterion) or (verdict and judge):
            hint = "`--verdict` names a column of recorded verdicts; `--criterion` runs a judge."
            raise UsageError("give either `--verdict` or `--criterion`", hint=hint)
        rows = load_labels(file, LabelColumns(input_column, label, output_column, verdict))
        if criterion:
            settings = _choose_judge(console.load_model_settings(config), judge)
            report = run_interruptibly(
                compare_live_judge(rows, criterion, threshold, settings, console.context, concurrency)
            )
        else:
            report = compare_recorded_verdicts(rows, threshold, console.redact)
        if as_json:
            console.print_json(report.to_json())
        console.echo("\n".join(report.format_lines()).strip("\n"))
        if min_kappa is not None:
            sys.exit(_check_kappa(report, min_kappa, ran_judge=bool(criterion)).exit_code)


def _choose_judge(settings: ModelSettings, judge: str | None) -> ModelSettings:
    if judge:
        models = tuple(flags.parse_model_names(judge, minimum=1))
        settings = replace(settings, judge=replace(settings.judge, model=models))
    if not settings.judge.model:
        raise UsageError("there is no judge to run", hint="Name one with `--judge`, or with `--config`.")
    return settings


def _check_kappa(report: CalibrationReport, min_kappa: float, *, ran_judge: bool) -> Verdict:
    if ran_judge and report.ungraded:
        # The rows that the judge failed to grade might have lowered the kappa.
        return Verdict.ERROR
    kappa = estimate_kappa(report.confusion)
    if kappa and meets_threshold(kappa.estimate, min_kappa):
        return Verdict.PASS
    return Verdict.FAIL

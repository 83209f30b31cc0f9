"""`agentgate drift`: compares a stored run with a fixed reference run, to catch gradual change."""

import sys
from pathlib import Path

import click

from agentgate.api.drift import compare_with_reference
from agentgate.api.stored_runs import find_run
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.records.verdict import Verdict
from agentgate.report.drift import drift_to_json, format_drift, format_drift_headline
from agentgate.report.terminal import format_cell

_VERDICT_COLOURS = {Verdict.PASS: "green", Verdict.FAIL: "red"}


@click.command()
@click.argument("run", required=False)
@click.option("--against", required=True, metavar="RUN", help="The reference: a tag, an id or a file.")
@click.option(
    "--latency-rise",
    type=click.FloatRange(0, min_open=True),
    default=0.25,
    show_default=True,
    metavar="SHARE",
    help="The rise in latency that counts as drift.",
)
@flags.history_config
@flags.as_json
def drift(*, run: str | None, against: str, latency_rise: float, config: Path | None, as_json: bool) -> None:
    """Tell whether a run has moved away from a frozen reference."""
    with open_console(as_json=as_json) as console:
        current = find_run(run, config)
        reference = find_run(against, config)
        result = compare_with_reference(current, reference, latency_rise=latency_rise)
        if as_json:
            run_ids = {"run": current.run.id, "reference": reference.run.id}
            console.print_json({"version": 1, **run_ids, **drift_to_json(result)})
        title = f"{current.name} against `{against}`, of {format_cell(reference.run.started[:10])}"
        console.echo("\n".join([title, "", *format_drift(result), ""]))
        colour = _VERDICT_COLOURS.get(result.verdict, "yellow")
        console.echo(f"{result.verdict.upper()}: {format_drift_headline(result)}", colour=colour)
        sys.exit(result.verdict.exit_code)

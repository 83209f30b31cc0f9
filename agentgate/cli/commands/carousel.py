"""`agentgate carousel`: runs one prompt on several models, and prints their ranking."""

import sys
from pathlib import Path

import click

from agentgate.api.carousel import prepare_carousel
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.records.run import CaseSelection
from agentgate.records.verdict import Verdict
from agentgate.report.ranking import format_ranking, ranking_to_json
from agentgate.signals import run_interruptibly


@click.command()
@flags.config
@click.option("--models", required=True, metavar="A,B", help="Two or more of provider:model.")
@click.option("--runs", type=click.IntRange(1, 1000), default=1, metavar="N", help="Trials of every case.")
@click.option("--out", type=flags.FOLDER, help="A folder for each model's run.")
@flags.filters
@flags.concurrency
@flags.as_json
def carousel(
    *,
    config: Path,
    models: str,
    runs: int,
    out: Path | None,
    suite: tuple[str, ...],
    case: tuple[str, ...],
    tag: tuple[str, ...],
    concurrency: int | None,
    as_json: bool,
) -> None:
    """Run a `prompt` agent's cases on several models at once, and rank them."""
    with open_console(as_json=as_json) as console:
        prepared = prepare_carousel(
            config,
            flags.parse_model_names(models),
            runs=runs,
            selection=CaseSelection(suite, case, tag),
            concurrency=concurrency,
            out=out,
            context=console.context,
        )
        ranking = run_interruptibly(prepared.execute())
        if as_json:
            console.print_json(ranking_to_json(ranking))
        console.echo(format_ranking(ranking))
        if ranking.unranked:
            sys.exit(Verdict.ERROR.exit_code)

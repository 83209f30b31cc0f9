"""Comparing models and measuring judges."""

from pathlib import Path
from typing import Any

import click

from agentgate.cli import flags


@click.command()
@click.option("--input", "text", metavar="TEXT", help="What to ask. On a terminal, it is asked for.")
@click.option(
    "--models", metavar="A,B", help="Two or more of provider:model. On a terminal, they are asked for."
)
@click.option(
    "--threshold", type=flags.SHARE, default=0.8, show_default=True, help="The agreement that passes."
)
@click.option(
    "--embeddings", metavar="PROVIDER:MODEL", help="Compare replies by meaning, not by shared words."
)
@flags.settings
@flags.as_json
def consensus(**options: Any) -> None:
    """Ask several models one thing, and see how far they agree."""
    from agentgate.cli.models import consensus

    consensus.consensus(**options)


@click.command()
@flags.config
@click.option("--models", required=True, metavar="A,B", help="Two or more of provider:model.")
@click.option("--runs", type=click.IntRange(1, 1000), default=1, metavar="N", help="Trials of every case.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for each model's run."
)
@flags.filters
@flags.concurrency
@flags.as_json
def carousel(**options: Any) -> None:
    """Run a `prompt` agent's cases on several models at once, and rank them."""
    from agentgate.cli.models import carousel

    carousel.carousel(**options)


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
@click.option("--threshold", type=flags.SHARE, default=0.7, show_default=True, help="The score that passes.")
@click.option("--min-kappa", type=flags.SHARE, help="Exit with 1 under this kappa.")
@flags.settings
@flags.concurrency
@flags.as_json
def calibrate(**options: Any) -> None:
    """Measure a judge against a file of labelled outputs."""
    from agentgate.cli.models import calibrate

    calibrate.calibrate(**options)


COMMANDS = [consensus, carousel, calibrate]

"""`agentgate merge`: joins the shards of a run or a baseline, and decides on them as a whole."""

from pathlib import Path
from typing import Any

import click

from agentgate.api.merge import prepare_merge
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.signals import run_interruptibly


@click.command()
@click.argument("runs", type=flags.FILE, nargs=-1, required=True)
@click.option("--out", type=flags.FILE, required=True, help="Where to write the whole run, or the baseline.")
@click.option("--config", type=flags.PATH, help="The config. [default: the shards' own]")
@flags.baseline
@flags.accept
@flags.locked
@click.option("--no-calls", is_flag=True, help="Only join. If more trials are needed, it is incomplete.")
@click.option("--base", metavar="COMMIT", help="As for `run`. The shards need the same.")
@flags.setup
@flags.reports
@flags.concurrency
def merge(*, runs: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Join shards, make the further trials that the gate asks for, and judge."""
    with open_console(as_json=as_json) as console:
        prepared = prepare_merge(runs, **options, context=console.context)
        console.exit_with_result(run_interruptibly(prepared.execute()))

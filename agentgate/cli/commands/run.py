"""`agentgate run`: runs the cases, compares the agent with its baseline, and exits with the verdict."""

from typing import Any

import click

from agentgate.api.run import MAX_FIXED_RUNS, prepare_run
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.signals import run_interruptibly


@click.command()
@flags.config
@flags.model
@flags.execution_mode
@flags.replay
@flags.baseline
@flags.live
@click.option(
    "--previous", metavar="RUN", help="The same change's last run, whose trials stand if they replay."
)
@flags.locked
@click.option("--no-baseline", is_flag=True, help="Compare with nothing.")
@click.option("--out", type=flags.FILE, help="Also write the run here.")
@flags.reports
@flags.filters
@flags.concurrency
@click.option(
    "--runs", type=click.IntRange(1, MAX_FIXED_RUNS), metavar="N", help="Exactly N trials of every case."
)
@click.option("--base", metavar="COMMIT", help="Check out this commit to tell drift from the change's doing.")
@click.option("--base-url", metavar="URL", help="The same, with a running copy of the base version.")
@flags.setup
@flags.shard
@flags.resume
def run(*, as_json: bool, **options: Any) -> None:
    """Run the cases and judge the agent against its baseline."""
    with open_console(as_json=as_json) as console:
        prepared = prepare_run(**options, context=console.context)
        console.exit_with_result(run_interruptibly(prepared.execute()))

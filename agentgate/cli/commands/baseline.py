"""`agentgate baseline`: measures the agent, and stores the result for later runs to be compared with."""

from typing import Any

import click

from agentgate.api.run import prepare_baseline
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.signals import run_interruptibly


@click.command()
@flags.config
@flags.model
@flags.execution_mode
@flags.replay
@click.option("--out", type=flags.FILE, help="Where to store it. [default: .agentgate/baseline.json]")
@click.option("--baseline", metavar="RUN", help="Bring this baseline up to date instead of starting anew.")
@flags.live
@flags.accept
@flags.reports
@flags.concurrency
@flags.shard
@flags.resume
def baseline(*, as_json: bool, **options: Any) -> None:
    """Measure the agent deeply enough to gate against."""
    with open_console(as_json=as_json) as console:
        prepared = prepare_baseline(**options, context=console.context)
        result = run_interruptibly(prepared.execute())
        console.print_baseline_location(result)
        console.exit_with_result(result)

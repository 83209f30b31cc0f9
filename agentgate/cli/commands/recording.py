"""Looking at an agent's own calls."""

from typing import Any

import click

from agentgate.cli import flags
from agentgate.cli.commands.tracing import trace


@click.command()
@flags.config
@click.option("--fresh", is_flag=True, help="Call everything again, also what is already recorded.")
@flags.filters
@flags.concurrency
def record(**options: Any) -> None:
    """Run the cases once, for real, and write their model and tool calls to files."""
    from agentgate.cli.recording import record

    record.record(**options)


@click.command()
@click.argument("language", type=click.Choice(["python", "javascript"]))
def wrapper(**options: Any) -> None:
    """Print the file that wraps an agent's tools for recording."""
    from agentgate.cli.recording import record

    record.wrapper(**options)


COMMANDS = [record, trace, wrapper]

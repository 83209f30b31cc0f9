"""`agentgate compare`: compares a stored run with a baseline again, without calling the agent."""

from typing import Any

import click

from agentgate.api.compare import compare as compare_stored_run
from agentgate.cli import flags
from agentgate.cli.console import open_console


@click.command()
@click.argument("run", required=False)
@click.option(
    "--baseline", metavar="RUN", help="A file, id or tag. [default: the one that it was judged against]"
)
@flags.locked
@flags.history_config
@flags.reports
def compare(*, as_json: bool, **options: Any) -> None:
    """Judge a stored run (a file, id or tag; the latest by default) without calling the agent."""
    with open_console(as_json=as_json) as console:
        console.exit_with_result(compare_stored_run(**options, context=console.context))

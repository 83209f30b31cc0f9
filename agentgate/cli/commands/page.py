"""The workspace page."""

from typing import Any

import click

from agentgate.cli import flags

MOST_RUNS = 20
"""Named, or taken from the history. Every pair is judged, so the work grows with the square of the runs."""


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--html", type=flags.FILE, required=True, help="Write the page here.")
@click.option("--baseline", metavar="RUN", help="Judge the first run against this one instead of its own.")
@click.option(
    "--last",
    type=click.IntRange(0, MOST_RUNS),
    metavar="N",
    help="Add the N latest runs of the history.  [default: up to 8, fewer for large suites]",
)
@flags.beside
def report(**options: Any) -> None:
    """Write the workspace page: one HTML file that works offline.

    It is about the first RUN (a file, an id or a tag; the latest by default), and any others can be
    compared with it.
    """
    from agentgate.cli.page import report

    report.report(**options)


COMMANDS = [report]

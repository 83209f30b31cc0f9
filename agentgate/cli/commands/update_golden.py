"""`agentgate update-golden`: rewrites the golden files from the agent's present answers."""

import sys
from pathlib import Path

import click

from agentgate.api.goldens import update_goldens
from agentgate.api.local_run import build_request
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.config.project import LoadOptions
from agentgate.phrase import pluralize
from agentgate.records.run import CaseSelection
from agentgate.records.verdict import Verdict
from agentgate.signals import run_interruptibly


@click.command("update-golden")
@flags.config
@flags.filters
@flags.concurrency
def update_golden(
    *,
    config: Path,
    suite: tuple[str, ...],
    case: tuple[str, ...],
    tag: tuple[str, ...],
    concurrency: int | None,
) -> None:
    """Run the cases that have golden files once, and write their outputs to those files."""
    with open_console() as console:
        project = console.context.load_project(config, LoadOptions(goldens_may_be_missing=True))
        request = build_request(console.context, project, concurrency, CaseSelection(suite, case, tag))
        update = run_interruptibly(update_goldens(request))
        for name in update.written:
            console.echo(f"Wrote {name}")
        for name in update.redacted:
            console.echo(f"A secret is masked in {name}, so that line will not match the output.", err=True)
        for name, reason in update.skipped.items():
            console.echo(f"Left {name} as it was: {reason}", err=True)
        console.echo(
            f"{pluralize(len(update.written), 'file')} written, {len(update.unchanged):,} unchanged."
        )
        if update.skipped:
            sys.exit(Verdict.ERROR.exit_code)

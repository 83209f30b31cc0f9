"""`agentgate export`: writes a signed bundle of a stored run, for an auditor to check with `verify`."""

from functools import partial
from pathlib import Path

import click

from agentgate.api.export import export_bundle
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.cli.questions import read_key_password
from agentgate.report.terminal import format_cell


@click.command()
@click.argument("run", required=False)
@click.option("--key", type=flags.FILE, required=True, metavar="KEY", help="The secret key that signs.")
@click.option("--out", type=flags.FILE, required=True, help="The bundle: a zip, or named so, a .tar.gz.")
@click.option("--baseline", metavar="RUN", help="Judge the run against this, and not its own baseline.")
@click.option(
    "--audit", type=flags.PATH, metavar="FOLDER", help="The audit log, if it is not the project's own."
)
@click.option("--whole-log", is_flag=True, help="Include every volume of the log, and not just the run's.")
@flags.history_config
def export(
    *,
    run: str | None,
    key: Path,
    out: Path,
    baseline: str | None,
    audit: Path | None,
    whole_log: bool,
    config: Path | None,
) -> None:
    """Write a signed bundle of a run: a file, an id, a tag, or else the latest."""
    with open_console() as console:
        exported = export_bundle(
            run,
            out=out,
            key_file=key,
            read_password=partial(read_key_password, console.environment),
            baseline=baseline,
            audit_folder=audit,
            whole_log=whole_log,
            config=config,
            environment=console.environment,
            redactor=console.redact,
        )
        for warning in exported.warnings:
            console.warn(warning)
        subject = f"the run {format_cell(exported.run_id)} ({exported.verdict})"
        console.echo(f"Wrote {out}: {subject}, signed by {exported.key_name}.")

"""Signed evidence."""

from typing import Any

import click

from agentgate.cli import flags


@click.command()
@click.option("--out", type=flags.FILE, required=True, metavar="KEY", help="Write KEY and KEY.pub.")
@click.option(
    "--password", is_flag=True, help="Protect it with AGENTGATE_KEY_PASSWORD, or one that you type."
)
def keygen(**options: Any) -> None:
    """Make a pair of keys for signing bundles, in minisign's format."""
    from agentgate.cli.evidence import keys

    keys.keygen(**options)


@click.command()
@click.argument("run", required=False)
@click.option("--key", type=flags.FILE, required=True, metavar="KEY", help="The secret key that signs.")
@click.option("--out", type=flags.FILE, required=True, help="The bundle: a zip, or named so, a .tar.gz.")
@click.option("--baseline", metavar="RUN", help="Judge the run against this, and not its own baseline.")
@click.option(
    "--audit", type=flags.PATH, metavar="FOLDER", help="The audit log, if it is not the project's own."
)
@click.option("--whole-log", is_flag=True, help="Include every volume of the log, and not just the run's.")
@flags.beside
def export(**options: Any) -> None:
    """Write a signed bundle of a run: a file, an id, a tag, or else the latest."""
    from agentgate.cli.evidence import export

    export.export(**options)


@click.command()
@click.argument("file", type=flags.PATH, default=".")
@click.option("--public-key", type=flags.FILE, metavar="KEY.pub", help="The key that must have signed it.")
@click.option(
    "--audit", type=flags.PATH, metavar="FOLDER", help="A log that must still hold the bundle's entries."
)
@click.option("--partial", is_flag=True, help="The log's oldest volumes have been moved elsewhere.")
@flags.as_json
def verify(**options: Any) -> None:
    """Check a bundle, an audit log, or the log in a baseline. Without FILE, this project's log.

    Exits with 1 if anything was changed, added or removed.
    """
    from agentgate.cli.evidence import verify

    verify.verify(**options)


COMMANDS = [keygen, export, verify]

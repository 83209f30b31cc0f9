"""`agentgate keygen`: makes the key pair that `export` signs bundles with and `verify` checks them with."""

import os
from pathlib import Path

import click

from agentgate.api.targets import check_output_paths
from agentgate.audit.minisign import SecretKey
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.cli.questions import read_key_password
from agentgate.errors import Place, UsageError
from agentgate.store.atomic_file import write_file


@click.command()
@click.option("--out", type=flags.FILE, required=True, metavar="KEY", help="Write KEY and KEY.pub.")
@click.option(
    "--password", is_flag=True, help="Protect it with AGENTGATE_KEY_PASSWORD, or one that you type."
)
def keygen(*, out: Path, password: bool) -> None:
    """Make a pair of keys for signing bundles, in minisign's format."""
    with open_console() as console:
        public_path = Path(f"{out}.pub")
        for path in (out, public_path):
            _refuse_existing(path)
        check_output_paths([out, public_path], [])
        key = SecretKey.generate()
        if password:
            encoded = key.encode(read_key_password(console.environment, confirm=True))
            protection = "its password"
        else:
            encoded = key.encode("")
            protection = "no password"
        write_file(public_path, key.public.encode())
        # Only its owner may read the secret key.
        os.umask(0o077)
        write_file(out, encoded)
        console.echo(f"The secret key is in {out}, with {protection}. Keep it out of git.")
        console.echo(
            f"The public key {key.public.name} is in {public_path}. Give it to whoever checks your bundles."
        )


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        hint = "A key is never replaced, since what it signed could not be checked. Choose another name."
        raise UsageError("it exists already", place=Place(str(path)), hint=hint)

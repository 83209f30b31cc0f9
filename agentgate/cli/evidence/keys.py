"""`keygen`, and reading the keys that other commands name."""

import os
import sys
from pathlib import Path

from agentgate.api.targets import check_output_paths
from agentgate.audit.minisign import PublicKey, SecretKey
from agentgate.cli.console import Console, open_console
from agentgate.cli.questions import ask
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_text
from agentgate.store.atomic_file import write_file

_PASSWORD = "AGENTGATE_KEY_PASSWORD"


def keygen(*, out: Path, password: bool) -> None:
    with open_console(as_json=False) as shell:
        public = Path(f"{out}.pub")
        if taken := [path for path in (out, public) if os.path.lexists(path)]:
            hint = "A key is never replaced, since what it signed could not be checked. Choose another name."
            raise UsageError("it exists already", place=Place(str(taken[0])), hint=hint)
        check_output_paths([out, public], [])
        key = SecretKey.generate()
        secret = key.encode(_password(shell, new=True) if password else "")
        write_file(public, key.public.encode())
        os.umask(0o077)
        write_file(out, secret)
        protection = "its password" if password else "no password"
        shell.echo(f"The secret key is in {out}, with {protection}. Keep it out of git.")
        shell.echo(
            f"The public key {key.public.name} is in {public}. Give it to whoever checks your bundles."
        )


def secret_key(shell: Console, path: Path) -> SecretKey:
    return SecretKey.read(read_text(path, str(path)), Place(str(path)), lambda: _password(shell))


def public_key(path: Path) -> PublicKey:
    return PublicKey.read(read_text(path, str(path)), Place(str(path)))


def _password(shell: Console, *, new: bool = False) -> str:
    if given := shell.environment.get(_PASSWORD):
        return given
    if not sys.stdin.isatty():
        raise UsageError("the key needs a password", hint=f"Set {_PASSWORD}, or type it on a terminal.")
    return ask("The key's password", hide_input=True, confirmation_prompt=new)

"""`agentgate verify`: checks a bundle's signature or an audit log's hash chain, and says what that proves."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from agentgate.audit.chain import IntegrityError, VerifiedLog
from agentgate.audit.manifest import Manifest, verify_bundle
from agentgate.audit.minisign import PublicKey
from agentgate.audit.verify_log import PUBLIC_KEY_HINT, verify_log, verify_log_reaches
from agentgate.canonical import Json
from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_text
from agentgate.phrase import pluralize
from agentgate.report.terminal import format_cell


@click.command()
@click.argument("file", type=flags.PATH, default=".")
@click.option("--public-key", type=flags.FILE, metavar="KEY.pub", help="The key that must have signed it.")
@click.option(
    "--audit", type=flags.PATH, metavar="FOLDER", help="A log that must still hold the bundle's entries."
)
@click.option("--partial", is_flag=True, help="The log's oldest volumes have been moved elsewhere.")
@flags.as_json
def verify(*, file: Path, public_key: Path | None, audit: Path | None, partial: bool, as_json: bool) -> None:
    """Check a bundle, an audit log, or the log in a baseline. Without FILE, this project's log.

    Exits with 1 if anything was changed, added or removed.
    """
    with open_console(as_json=as_json) as console:
        for path in (file, audit):
            if path and not path.exists():
                raise UsageError("there is no such file or folder", place=Place(str(path)))
        if audit and not public_key:
            raise UsageError("`--audit` holds a log to a signed bundle", hint=PUBLIC_KEY_HINT)
        try:
            if public_key:
                details = _check_bundle(console, file, public_key, audit, partial=partial)
            else:
                log = verify_log(file, partial=partial)
                _print_log(console, log, signed=False)
                details = {"log": asdict(log)}
        except OSError as error:
            raise UsageError(f"cannot read it: {error.strerror}", place=Place(str(error.filename))) from None
        except IntegrityError as error:
            console.echo(f"FAILED: {error}", colour="red")
            if as_json:
                problem = {"problem": console.redact(error.message), "place": str(error.place or file)}
                console.print_json({"version": 1, "verified": False, **problem})
            sys.exit(error.exit_code)
        if as_json:
            console.print_json({"version": 1, "verified": True, **details})


def _check_bundle(
    console: Console, file: Path, key_file: Path, audit_folder: Path | None, *, partial: bool
) -> dict[str, Json]:
    """Verify the bundle and print what it holds. Returns the same facts for `--json`."""
    key = PublicKey.read(read_text(key_file, str(key_file)), Place(str(key_file)))
    bundle = verify_bundle(file, key)
    manifest = bundle.manifest
    current_log = None
    if audit_folder:
        if not bundle.head:
            raise UsageError("the bundle holds no audit log to compare with", hint="Leave `--audit` out.")
        current_log = verify_log_reaches(audit_folder, bundle.head, partial=partial)

    files = pluralize(len(manifest.files), "file")
    console.echo(f"OK: {files}, as the key {key.name} signed them", colour="green")
    for line in _describe_run(manifest):
        console.echo(line)
    details: dict[str, Json] = {"key": key.name, "bundle": asdict(manifest), "log": None}
    if bundle.log:
        _print_log(console, bundle.log, signed=True)
        details["log"] = asdict(bundle.log)
    if not manifest.audit_holds_run:
        console.echo("None of those entries is about this run." if bundle.log else "It holds no audit log.")
    if current_log:
        console.echo(f"The log in {audit_folder} leads on from them, to entry {current_log.last:,}.")
    return details


def _describe_run(manifest: Manifest) -> Iterator[str]:
    """Yield a line about the run and its verdict, and then one for each limit on what the bundle shows."""
    run = f"The run {format_cell(manifest.run)}"
    if manifest.commit:
        run += f" of commit {format_cell(manifest.commit)}"
    verdict = f"{manifest.verdict}"
    if manifest.judged_at_export:
        verdict += ", judged at export"
    yield f"{run}: {verdict}. Exported {manifest.exported}."
    if manifest.logged_verdict not in (None, manifest.verdict):
        yield f"When it ran, the audit log recorded another verdict: {manifest.logged_verdict}."
    if manifest.uncommitted:
        yield "The code had uncommitted changes, so the commit does not say all that ran."
    if manifest.filtered:
        yield "Only some of the config's cases were run."
    if manifest.kind != "live":
        yield f"It is a run of the kind `{manifest.kind}`, and not a live one."
    for input_file in manifest.inputs:
        if input_file.copy in ("masked", "withheld"):
            yield f"`{format_cell(input_file.path, 200)}` held a secret, and is {input_file.copy}."


def _print_log(console: Console, log: VerifiedLog, *, signed: bool) -> None:
    entries = f"entries {log.first:,} to {log.last:,} of the audit log, about {pluralize(log.runs, 'run')}"
    if signed:
        console.echo(f"It holds {entries}.")
    else:
        console.echo(f"OK: {entries}, form an unbroken chain", colour="green")
    console.echo(f"The last one's hash is {log.hash}.")
    if log.first > 1:
        console.echo("The entries before those are in earlier volumes, which were not checked.")
    for note in (*log.damage, *log.gaps):
        console.warn(note)
    if not signed:
        console.echo("Only a signed bundle can show that the whole chain was not written anew.")

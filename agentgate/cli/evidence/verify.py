"""`verify`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from agentgate.audit.chain import IntegrityError, VerifiedLog
from agentgate.audit.manifest import Manifest, verify_bundle
from agentgate.audit.verify_log import PUBLIC_KEY_HINT, verify_log, verify_log_reaches
from agentgate.canonical import Json
from agentgate.cli.console import Console, open_console
from agentgate.cli.evidence.keys import public_key as read_public_key
from agentgate.errors import Place, UsageError
from agentgate.phrase import pluralize
from agentgate.report.terminal import format_cell


def verify(*, file: Path, public_key: Path | None, audit: Path | None, partial: bool, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        if missing := [path for path in (file, audit) if path and not path.exists()]:
            raise UsageError("there is no such file or folder", place=Place(str(missing[0])))
        try:
            if public_key:
                facts = _bundle(shell, file, public_key, audit, partial=partial)
            elif audit:
                raise UsageError("`--audit` holds a log to a signed bundle", hint=PUBLIC_KEY_HINT)
            else:
                facts = {"log": _about_log(shell, verify_log(file, partial=partial), signed=False)}
        except OSError as error:
            raise UsageError(f"cannot read it: {error.strerror}", place=Place(str(error.filename))) from None
        except IntegrityError as damage:
            shell.echo(f"FAILED: {damage}", colour="red")
            if as_json:
                problem = {"problem": shell.redact(damage.message), "place": str(damage.place or file)}
                shell.print_json({"version": 1, "verified": False, **problem})
            sys.exit(damage.exit_code)
        if as_json:
            shell.print_json({"version": 1, "verified": True, **facts})


def _bundle(shell: Console, file: Path, key_file: Path, audit: Path | None, *, partial: bool) -> Json:
    key = read_public_key(key_file)
    found = verify_bundle(file, key)
    manifest = found.manifest
    if audit and not found.head:
        raise UsageError("the bundle holds no audit log to compare with", hint="Leave `--audit` out.")
    live = verify_log_reaches(audit, found.head, partial=partial) if audit else None
    shell.echo(
        f"OK: {pluralize(len(manifest.files), 'file')}, as the key {key.name} signed them", colour="green"
    )
    commit = f" of commit {format_cell(manifest.commit)}" if manifest.commit else ""
    when = ", judged at export" if manifest.judged_at_export else ""
    run = f"The run {format_cell(manifest.run)}{commit}"
    shell.echo(f"{run}: {manifest.verdict}{when}. Exported {manifest.exported}.")
    for caveat in _caveats(manifest):
        shell.echo(caveat)
    log = _about_log(shell, found.log, signed=True) if found.log else None
    if not manifest.audit_holds_run:
        shell.echo("None of those entries is about this run." if log else "It holds no audit log.")
    if live:
        shell.echo(f"The log in {audit} leads on from them, to entry {live.last:,}.")
    return {"key": key.name, "bundle": asdict(manifest), "log": log}


def _caveats(manifest: Manifest) -> Iterator[str]:
    if manifest.logged_verdict not in (None, manifest.verdict):
        yield f"When it ran, the audit log recorded another verdict: {manifest.logged_verdict}."
    if manifest.uncommitted:
        yield "The code had uncommitted changes, so the commit does not say all that ran."
    if manifest.filtered:
        yield "Only some of the config's cases were run."
    if manifest.kind != "live":
        yield f"It is a run of the kind `{manifest.kind}`, and not a live one."
    for one in manifest.inputs:
        if one.copy in ("masked", "withheld"):
            yield f"`{format_cell(one.path, 200)}` held a secret, and is {one.copy}."


def _about_log(shell: Console, seen: VerifiedLog, *, signed: bool) -> Json:
    entries = f"entries {seen.first:,} to {seen.last:,} of the audit log, about {pluralize(seen.runs, 'run')}"
    if signed:
        shell.echo(f"It holds {entries}.")
    else:
        shell.echo(f"OK: {entries}, form an unbroken chain", colour="green")
    shell.echo(f"The last one's hash is {seen.hash}.")
    if seen.first > 1:
        shell.echo("The entries before those are in earlier volumes, which were not checked.")
    for note in (*seen.damage, *seen.gaps):
        shell.warn(note)
    if not signed:
        shell.echo("Only a signed bundle can show that the whole chain was not written anew.")
    return asdict(seen)

"""`verify`."""

import io
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from agentgate.canonical import Json
from agentgate.cli.console import Console, console
from agentgate.cli.keys import public_key as read_public_key
from agentgate.errors import Place, UsageError
from agentgate.evidence import carried, chain
from agentgate.evidence.archive import GZIP
from agentgate.evidence.audit import AuditFolder, lines_of
from agentgate.evidence.chain import Checked, Damaged
from agentgate.evidence.excerpt import FOLDER, HEAD
from agentgate.evidence.manifest import MANIFEST, Manifest, verify_bundle
from agentgate.evidence.provenance import ZIP
from agentgate.model.provenance import LogHead
from agentgate.model.run import FORMAT as RUN_FORMAT
from agentgate.phrase import count
from agentgate.report.terminal import cell
from agentgate.store.runs import STATE_FOLDER, read_run

_NAME_THE_KEY = "Name its signer's key with `--public-key KEY.pub`."


def verify(*, file: Path, public_key: Path | None, audit: Path | None, partial: bool, as_json: bool) -> None:
    with console(as_json=as_json) as shell:
        if missing := [path for path in (file, audit) if path and not path.exists()]:
            raise UsageError("there is no such file or folder", place=Place(str(missing[0])))
        try:
            if public_key:
                facts = _bundle(shell, file, public_key, audit, partial=partial)
            elif audit:
                raise UsageError("`--audit` holds a log to a signed bundle", hint=_NAME_THE_KEY)
            else:
                facts = {"log": _about_log(shell, _log(file, partial=partial), signed=False)}
        except OSError as error:
            raise UsageError(f"cannot read it: {error.strerror}", place=Place(str(error.filename))) from None
        except Damaged as damage:
            shell.say(f"FAILED: {damage}", colour="red")
            if as_json:
                problem = {"problem": shell.mask(damage.message), "place": str(damage.place or file)}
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
    live = _sound(_in_folder(audit, found.head, partial=partial), audit) if audit else None
    shell.say(f"OK: {count(len(manifest.files), 'file')}, as the key {key.name} signed them", colour="green")
    commit = f" of commit {cell(manifest.commit)}" if manifest.commit else ""
    when = ", judged at export" if manifest.judged_at_export else ""
    run = f"The run {cell(manifest.run)}{commit}"
    shell.say(f"{run}: {manifest.verdict}{when}. Exported {manifest.exported}.")
    for caveat in _caveats(manifest):
        shell.say(caveat)
    log = _about_log(shell, found.log, signed=True) if found.log else None
    if not manifest.audit_holds_run:
        shell.say("None of those entries is about this run." if log else "It holds no audit log.")
    if live:
        shell.say(f"The log in {audit} leads on from them, to entry {live.last:,}.")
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
            yield f"`{cell(one.path, 200)}` held a secret, and is {one.copy}."


def _log(path: Path, *, partial: bool) -> Checked:
    start = b""
    if not path.is_dir():
        with path.open("rb") as file:
            start = file.read(100)
    if start.startswith((ZIP, GZIP)) or (path / MANIFEST).exists():
        raise UsageError("a bundle is checked against a key", place=Place(str(path)), hint=_NAME_THE_KEY)
    if path.is_dir():
        seen = _in_folder(path, None, partial=partial)
    elif RUN_FORMAT.encode() + b'"' in start:
        seen = _in_baseline(path)
    elif path.suffix == ".jsonl" or b'{"n":' in start:
        seen = _in_volume(path)
    else:
        raise UsageError("it is not a bundle, an audit log or a baseline", place=Place(str(path)))
    return _sound(seen, path)


def _sound(seen: Checked, path: Path) -> Checked:
    if seen.damage:
        raise Damaged(f"the log was found damaged earlier, as {seen.damage[0]}", place=Place(str(path)))
    if not seen.last:
        raise Damaged("it holds no entry", place=Place(str(path)))
    return seen


def _in_folder(path: Path, reaching: LogHead | None, *, partial: bool) -> Checked:
    for log in map(AuditFolder, (path / STATE_FOLDER / FOLDER, path / FOLDER, path)):
        if log.volumes() or (log.path / HEAD).exists():
            # Anywhere else it is an excerpt, such as a job's.
            whole = log.path.resolve().parent.name == STATE_FOLDER and not partial
            return log.check(whole=whole, reaching=reaching)
    hint = "Runs of a config that has contracts write one."
    raise UsageError("there is no audit log here", place=Place(str(path)), hint=hint)


def _in_volume(path: Path) -> Checked:
    named = chain.VOLUME_NAME.fullmatch(path.name)
    head = AuditFolder(path.parent).end_of(int(named[1])) if named else None
    seen = chain.check([lines_of(path)], *filter(None, [head]))
    if head is None:
        seen.gaps.append("without its head or the next volume, runs cut off its end would not show")
    return seen


def _in_baseline(path: Path) -> Checked:
    log = read_run(path).audit
    if log is None or not log.packed:
        hint = "The action puts it in each baseline. A full volume is in that job's evidence artifact."
        raise UsageError("this run carries no audit log", place=Place(str(path)), hint=hint)
    name = f"{path}#{chain.volume_name(log.head.volume)}"
    return chain.check([(name, io.BytesIO(carried.volume_in(log)))], log.head)


def _about_log(shell: Console, seen: Checked, *, signed: bool) -> Json:
    entries = f"entries {seen.first:,} to {seen.last:,} of the audit log, about {count(seen.runs, 'run')}"
    if signed:
        shell.say(f"It holds {entries}.")
    else:
        shell.say(f"OK: {entries}, form an unbroken chain", colour="green")
    shell.say(f"The last one's hash is {seen.hash}.")
    if seen.first > 1:
        shell.say("The entries before those are in earlier volumes, which were not checked.")
    for note in (*seen.damage, *seen.gaps):
        shell.say(f"warning: {note}", err=True)
    if not signed:
        shell.say("Only a signed bundle can show that the whole chain was not written anew.")
    return asdict(seen)

"""Checking an audit log wherever it is: in a project, a folder, one volume or a baseline."""

import io
from pathlib import Path

from agentgate.audit import chain, embedded
from agentgate.audit.archive import GZIP
from agentgate.audit.chain import IntegrityError, VerifiedLog
from agentgate.audit.excerpt import AUDIT_FOLDER, HEAD_FILE
from agentgate.audit.log import AuditLog, lines_of
from agentgate.audit.manifest import MANIFEST
from agentgate.audit.provenance import ZIP
from agentgate.errors import Place, UsageError
from agentgate.records.provenance import AuditLogHead
from agentgate.records.run import FORMAT as RUN_FORMAT
from agentgate.store.runs import read_run
from agentgate.store.state import STATE_FOLDER

PUBLIC_KEY_HINT = "Name its signer's key with `--public-key KEY.pub`."


def verify_log(path: Path, *, partial: bool) -> VerifiedLog:
    """With `partial`, its oldest volumes may be elsewhere. Raises `Damaged`."""
    start = b""
    if not path.is_dir():
        with path.open("rb") as file:
            start = file.read(100)
    if start.startswith((ZIP, GZIP)) or (path / MANIFEST).exists():
        raise UsageError("a bundle is checked against a key", place=Place(str(path)), hint=PUBLIC_KEY_HINT)
    if path.is_dir():
        seen = _in_folder(path, None, partial=partial)
    elif RUN_FORMAT.encode() + b'"' in start:
        seen = _in_baseline(path)
    elif path.suffix == ".jsonl" or b'{"n":' in start:
        seen = _in_volume(path)
    else:
        raise UsageError("it is not a bundle, an audit log or a baseline", place=Place(str(path)))
    return _sound(seen, path)


def verify_log_reaches(folder: Path, head: AuditLogHead | None, *, partial: bool) -> VerifiedLog:
    """That the log in a folder leads through a bundle's `head`. Raises `Damaged`."""
    return _sound(_in_folder(folder, head, partial=partial), folder)


def _sound(seen: VerifiedLog, path: Path) -> VerifiedLog:
    if seen.damage:
        raise IntegrityError(
            f"the log was found damaged earlier, as {seen.damage[0]}", place=Place(str(path))
        )
    if not seen.last:
        raise IntegrityError("it holds no entry", place=Place(str(path)))
    return seen


def _in_folder(path: Path, reaching: AuditLogHead | None, *, partial: bool) -> VerifiedLog:
    for log in map(AuditLog, (path / STATE_FOLDER / AUDIT_FOLDER, path / AUDIT_FOLDER, path)):
        if log.volumes() or (log.path / HEAD_FILE).exists():
            # Anywhere else it is an excerpt, such as a job's.
            whole = log.path.resolve().parent.name == STATE_FOLDER and not partial
            return log.check(whole=whole, reaching=reaching)
    hint = "Runs of a config that has contracts write one."
    raise UsageError("there is no audit log here", place=Place(str(path)), hint=hint)


def _in_volume(path: Path) -> VerifiedLog:
    named = chain.VOLUME_NAME.fullmatch(path.name)
    head = AuditLog(path.parent).end_of(int(named[1])) if named else None
    seen = chain.verify_chain([lines_of(path)], *filter(None, [head]))
    if head is None:
        seen.gaps.append("without its head or the next volume, runs cut off its end would not show")
    return seen


def _in_baseline(path: Path) -> VerifiedLog:
    log = read_run(path).audit
    if log is None or not log.packed:
        hint = "The action puts it in each baseline. A full volume is in that job's evidence artifact."
        raise UsageError("this run carries no audit log", place=Place(str(path)), hint=hint)
    name = f"{path}#{chain.volume_name(log.head.volume)}"
    return chain.verify_chain([(name, io.BytesIO(embedded.extract_volume(log)))], log.head)

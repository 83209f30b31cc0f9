"""Verifies the audit log at a path: a project, a folder of volumes, one volume, or a baseline file."""

import io
from pathlib import Path

from agentgate.audit import chain, embedded
from agentgate.audit.archive import GZIP_MAGIC
from agentgate.audit.chain import IntegrityError, VerifiedLog
from agentgate.audit.excerpt import AUDIT_FOLDER, HEAD_FILE
from agentgate.audit.log import AuditLog, stream_volume
from agentgate.audit.manifest import MANIFEST_FILE
from agentgate.audit.provenance import ZIP_MAGIC
from agentgate.errors import Place, UsageError
from agentgate.records.provenance import AuditLogHead
from agentgate.records.run import FORMAT as RUN_FORMAT
from agentgate.store.runs import read_run
from agentgate.store.state import STATE_FOLDER

PUBLIC_KEY_HINT = "Name its signer's key with `--public-key KEY.pub`."


def verify_log(path: Path, *, partial: bool) -> VerifiedLog:
    """Verify the log at `path`. With `partial`, a project's oldest volumes may be missing.

    Raises `IntegrityError` if the log was changed, and `UsageError` if there is no log at the path.
    """
    place = Place(str(path))
    first_bytes = b""
    if not path.is_dir():
        with path.open("rb") as file:
            first_bytes = file.read(100)
    if first_bytes.startswith((ZIP_MAGIC, GZIP_MAGIC)) or (path / MANIFEST_FILE).exists():
        raise UsageError("a bundle is checked against a key", place=place, hint=PUBLIC_KEY_HINT)
    if path.is_dir():
        verified = _verify_folder(path, None, partial=partial)
    elif RUN_FORMAT.encode() + b'"' in first_bytes:
        verified = _verify_baseline(path)
    elif path.suffix == ".jsonl" or b'{"n":' in first_bytes:
        verified = _verify_volume(path)
    else:
        raise UsageError("it is not a bundle, an audit log or a baseline", place=place)
    return _reject_damaged_or_empty(verified, path)


def verify_log_reaches(folder: Path, head: AuditLogHead | None, *, partial: bool) -> VerifiedLog:
    """Verify the log in a folder, and that it passes through a bundle's `head`. Raises `IntegrityError`."""
    return _reject_damaged_or_empty(_verify_folder(folder, head, partial=partial), folder)


def _reject_damaged_or_empty(verified: VerifiedLog, path: Path) -> VerifiedLog:
    place = Place(str(path))
    if verified.damage:
        raise IntegrityError(f"the log was found damaged earlier, as {verified.damage[0]}", place=place)
    if not verified.last:
        raise IntegrityError("it holds no entry", place=place)
    return verified


def _verify_folder(path: Path, reaching: AuditLogHead | None, *, partial: bool) -> VerifiedLog:
    for folder in (path / STATE_FOLDER / AUDIT_FOLDER, path / AUDIT_FOLDER, path):
        log = AuditLog(folder)
        if log.volumes() or (folder / HEAD_FILE).exists():
            # Only a project's own log must start at entry 1. Any other is an excerpt, such as a CI job's.
            is_project_log = folder.resolve().parent.name == STATE_FOLDER
            return log.verify(whole=is_project_log and not partial, reaching=reaching)
    hint = "Runs of a config that has contracts write one."
    raise UsageError("there is no audit log here", place=Place(str(path)), hint=hint)


def _verify_volume(path: Path) -> VerifiedLog:
    end = None
    if match := chain.VOLUME_NAME.fullmatch(path.name):
        end = AuditLog(path.parent).find_volume_end(int(match[1]))
    if end:
        return chain.verify_chain([stream_volume(path)], end)
    verified = chain.verify_chain([stream_volume(path)])
    verified.gaps.append("without its head or the next volume, runs cut off its end would not show")
    return verified


def _verify_baseline(path: Path) -> VerifiedLog:
    log = read_run(path).audit
    if log is None or not log.packed:
        hint = "The action puts it in each baseline. A full volume is in that job's evidence artifact."
        raise UsageError("this run carries no audit log", place=Place(str(path)), hint=hint)
    name = f"{path}#{chain.volume_name(log.head.volume)}"
    return chain.verify_chain([(name, io.BytesIO(embedded.extract_volume(log)))], log.head)
